"""Effective draws a second on a weighted permutation, against compiled random swaps.

The log-weight of each value at each place is normal, with standard deviation `roughness`. All
samplers start from one warmed-up state. The effective sample size is that of the log-density, and
the median over Hamming distances to five other draws. Time is CPU time after compilation.
"""

import argparse
from time import process_time

import arviz as az
import numpy as np
import pymc as pm
from numba import njit

import pymc_bnp as bnp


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=500)
    parser.add_argument("--roughness", type=float, nargs="+", default=[3, 5])
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--thinning", type=int, default=500_000, help="random swaps in a draw")
    options = parser.parse_args()
    n, rng = options.n, np.random.default_rng(0)
    for roughness in options.roughness:
        logs = rng.normal(0, roughness, (n, n))
        with pm.Model():
            order = bnp.Permutation("order", n)
            pm.Potential("weights", pm.Data("logs", logs)[np.arange(n), order].sum())
            default = bnp.LocallyBalanced(order, rng=1)
            swaps_only = bnp.LocallyBalanced(order, sweeps=4, rng=2)
        swaps_only._swaps.walks = 0
        *references, start = run(default, np.arange(n), 600)[99::100]
        random_swaps(logs, start.copy(), 1, 1, rng)
        rates = None
        for name, step in (
            ("random swaps", None),
            ("swaps only", swaps_only),
            ("default", default),
        ):
            began = process_time()
            if step is None:
                draws = random_swaps(logs, start.copy(), options.draws, options.thinning, rng)
            else:
                draws = run(step, start, options.draws)
            seconds = process_time() - began
            density = logs[np.arange(n), draws].sum(axis=1)
            distances = [az.ess((draws != other).sum(axis=1)[None]) for other in references]
            sizes = np.array([az.ess(density[None]), np.median(distances)])
            rates = sizes / seconds if rates is None else rates
            ratios = sizes / seconds / rates
            print(
                f"roughness {roughness:g}, {name:12}: mean log-density {density.mean():.1f}, "
                f"ESS {sizes[0]:.0f} (density) and {sizes[1]:.0f} (distance) in {seconds:.1f} s; "
                f"{ratios[0]:.1f} and {ratios[1]:.1f} times random swaps",
                flush=True,
            )
