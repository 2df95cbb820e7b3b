"""When ranking by popularity wins an offline test and loses in truth."""

import argparse

import numpy as np
import pandas as pd
import pymc as pm

import pymc_bnp as bnp


def fit(liked, disliked, users, surveyed, survey_size, draws):
    """Ratings alone cannot tell liking from exposure, so a small random survey is added."""
    with pm.Model():
        relevant = pm.Beta("relevant", 1, 1, shape=len(liked))
        exposure = pm.Normal("exposure", -1, 2, shape=len(liked))
        if_liked = pm.Deterministic("if_liked", pm.math.sigmoid(exposure))
        if_not = pm.math.sigmoid(exposure - pm.Normal("bias", 0, 2))
        good, bad = relevant * if_liked, (1 - relevant) * if_not
        pm.Deterministic("rated", good + bad)
        pm.Binomial("liked", users, good, observed=liked)
        pm.Binomial("disliked", users - liked, bad / (1 - good), observed=disliked)
        pm.Binomial("surveyed", survey_size, relevant, observed=surveyed)
        trace = pm.sample(
            draws,
            tune=draws,
            chains=2,
            cores=1,
            nuts_sampler="pymc",
            random_seed=0,
            progressbar=False,
        )
    return [trace.posterior[name] for name in ("relevant", "if_liked", "rated")]


def main(items=30, users=2000, draws=500):
    rng = np.random.default_rng(0)
    relevant = rng.permutation(np.linspace(0.2, 0.9, items))
    worlds = {
        # Users rate what they like, and know all items equally.
        "taste": (np.full(items, 0.3), np.full(items, 0.1)),
        # Users rate what was promoted, and the promoted items are middling.
        "promotion": (0.03 + 0.6 * np.exp(-(((relevant - 0.45) / 0.1) ** 2)),) * 2,
    }
    rows = {}
    for world, (if_liked, if_not) in worlds.items():
        good, bad = relevant * if_liked, (1 - relevant) * if_not
        liked, disliked, _ = rng.multinomial(users, np.c_[good, bad, 1 - good - bad]).T
        posterior = fit(liked, disliked, users, rng.binomial(50, relevant), 50, draws)
        rankings = {
            "popularity": np.argsort(-liked),
            "average rating": np.argsort(-(liked + 1) / (liked + disliked + 2)),
            "fitted optimum": bnp.decisions.optimal_ranking(*posterior, train_share=0.8),
        }
        for name, ranking in rankings.items():
            rows[world, name] = {
                precision: bnp.decisions.expected_precision(
                    ranking, relevant, if_liked, good + bad, train_share=0.8, precision=precision
                )
                for precision in ("observed", "true")
            }
    table = pd.DataFrame(rows).T
    print(table.round(3))
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=30)
    parser.add_argument("--users", type=int, default=2000)
    parser.add_argument("--draws", type=int, default=500)
    main(**vars(parser.parse_args()))
