"""Errors are those of `summarize_selection`, against the enumeration of every model. On the
riboflavin data of Buehlmann, Kalisch and Meier (2014), four chains start with 0, 5, 20 and 50
random genes under a prior mean of 5, and run 15 CPU s each. The correlated problem has 200 rows and
500 predictors, neighbours correlated at 0.9, and a normal slab; its reference is a longer run with
another seed, and its ESS is the median over the uncertain bits. The lasso runs on the diabetes
data.
"""

import itertools
import os
import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import softmax
from sklearn.datasets import load_diabetes

import pymc_bnp as bnp
from tests.benchmarks.memory import in_new_process, peak_gigabytes
from tests.benchmarks.tables import print_parts

SECONDS = 15
QUIET = {"cores": 1, "progressbar": False, "compute_convergence_checks": False, "quiet": True}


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
    return table


def diabetes():
    table = against_enumeration(*load_diabetes(return_X_y=True), 0.5)
    yield "Diabetes: largest error", f"{abs(table.probability - table.exact).max():.4f}"


def twins():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100, 10))
    X[:, 1] = 0.99 * X[:, 0] + np.sqrt(1 - 0.99**2) * X[:, 1]
    y = (X[:, 0] + X[:, 1]) / 2 + 0.5 * X[:, 2] + rng.normal(size=100)
    pair = against_enumeration(X, y, 0.01)[:2]
    result = "{:.3f} and {:.3f}; exactly {:.3f} and {:.3f}".format(*pair.probability, *pair.exact)
    yield "Probabilities of two predictors correlated at 0.99", result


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


def riboflavin():
    X = pd.read_csv(Path(os.environ["BENCHMARK_DATA"], "riboflavin.csv"))
    y, columns, rng = X.pop("y"), X.shape[1], np.random.default_rng(0)
    model, estimates = selection_model(X, y, 5 / columns), []
    for seed, size in enumerate((0, 5, 20, 50)):
        start = {"z": (rng.permutation(columns) < size).astype(int)}
        idata = timed_chain(model, SECONDS, 50, seed, 20_000, initvals=start)
        estimates.append(bnp.summarize_selection(idata, model=model)["probability"])
    gap = np.ptp(estimates, axis=0).max()
    yield "Riboflavin, 71 by 4,088: largest gap between chains", f"{gap:.3f}"


def large_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 20_000))
    y = X[:, :10].sum(axis=1) + rng.normal(size=500)
    with selection_model(X, y, 10 / 20_000):
        idata = pm.sample(50, tune=20, chains=1, random_seed=0, **QUIET)
        found = np.flatnonzero(bnp.summarize_selection(idata)["probability"] > 0.9)
    np.testing.assert_array_equal(found, np.arange(10))
    return peak_gigabytes()


def memory():
    yield "500 by 20,000: peak memory of 70 draws", f"{in_new_process(large_fit):.2f} GB"


def correlated_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 500))
    for column in range(1, 500):
        X[:, column] = 0.9 * X[:, column - 1] + np.sqrt(1 - 0.9**2) * X[:, column]
    X -= X.mean(axis=0)
    return X, X[:, 30::60] @ np.resize([1.0, -0.7, 0.5, -0.4], 8) + rng.normal(size=200)


def stock():
    X, y = correlated_data()
    ours = selection_model(X, y, 10 / 500, slab_scale=1.0)
    with pm.Model() as theirs:
        z, sigma = pm.Bernoulli("z", 10 / 500, shape=500), pm.math.exp(pm.Flat("log_sigma"))
        beta = sigma * pm.Normal("standard_beta", shape=500)
        pm.Normal("y", pm.Flat("intercept") + X @ (z * beta), sigma, observed=y)
    # The reference is a longer run with another seed, so its own error counts against ours.
    reference = timed_chain(ours, 2 * SECONDS, 100, 99, spike_slab_gibbs={"sweeps": 50})
    truth = bnp.summarize_selection(reference, model=ours)["probability"].to_numpy()
    errors = []
    for model in (ours, theirs):
        z = timed_chain(model, SECONDS, 100, 0).posterior["z"]
        errors.append(np.sum((z.mean(("chain", "draw")).to_numpy() - truth) ** 2))
    result = f"{errors[0]:.2g}, which is {errors[1] / errors[0]:,.0f}x below stock `z * beta`"
    yield "Correlated: squared error of the frequencies after 15 s", result


def steps():
    model = selection_model(*correlated_data(), 10 / 500, slab_scale=1.0)
    methods = bnp.SpikeSlabGibbs, bnp.DiscreteGibbs, bnp.LocallyBalanced, bnp.HammingBall
    for method in (*methods, bnp.BinaryHMC, pm.BinaryGibbsMetropolis):
        z = timed_chain(model, 5, 20, 0, step=method([model["z"]], model=model)).posterior["z"]
        uncertain = np.flatnonzero(abs(z.values.mean(axis=(0, 1)) - 0.5) < 0.4)
        ess = np.median([az.ess(z.values[..., j].astype(float), method="mean") for j in uncertain])
        yield f"Correlated: effective draws a second, `{method.__name__}`", f"{ess / 5:,.1f}"


def lasso():
    X, y = load_diabetes(return_X_y=True)
    penalties = {"λ = 0.237": {"lam": 0.237}, "λ² ~ Gamma(1, 1.78)": {"lam_prior": (1, 1.78)}}
    for label, penalty in penalties.items():
        with pm.Model() as model:
            bnp.BayesianLasso("fit", X, y, **penalty)
            names, rates = [item.name for item in model.free_RVs], []
            for step in (bnp.LassoGibbs(), pm.NUTS()):
                clock = Clock()
                run = pm.sample(10_000, chains=1, step=step, callback=clock, random_seed=0, **QUIET)
                ess = az.ess(run.posterior.to_dataset()[names])
                rates.append(min(float(ess[name].min()) for name in names) / clock.spent)
        result = f"{rates[0]:,.0f}, which is {rates[0] / rates[1]:.1f}x NUTS's"
        yield f"Lasso, {label}: least effective draws a second", result


if __name__ == "__main__":
    print_parts(diabetes, twins, riboflavin, memory, stock, steps, lasso)
