"""Five weights have Poisson counts at an exposure of 20 (binomial ones for the beta process), and
the rest have none. Each row is the worst of four fits with the default truncation: under PyMC's
NUTS and nutpie, with the mass known and unknown, each with four chains of 1,000 draws. R-hat and
ESS cover every log weight. The error is that of the posterior means of the used weights, the unused
mass and `alpha` against exact ones, in Monte Carlo standard errors. The peer is `pm.Gamma(alpha /
K)`, under nutpie with the mass known.
"""

import argparse
import itertools

import arviz as az
import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_bnp as bnp
from tests.benchmarks.tables import print_table, silence

EXPOSURE = 20
COUNTS = (15, 9, 5, 3, 1)
DISCOUNT = 0.3
MASS_PRIOR = stats.gamma(2, scale=1 / 2)
FAMILIES = {
    "gamma": lambda alpha, **options: bnp.GammaProcess("w", alpha, **options),
    "beta": lambda alpha, **options: bnp.BetaProcess("w", alpha, **options),
    "generalized": lambda alpha, **options: bnp.GeneralizedGammaProcess(
        "w", alpha, DISCOUNT, **options
    ),
    "peer": lambda alpha, K: pm.Gamma("w", alpha / K, 1, shape=K),
}


def counts(K):
    return np.pad(COUNTS, (0, K - len(COUNTS)))


def build(family, K, known):
    with pm.Model() as model:
        alpha = 1.0 if known else pm.Gamma("alpha", 2, 2)
        w = FAMILIES[family](alpha, K=K)
        if family == "beta":
            pm.Binomial("y", EXPOSURE, w, observed=counts(K))
        else:
            pm.Poisson("y", EXPOSURE * w, observed=counts(K))
        pm.Deterministic("log_w", pm.math.log(w))
        pm.Deterministic("unused", w[len(COUNTS) :].sum())
    return model


def log_moment(family, alpha, K, power, misses):
    """Return log E[w^power exp(-EXPOSURE w)], or log E[w^power (1 - w)^misses], for iid w."""
    if family == "beta":
        return special.betaln(alpha / K + power, 1 + misses) - special.betaln(alpha / K, 1)
    if family == "generalized":
        time = (1 + DISCOUNT * K / alpha) ** (1 / DISCOUNT) - 1
        shape = power - DISCOUNT
        difference = (1 + EXPOSURE) ** -shape - (1 + EXPOSURE + time) ** -shape
        return np.log(alpha / K * special.gamma(shape) / special.gamma(1 - DISCOUNT) * difference)
    return np.log(special.poch(alpha / K, power)) - (alpha / K + power) * np.log(1 + EXPOSURE)


def exact_means(family, K, known):
    """Return the posterior means of the used weights, the unused mass and alpha."""
    alpha = np.array([[1.0]]) if known else np.linspace(0.005, 12, 2400)[:, None]
    y = counts(K)
    evidence = log_moment(family, alpha, K, y, EXPOSURE - y)
    means = np.exp(log_moment(family, alpha, K, y + 1, EXPOSURE - y) - evidence)
    posterior = special.softmax(evidence.sum(axis=1) + MASS_PRIOR.logpdf(alpha[:, 0]))
    means = posterior @ means
    return means[: len(COUNTS)], means[len(COUNTS) :].sum(), posterior @ alpha[:, 0]


def largest_error(idata, family, K, known):
    """Return the largest error of those means, in Monte Carlo standard errors."""
    used, unused, alpha = exact_means(family, K, known)
    posterior = idata.posterior.to_dataset().isel(w_dim_0=slice(len(COUNTS)))
    exact = {"w": used, "unused": unused} | ({} if known else {"alpha": alpha})
    errors = az.mcse(posterior[list(exact)])
    return max(
        float(abs((posterior[name].mean(("chain", "draw")) - value) / errors[name]).max())
        for name, value in exact.items()
    )


def run(family, K, known, sampler):
    """Return the share of divergences, the largest R-hat, the least ESS and the largest error."""
    options = {"chains": 4, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    idata = pm.sample(model=build(family, K, known), nuts_sampler=sampler, random_seed=1, **options)
    watched = idata.posterior.to_dataset().drop_vars("w")
    return (
        float(idata.sample_stats["diverging"].mean()),
        max(float(value.max()) for value in az.rhat(watched).data_vars.values()),
        min(float(value.min()) for value in az.ess(watched).data_vars.values()),
        largest_error(idata, family, K, known),
    )


def measure(family, K):
    settings = itertools.product((True, False), ("nutpie", "pymc"))
    runs = [run(family, K, *item) for item in list(settings)[: 1 if family == "peer" else None]]
    divergent, rhat, ess, error = np.transpose(runs)
    return {
        "Process": family,
        "K": K,
        "Divergent": f"{divergent.max():.2%}",
        "R-hat": f"{rhat.max():.4f}",
        "ESS": f"{ess.min():,.0f}",
        "Error": f"{error.max():,.1f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    silence()
    print_table([measure(name, K) for name in parser.parse_args().families for K in (50, 500)])
