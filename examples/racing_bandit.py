"""Regret of racing Thompson beside exact Thompson sampling, under one logit-normal prior."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_bnp as bnp

PRIOR = pm.LogitNormal.dist(-1, 0.8)
# Equally likely values under the prior: a draw among them by likelihood is a posterior draw.
GRID = special.expit(stats.norm.ppf((np.arange(2000) + 0.5) / 2000, -1, 0.8))


def racing(totals, pulls, rng):
    return bnp.decisions.racing_thompson(PRIOR, totals, pulls, random_seed=rng).arm


def exact(totals, pulls, rng):
    logs = np.outer(totals, np.log(GRID)) + np.outer(pulls - totals, np.log1p(-GRID))
    return GRID[(logs + rng.gumbel(size=logs.shape)).argmax(axis=1)].argmax()


def regret(choose, means, rounds, rng):
    totals, pulls = np.zeros((2, len(means)))
    losses = []
    for _ in range(rounds):
        arm = choose(totals, pulls, rng)
        totals[arm] += rng.random() < means[arm]
        pulls[arm] += 1
        losses.append(means.max() - means[arm])
    return np.cumsum(losses)


def main(arms=5, rounds=200, bandits=40, figure=None):
    rng = np.random.default_rng(0)
    problems = rng.choice(GRID, (bandits, arms))
    _, ax = plt.subplots(figsize=(5.5, 3.2), layout="constrained")
    final = {}
    for choose in (racing, exact):
        curves = np.array([regret(choose, means, rounds, rng) for means in problems])
        mean, error = curves.mean(axis=0), stats.sem(curves)
        ax.plot(mean, label=choose.__name__)
        ax.fill_between(range(rounds), mean - error, mean + error, alpha=0.25)
        print(f"{choose.__name__}: regret {mean[-1]:.1f} +- {error[-1]:.1f}")
        final[choose.__name__] = curves[:, -1]
    ax.set(xlabel="round", ylabel="mean cumulative regret")
    ax.legend()
    if figure:
        plt.savefig(figure)
    return final


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--bandits", type=int, default=40)
    parser.add_argument("--figure", default="racing_bandit.png")
    main(**vars(parser.parse_args()))
