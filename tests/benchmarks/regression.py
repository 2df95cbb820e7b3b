"""Accuracy, speed and memory of sparse regression.

    python -m tests.benchmarks.regression [parts] [--riboflavin riboflavin.csv] [--seconds 15]

The parts are diabetes, twins, riboflavin, memory, stock, steps and lasso. Times leave out compiling.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import time

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import softmax

import pymc_bnp as bnp

QUIET = {"cores": 1, "progressbar": False, "compute_convergence_checks": False, "quiet": True}


def diabetes_data():
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True)


def enumerated(X, y, chance, g):
    """Return the inclusion probabilities from the R^2 of every model."""
    X, y, rows = X - X.mean(axis=0), y - y.mean(), len(y)
    states, logs = np.array(list(itertools.product((False, True), repeat=X.shape[1]))), []
    for z in states:
        rest = np.sum((y - X[:, z] @ np.linalg.lstsq(X[:, z], y)[0]) ** 2) / (y @ y)
        evidence = (rows - 1 - z.sum()) * np.log1p(g) - (rows - 1) * np.log1p(g * rest)
        logs.append(evidence / 2 + z.sum() * np.log(chance / (1 - chance)))
    return softmax(logs) @ states


def selection_model(X, y, chance, **prior):
    with pm.Model() as model:
        z = pm.Bernoulli("z", chance, shape=X.shape[1])
        bnp.SpikeSlabRegression("y", X, z, observed=y, **prior)
    return model


def against_enumeration(X, y, chance):
    with selection_model(X, y, chance, g=len(y)):
        table = bnp.summarize_selection(pm.sample(chains=4, random_seed=0, **QUIET))
    table["exact"] = enumerated(X, y, chance, len(y))
    print(f"  largest error {abs(table.probability - table.exact).max():.4f} (target 0.01)")
    return table


def diabetes(options):
    against_enumeration(*diabetes_data(), 0.5)


def twins(options):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100, 10))
    X[:, 1] = 0.99 * X[:, 0] + np.sqrt(1 - 0.99**2) * X[:, 1]
    y = (X[:, 0] + X[:, 1]) / 2 + 0.5 * X[:, 2] + rng.normal(size=100)
    print(against_enumeration(X, y, 0.01)[["probability", "mcse", "exact"]][:2].round(4))


class Clock:
    """A callback that ends a chain after some CPU seconds of draws, and notes the time."""

    def __init__(self, seconds=np.inf):
        self.seconds, self.started, self.spent = seconds, None, 0.0

    def __call__(self, trace, draw):
        self.started = self.started or time.process_time()
        self.spent = time.process_time() - self.started
        if self.spent > self.seconds:
            raise KeyboardInterrupt


def timed_chain(model, seconds, tune, seed, most=100_000, **options):
    clock = Clock(seconds)
    return pm.sample(
        most, tune=tune, chains=1, model=model, callback=clock, random_seed=seed, **QUIET, **options
    )


def riboflavin(options):
    if options.riboflavin is None:
        print("  skipped: give --riboflavin, a CSV file of y and the 4,088 genes")
        return
    X = pd.read_csv(options.riboflavin)
    y, columns, rng = X.pop("y"), X.shape[1], np.random.default_rng(0)
    for g in options.g or [len(y)]:
        model, estimates, draws = selection_model(X, y, 5 / columns, g=g), [], 0
        for seed, size in enumerate((0, 5, 20, 50)):
            start = {"z": (rng.permutation(columns) < size).astype(int)}
            idata = timed_chain(model, options.seconds, 50, seed, 20_000, initvals=start)
            estimates.append(bnp.summarize_selection(idata, model=model)["probability"])
            draws += idata.posterior.sizes["draw"]
        gap = np.ptp(estimates, axis=0).max()
        print(f"  g = {g:g}: {draws:,} draws in 4 x {options.seconds:g} s", end="; ")
        print(f"chains differ by at most {gap:.3f} (target 0.05)")


def memory(options):
    if options.parts != ["memory"]:
        subprocess.run([sys.executable, "-m", "tests.benchmarks.regression", "memory"], check=True)
        return
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 20_000))
    y = X[:, :10].sum(axis=1) + rng.normal(size=500)
    with selection_model(X, y, 10 / 20_000):
        idata = pm.sample(50, tune=20, chains=1, random_seed=0, **QUIET)
        found = np.flatnonzero(bnp.summarize_selection(idata)["probability"] > 0.9)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(f"  peak {peak / 1e6:.0f} MB with the interpreter and X (target 1,000); found {found}")


def correlated_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 500))
    for column in range(1, 500):
        X[:, column] = 0.9 * X[:, column - 1] + np.sqrt(1 - 0.9**2) * X[:, column]
    X -= X.mean(axis=0)
    return X, X[:, 30::60] @ np.resize([1.0, -0.7, 0.5, -0.4], 8) + rng.normal(size=200)


def stock(options):
    X, y = correlated_data()
    ours = selection_model(X, y, 10 / 500, slab_scale=1.0)
    with pm.Model() as theirs:
        z, sigma = pm.Bernoulli("z", 10 / 500, shape=500), pm.math.exp(pm.Flat("log_sigma"))
        beta = sigma * pm.Normal("standard_beta", shape=500)
        pm.Normal("y", pm.Flat("intercept") + X @ (z * beta), sigma, observed=y)
    # The reference is a longer run with another seed, so its own error counts against ours.
    reference = timed_chain(ours, 2 * options.seconds, 100, 99, spike_slab_gibbs={"sweeps": 50})
    truth = bnp.summarize_selection(reference, model=ours)["probability"].to_numpy()
    errors = []
    for name, model in (("SpikeSlabRegression", ours), ("z * beta", theirs)):
        z = timed_chain(model, options.seconds, 100, 0).posterior["z"]
        errors.append(np.sum((z.mean(("chain", "draw")).to_numpy() - truth) ** 2))
        print(f"  {name}: {z.sizes['draw']:,} draws, squared error of frequencies {errors[-1]:.2g}")
    print(f"  ratio {errors[1] / errors[0]:,.0f} (target 100)")


def steps(options):
    model = selection_model(*correlated_data(), 10 / 500, slab_scale=1.0)
    methods = bnp.SpikeSlabGibbs, bnp.DiscreteGibbs, bnp.LocallyBalanced, bnp.HammingBall
    for method in (*methods, bnp.BinaryHMC, pm.BinaryGibbsMetropolis):
        step, seconds = method([model["z"]], model=model), options.seconds / 5
        z = timed_chain(model, seconds, 20, 0, step=step).posterior["z"].to_numpy()
        uncertain = np.flatnonzero(abs(z.mean(axis=(0, 1)) - 0.5) < 0.4)
        ess = np.median([az.ess(z[..., j].astype(float), method="mean") for j in uncertain])
        print(
            f"  {method.__name__:22}{z.shape[1] / seconds:8,.0f} draws/s {ess / seconds:8,.1f} ESS/s"
        )


def lasso(options):
    X, y = diabetes_data()
    for label, penalty in (
        ("lam = 0.237", {"lam": 0.237}),
        ("hyperprior", {"lam_prior": (1, 1.78)}),
    ):
        with pm.Model() as model:
            bnp.BayesianLasso("fit", X, y, **penalty)
            names, rates, runs = [item.name for item in model.free_RVs], [], []
            for step in (bnp.LassoGibbs(), pm.NUTS()):
                clock = Clock()
                runs.append(
                    pm.sample(10_000, chains=1, step=step, callback=clock, random_seed=0, **QUIET)
                )
                ess = az.ess(runs[-1].posterior.to_dataset()[names])
                rates.append(min(float(ess[name].min()) for name in names) / clock.spent)
        gibbs, nuts = (idata.posterior["fit_beta"] for idata in runs)
        gap = abs((gibbs - nuts).mean(("chain", "draw")) / nuts.std(("chain", "draw"))).max()
        lam = np.quantile(runs[0].posterior["fit_lam"], [0.5, 0.025, 0.975]).round(3)
        print(f"  {label}: lam {lam}, medians {gibbs.median(('chain', 'draw')).values.round()}")
        print(f"    means differ from NUTS's by at most {gap:.3f} posterior sd")
        print(f"    least ESS/s {rates[0]:,.0f}, NUTS {rates[1]:,.0f}", end=": ")
        print(f"ratio {rates[0] / rates[1]:.1f} (target 10)")
    with pm.Model() as model:
        bnp.BayesianLasso("fit", X, y, lam="empirical_bayes")
    print(f"  empirical Bayes: lam {model['fit_lam'].eval():.4f}")


PARTS = {f.__name__: f for f in (diabetes, twins, riboflavin, memory, stock, steps, lasso)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parser.add_argument("--riboflavin", help="a CSV file of y and the genes")
    parser.add_argument("--g", type=float, nargs="+", help="for riboflavin; by default its rows")
    parser.add_argument("--seconds", type=float, default=15, help="for each timed chain")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        print(part, flush=True)
        PARTS[part](arguments)
