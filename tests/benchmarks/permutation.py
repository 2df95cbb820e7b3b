"""Effective draws a CPU second on a permutation of 500 items, as a multiple of those of a Numba
loop of random swaps. The log-weight of each value at each place is normal, and the roughness is its
standard deviation. All samplers start from one warmed-up state and keep 2,000 draws. The ESS is
that of the log-density, and the median over Hamming distances to five other draws.
"""

from time import process_time

import arviz as az
import numpy as np
import pymc as pm
from numba import njit

import pymc_bnp as bnp
from tests.benchmarks.tables import print_table

ITEMS, DRAWS, THINNING = 500, 2000, 200_000


@njit
def random_swaps(logs, order, draws, thinning, rng):
    n, kept = order.size, np.empty((draws, order.size), np.int64)
    for draw in range(draws):
        for _ in range(thinning):
            i, j = int(rng.random() * n), int(rng.random() * n)
            a, b = order[i], order[j]
            change = logs[i, b] + logs[j, a] - logs[i, a] - logs[j, b]
            if change > -rng.standard_exponential():
                order[i], order[j] = b, a
        kept[draw] = order
    return kept


def run(step, order, draws):
    point, kept = {"order": order}, []
    for _ in range(draws):
        point, _ = step.step(point)
        kept.append(point["order"])
    return np.array(kept)


def measure(roughness, rng):
    logs, places = rng.normal(0, roughness, (ITEMS, ITEMS)), np.arange(ITEMS)
    with pm.Model():
        order = bnp.Permutation("order", ITEMS)
        pm.Potential("weights", pm.Data("logs", logs)[places, order].sum())
        step = bnp.LocallyBalanced(order, rng=1)
    *references, start = run(step, places, 600)[99::100]
    random_swaps(logs, start.copy(), 1, 1, rng)
    samplers = {
        "Random swaps": lambda: random_swaps(logs, start.copy(), DRAWS, THINNING, rng),
        "`LocallyBalanced`": lambda: run(step, start, DRAWS),
    }
    peer = None
    for name, sample in samplers.items():
        began, draws = process_time(), sample()
        seconds, density = process_time() - began, logs[places, draws].sum(axis=1)
        distances = [az.ess((draws != other).sum(axis=1)[None]) for other in references]
        sizes = np.array([az.ess(density[None]), np.median(distances)])
        peer = sizes / seconds if peer is None else peer
        yield {
            "Roughness": roughness,
            "Sampler": name,
            "Seconds": f"{seconds:.1f}",
            "Mean log-density": f"{density.mean():,.1f}",
            "ESS": "{:,.0f} and {:,.0f}".format(*sizes),
            "Multiple": "{:.1f} and {:.1f}".format(*(sizes / seconds / peer)),
        }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print_table([row for roughness in (1, 3, 5) for row in measure(roughness, rng)])
