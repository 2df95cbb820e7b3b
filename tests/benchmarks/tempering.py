"""Error of the marginals of Markov networks in UAI format, written in plain PyMC.

The directory holds NAME.uai, with binary variables and factors of one or two of them, and the
published marginals in NAME.uai.MAR. CPU time counts building the step and sampling.
"""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_bnp as bnp
from pymc_bnp.steps.tempered import VISITS


def read_network(path):
    """Return the number of variables, and for each arity the scopes and the log tables."""
    words = iter(path.read_text().split()[1:])
    sizes = [int(next(words)) for _ in range(int(next(words)))]
    if set(sizes) != {2}:
        raise ValueError(f"{path} has variables that are not binary")
    scopes = [[int(next(words)) for _ in range(int(next(words)))] for _ in range(int(next(words)))]
    groups = {}
    for scope in scopes:
        table = np.log([float(next(words)) for _ in range(int(next(words)))])
        groups.setdefault(len(scope), []).append((scope, table.reshape([2] * len(scope))))
    return len(sizes), [tuple(map(np.array, zip(*group, strict=True))) for group in groups.values()]


def build(size, groups):
    with pm.Model() as model:
        x = pm.Bernoulli("x", 0.5, shape=size)
        for scopes, tables in groups:
            entries = pt.as_tensor(tables)[np.arange(len(scopes)), *(x[ends] for ends in scopes.T)]
            pm.Potential(f"arity_{scopes.shape[1]}", entries.sum())
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--networks", nargs="+", help="by default, all in the directory")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    names = options.networks or sorted(path.stem for path in options.directory.glob("*.uai"))
    if not names:
        parser.error(f"{options.directory} holds no .uai file")
    for name in names:
        model = build(*read_network(options.directory / f"{name}.uai"))
        published = np.array(
            (options.directory / f"{name}.uai.MAR").read_text().split()[4::3], float
        )
        for seed in options.seeds:
            sweeps = {}
            for method in (bnp.Tempered, bnp.DiscreteGibbs):
                start = process_time()
                idata = pm.sample(
                    options.draws,
                    step=method([model["x"]], model=model, **sweeps),
                    model=model,
                    chains=options.chains,
                    cores=1,
                    random_seed=seed,
                    quiet=True,
                    compute_convergence_checks=False,
                )
                seconds = process_time() - start
                errors = abs(idata.posterior["x"].mean(("chain", "draw")).to_numpy() - published)
                line = f"{name:16} {method.__name__:14} mean error {errors.mean():.4f}, "
                line += f"largest {errors.max():.3f}, {seconds:.1f} CPU s"
                if method is bnp.Tempered:
                    stats = idata.sample_stats
                    line += f", {float(stats['bnp_temperatures'].mean()):.0f} temperatures"
                    line += f", {int(stats['bnp_round_trips'].sum())} round trips"
                print(line, flush=True)
                # The peer gets about as many visits to sites as tempering may take.
                sweeps = {"sweeps": VISITS // published.size}
