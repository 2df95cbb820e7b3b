"""Effective draws a CPU second through `pm.sample`, with default options and NUTS for the
continuous variables. The quantity ignores labels: the magnetisation, the number of predictors or of
features held, or the chance that two points share a cluster. Each sampler runs one chain from the
same warmed-up point, tunes for 150 draws, and is timed over the kept ones: 15 s, or longer until
ArviZ's bulk ESS reaches 200, up to 45 s (60 s for NumPyro, 120 s for PyMC's default). A figure
marked "?" rests on an ESS under 50, and is rough. In brackets are the seconds before the first
draw, mostly compiling, on whatever caches there were.

`features` warms up from the planted matrix. From a cold start it settles in a local mode, where a
chain that stays stuck scores a higher ESS than one that escapes.
"""

import argparse
from time import process_time

import arviz as az
import numpy as np
import pymc as pm

import pymc_bnp as bnp
from tests.benchmarks import workloads
from tests.benchmarks.loops import HandLoop
from tests.benchmarks.tables import print_table, silence

TUNE, SHORTEST, LONGEST, ENOUGH, ROUGH = 150, 15, 120, 200, 50
OURS = [bnp.DiscreteGibbs, bnp.HammingBall, bnp.LocallyBalanced, bnp.BinaryHMC]
QUIET = {"chains": 1, "quiet": True, "compute_convergence_checks": False, "random_seed": 0}


def label_free(name):
    """Return a function of `z` that works on arrays and on tensors."""
    if name == "mixture":
        return lambda z: sum(((z > k - 1) & (z < k + 1)).mean() ** 2 for k in range(5))
    return lambda z: z.mean()


def effective_size(draws):
    """ArviZ gives a constant chain full marks; here it gets none."""
    return float(az.ess(np.asarray(draws, float)[None])) if np.ptp(draws) else 0.0


def run(model, build_step, start, longest=LONGEST):
    """Return the draws of `quantity`, their CPU seconds, and those before the first."""
    marks = {"began": process_time(), "check": SHORTEST}

    def watch(trace, draw):
        now = process_time()
        marks.setdefault("first", now)
        marks["tuned" if draw.tuning else "last"] = now
        if not draw.tuning and now - marks["tuned"] > marks["check"]:
            marks["check"] += SHORTEST
            size = effective_size(trace.get_values("quantity")[TUNE : draw.draw_idx])
            if size > ENOUGH or marks["check"] > longest:
                raise KeyboardInterrupt

    with model:
        options = {"initvals": start, "var_names": ["quantity"], "callback": watch, "tune": TUNE}
        idata = pm.sample(300_000, step=build_step(), **options, **QUIET)
    seconds = marks["last"] - marks["tuned"], marks["first"] - marks["began"]
    return idata.posterior["quantity"].values[0], *seconds


def cell(draws, seconds, compiling):
    size = effective_size(draws)
    rate = float(f"{size / seconds:.2g}")
    return f"{rate:,g}{'?' * (size < ROUGH)} ({compiling:.0f})"


def planted_start():
    images, held = workloads.planted_images(500)
    held = np.pad(held, [(0, 0), (0, 8)])
    return {"z": held, "loadings": np.linalg.lstsq(held, images)[0]}


def measure(name):
    from tests.benchmarks import numpyro_peer

    model, quantity = getattr(workloads, name)(), label_free(name)
    z = model["z"]
    first = planted_start() if name == "features" else None
    with model:
        warm = pm.sample(
            1, tune=600, step=bnp.DiscreteGibbs([z]), initvals=first, **QUIET
        ).posterior
        pm.Deterministic("quantity", quantity(z))
    start = {variable.name: warm[variable.name].values[0, 0] for variable in model.free_RVs}
    column = {}
    for kind in OURS:
        refused = name == "mixture" and kind is bnp.BinaryHMC
        result = "" if refused else cell(*run(model, lambda kind=kind: kind([z]), start, 45))
        column[f"`{kind.__name__}`"] = result
    loop = run(model, lambda: HandLoop([z], workload=name, model=model), start, 45)
    column["Numba loop for the model"] = cell(*loop)
    column["PyMC's default"] = cell(*run(model, lambda: workloads.stock_step(model), start))
    column["NumPyro `DiscreteHMCGibbs`"] = cell(*numpyro_peer.run(name, start, quantity, TUNE, 60))
    return column


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[build.__name__ for build in workloads.MAIN])
    silence()
    columns = {f"`{name}`": measure(name) for name in parser.parse_args().models}
    samplers = next(iter(columns.values()))
    print_table([{"Sampler": s} | {name: c[s] for name, c in columns.items()} for s in samplers])
