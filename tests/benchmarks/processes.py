"""Divergences, R-hat and error against the exact posterior, for each truncated process.

Five weights have Poisson counts at an exposure of 20 and the rest have none. The family "naive" is
`pm.Gamma(alpha / K)`, as a peer.
"""

import argparse
import itertools
import logging
import warnings

import arviz as az
import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_bnp as bnp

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
    "stable_beta": lambda alpha, **options: bnp.BetaProcess("w", alpha, 1, DISCOUNT, **options),
    "naive": lambda alpha, K, method: pm.Gamma("w", alpha / K, 1, shape=K),
}


def counts(K):
    return np.pad(COUNTS, (0, K - len(COUNTS)))


def build(family, method, K, known):
    with pm.Model() as model:
        alpha = 1.0 if known else pm.Gamma("alpha", 2, 2)
        w = FAMILIES[family](alpha, K=K, method=method)
        if "beta" in family:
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
    """Return the posterior means of the used weights, the unused mass and alpha, for "iid"."""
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


def run(family, method, K, known, sampler, draws, seed=1):
    idata = pm.sample(
        draws,
        chains=4,
        cores=1,
        model=build(family, method, K, known),
        nuts_sampler=sampler,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
    )
    watched = idata.posterior.to_dataset().drop_vars("w")
    has_exact = method == "iid" and family != "stable_beta"
    return {
        "divergent %": 100 * float(idata.sample_stats["diverging"].mean()),
        "R-hat": max(float(value.max()) for value in az.rhat(watched).data_vars.values()),
        "least ESS": min(float(value.min()) for value in az.ess(watched).data_vars.values()),
        "steps a draw": float(idata.sample_stats["n_steps"].mean()),
        "error / MCSE": largest_error(idata, family, K, known) if has_exact else np.nan,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=["gamma"], choices=list(FAMILIES))
    parser.add_argument("--methods", nargs="+", default=["iid"])
    parser.add_argument("--K", nargs="+", type=int, default=[50, 500])
    parser.add_argument("--mass", nargs="+", default=["known", "unknown"])
    parser.add_argument("--samplers", nargs="+", default=["pymc", "nutpie"])
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", RuntimeWarning)
    for case in itertools.product(
        options.families, options.methods, options.K, options.mass, options.samplers
    ):
        family, method, K, mass, sampler = case
        if "beta" in family and method == "size_biased":
            continue
        result = run(family, method, K, mass == "known", sampler, options.draws)
        print(*case, *(f"| {name} {value:.5g}" for name, value in result.items()), flush=True)


if __name__ == "__main__":
    main()
