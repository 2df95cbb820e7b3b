"""The part of a Gibbs sweep that reads the events: adjacency first, then parents."""

import math

import numpy as np
from numba import njit

from pymc_bnp.hawkes.edges import EdgeIndex


@njit(cache=True, error_model="numpy")
def sweep_edges(
    rng: np.random.Generator,
    index: EdgeIndex,
    base: np.ndarray,
    slab: np.ndarray,
    log_odds: np.ndarray,
    present: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Redraw `present[source, target]` in place with parents summed out, then draw parents.

    `base` is the background at each cell, and `slab[source, target, b]` the coupling that an edge
    has if present. Returns each cell's background events and each coupling's children.

    A rate without one edge is the sum of the edges before it and of those after it, each kept
    apart. Subtracting the edge instead would round away a background that is small beside it.
    """
    nodes, _, functions = slab.shape
    offsets, cells, rows, table = index.offsets, index.cell, index.row, index.table
    before, after = base.copy(), np.zeros(len(base))
    orphans = index.counts.copy()
    children = np.zeros(slab.shape)
    longest = 0
    for target in range(nodes):
        longest = max(longest, offsets[(target + 1) * nodes] - offsets[target * nodes])
    saved = np.empty(longest)

    for target in range(nodes):
        bounds = offsets[target * nodes : (target + 1) * nodes + 1]
        first = bounds[0]
        for source in range(nodes - 1, -1, -1):
            if present[source, target]:
                coupling = slab[source, target]
                for pair in range(bounds[source], bounds[source + 1]):
                    saved[pair - first] = after[cells[pair]]
                    after[cells[pair]] += _excitation(table, rows[pair], coupling)

        for source in range(nodes):
            coupling, low, high = slab[source, target], bounds[source], bounds[source + 1]
            if present[source, target]:
                for pair in range(low, high):
                    after[cells[pair]] = saved[pair - first]
            odds = log_odds[source, target]
            if math.isfinite(odds):
                odds += _gain(index, low, high, coupling, before, after)
                odds -= _excitation(index.exposure, source, coupling)
            present[source, target] = rng.random() < 1 / (1 + math.exp(-odds))
            if present[source, target]:
                for pair in range(low, high):
                    saved[pair - first] = before[cells[pair]]
                    before[cells[pair]] += _excitation(table, rows[pair], coupling)

        # A multinomial as a chain of binomials: each edge takes its share of what is left.
        for source in range(nodes - 1, -1, -1):
            if not present[source, target]:
                continue
            coupling = slab[source, target]
            for pair in range(bounds[source], bounds[source + 1]):
                cell, row = cells[pair], rows[pair]
                share = _excitation(table, row, coupling)
                taken = _binomial(rng, orphans[cell], share, saved[pair - first])
                orphans[cell] -= taken
                for b in range(functions - 1, -1, -1):
                    if taken == 0:
                        break
                    rest = _excitation(table, row, coupling[:b])
                    split = _binomial(rng, taken, coupling[b] * table[row, b], rest)
                    children[source, target, b] += split
                    taken -= split
    return orphans, children


@njit(cache=True, inline="always")
def _excitation(table: np.ndarray, row: int, coupling: np.ndarray) -> float:
    total = 0.0
    for b in range(len(coupling)):
        total += coupling[b] * table[row, b]
    return total


@njit(cache=True, error_model="numpy")
def _gain(
    index: EdgeIndex,
    low: int,
    high: int,
    coupling: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
) -> float:
    """Return the rise in `sum(count * log(rate))` from adding one edge."""
    cells, rows, table, counts = (
        index.cell[low:high],
        index.row[low:high],
        index.table,
        index.counts,
    )
    total, product = 0.0, 1.0
    for pair in range(len(cells)):
        cell = cells[pair]
        ratio = 1 + _excitation(table, rows[pair], coupling) / (before[cell] + after[cell])
        # Logarithms cost more than all the rest, so ratios are multiplied while that is safe.
        if counts[cell] <= 2 and ratio < 1e50:
            product *= ratio if counts[cell] == 1 else ratio * ratio
            if product > 1e200:
                total += math.log(product)
                product = 1.0
        elif ratio > 1:
            total += counts[cell] * math.log(ratio)
    return total + math.log(product)


@njit(cache=True, error_model="numpy")
def _binomial(rng: np.random.Generator, trials: int, share: float, rest: float) -> int:
    if trials == 0 or share <= 0:
        return 0
    chance = share / (share + rest)
    if trials > 16:
        return rng.binomial(trials, chance)
    taken = 0
    for _ in range(trials):
        taken += rng.random() < chance
    return taken
