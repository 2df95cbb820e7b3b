"""Calibrate a model of lesions that turn into cancer to a screening study and a registry."""

import argparse

import matplotlib.pyplot as plt
import pandas as pd
import pymc as pm

import pymc_bnp as bnp

# Synthetic data: lesions found at 60, and cancers diagnosed by 70.
DATA = {
    "screening": {"family": "binomial", "observed": 52, "n": 200},
    "registry": {"family": "poisson", "observed": 31, "exposure": 300},
}


def simulate(parameters, source, individuals, rng):
    lesion = rng.exponential(1 / parameters["onset"], individuals)
    cancer = lesion + rng.gamma(2, parameters["dwell"] / 2, individuals)
    if source == "screening":
        return ((lesion < 60) & (cancer > 60)).sum()
    return (cancer < 70).sum()


def main(draws=10_000, figure=None):
    runs = [("approximate", size) for size in (300, 1000, 3000, 10_000)]
    rows = []
    for method, individuals in [*runs, ("pseudo_marginal", 1000)]:
        with pm.Model():
            onset = pm.LogNormal("onset", -5, 1)
            dwell = pm.LogNormal("dwell", 4, 1)
            step = bnp.SimulatedMetropolis(
                [onset, dwell], simulate, DATA, individuals=individuals, method=method
            )
            trace = pm.sample(draws, step=step, chains=2, cores=1, random_seed=0, progressbar=False)
        noise = step.noise(trace, random_seed=0)
        rows.append((method, individuals, float(trace.posterior["onset"].std()), noise.sd))
    table = pd.DataFrame(rows, columns=["method", "individuals", "sd of onset", "noise"])
    print(table.to_string(index=False, float_format="{:.3g}".format))

    _, ax = plt.subplots(figsize=(5.5, 3.2), layout="constrained")
    ax.semilogx(table["individuals"][:-1], table["sd of onset"][:-1], "o-", label="approximate")
    ax.axhline(table["sd of onset"].iloc[-1], color="black", linestyle="--", label="exact")
    ax.set(xlabel="simulated individuals", ylabel="posterior sd of the onset rate")
    ax.legend()
    if figure:
        plt.savefig(figure)
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10_000)
    parser.add_argument("--figure", default="disease_calibration.png")
    main(**vars(parser.parse_args()))
