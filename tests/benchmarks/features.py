"""Recovery of planted features from a cold start, and the memory of a large fit.

    python -m tests.benchmarks.features recovery [--sets NAME ...] [--rows N ...] [--columns K ...]
    python -m tests.benchmarks.features peers | memory

A chain recovers the features if its last draw matches each on 95% of rows and has no other that
over 2% of rows hold. An exact draw errs on some rows, so each row's majority vote is scored too.
Each chain gets its own data, unknown alpha and noise, and no initial values.
"""

import argparse
import itertools
import resource
import time
import warnings

import numpy as np
import pymc as pm

import pymc_bnp as bnp
from tests.features.planted import SETS, observe, recovered

SAMPLERS = ("collapsed", "unknown_scale", "finite", "no_search", "explicit", "stock")


def build(sampler, data, columns):
    """Return a model, and the arguments of `pm.sample` that differ from its defaults."""
    with pm.Model() as model:
        observed = pm.Data("data", np.zeros_like(data))
        alpha, sigma = pm.Gamma("alpha", 1, 1), pm.HalfNormal("sigma", 1)
        shape = (len(data), columns)
        if sampler in ("finite", "stock"):
            Z = pm.Bernoulli("Z", pm.Beta("share", alpha / columns, 1, shape=columns), shape=shape)
        else:
            Z = bnp.IBP("Z", alpha, shape=shape)
        if sampler in SAMPLERS[:4]:
            scale = pm.HalfNormal("feature_sigma", 1) if sampler == "unknown_scale" else 1.0
            bnp.LinearGaussianFeatures("Y", Z, sigma, scale, observed=observed)
        else:
            loadings = pm.Normal("loadings", shape=(columns, data.shape[1]))
            pm.Normal("Y", Z @ loadings, sigma, observed=observed)
        # A byte a cell keeps the trace small.
        pm.Deterministic("bits", Z.astype("int8"))
    return model, {"feature_gibbs": {"search": False}} if sampler == "no_search" else {}


def sample(model, seed, options, **more):
    return pm.sample(
        tune=options.tune,
        draws=options.draws,
        chains=1,
        model=model,
        var_names=["bits", "sigma"],
        random_seed=seed,
        quiet=True,
        **more,
    )


def score(sampler, name, rows, columns, options):
    model, arguments = build(sampler, SETS[name](rows)[0], columns)
    last, majority, shares, counts, seconds = 0, 0, [], [], []
    for seed in range(options.seed, options.seed + options.chains):
        data, owned = SETS[name](rows, seed)
        # pm.set_data refuses missing entries.
        model["data"].set_value(data)
        start = time.process_time()
        idata = sample(model, seed, options, **arguments)
        seconds.append(time.process_time() - start)
        draws = idata.posterior["bits"].values[0]
        last += recovered(draws[-1], owned)
        majority += recovered(bnp.summarize_features(idata).membership.values > 0.5, owned)
        shares.append(np.mean([recovered(Z, owned) for Z in draws[:: max(1, len(draws) // 50)]]))
        counts.append(int(draws[-1].any(axis=0).sum()))
    print(
        f"{sampler:19}{name:15}{rows:6} rows{columns:3} columns: of {options.chains} chains, "
        f"{last} by last draw and {majority} by majority, {np.mean(shares):4.0%} of draws, "
        f"{min(counts)} to {max(counts)} features of {owned.shape[1]}, "
        f"{np.median(seconds):.1f} s a chain",
        flush=True,
    )


def memory(options):
    rng = np.random.default_rng(options.seed)
    data, owned = observe(rng.normal(size=(20, 64)), np.geomspace(0.03, 0.6, 20), 10_000, 1, rng)
    model, _ = build("collapsed", data, 50)
    model["data"].set_value(data)
    options.tune, options.draws = min(options.tune, 200), min(options.draws, 20)
    last = sample(model, options.seed, options).posterior["bits"].values[0, -1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"10,000 x 64, 50 columns: peak {peak:.2f} GB; 20 features found: {recovered(last, owned)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=["recovery", "peers", "memory"], default="recovery"
    )
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=["planted_images"])
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--columns", nargs="+", type=int)
    for name, default in {"chains": 10, "tune": 1000, "draws": 1000, "seed": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bnp.FullColumnsWarning)
    if options.part == "memory":
        return memory(options)
    peers = options.part == "peers"
    for case in itertools.product(
        options.samplers or (SAMPLERS[1:] if peers else SAMPLERS[:1]),
        options.sets,
        options.rows or ([100] if peers else [100, 1000]),
        options.columns or ([10] if peers else [10, 30]),
    ):
        score(*case, options)


if __name__ == "__main__":
    main()
