"""Rank the balancing functions of an informed proposal exactly, on a few coupled bits."""

import argparse

import numpy as np
import pandas as pd
import pymc as pm

import pymc_bnp as bnp

WEIGHTS = {
    "barker": lambda t: t / (1 + t),
    "sqrt": np.sqrt,
    "min": lambda t: np.minimum(1, t),
    "max": lambda t: np.maximum(1, t),
    "uninformed": np.ones_like,
    "unbalanced (t)": lambda t: t,
}


def main(bits=8):
    with pm.Model():
        z = pm.Bernoulli("z", np.linspace(0.03, 0.6, bits))
        pm.Poisson("y", 0.5 + 2 * z[1:] + z[:-1], observed=np.arange(bits - 1) % 3)
        law = bnp.exact.enumerate_model()
    states, target = law.states["z"], law.probabilities
    neighbours = (states[:, None] != states).sum(axis=-1) == 1

    rows = {}
    for name, weigh in WEIGHTS.items():
        weights = neighbours * weigh(target / target[:, None])
        proposal = weights / weights.sum(axis=1, keepdims=True)
        kernel = bnp.exact.metropolis_map(proposal, target)
        rows[name] = {
            "distance": bnp.exact.kernel_distance(proposal, kernel, target),
            "gap": bnp.exact.spectral_gap(kernel),
            "variance": bnp.exact.asymptotic_variance(kernel, states.sum(axis=1)),
        }
    table = pd.DataFrame(rows).T.sort_values("variance")
    print(table.round(3))
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=8)
    main(**vars(parser.parse_args()))
