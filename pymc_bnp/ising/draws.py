"""Draws from an Ising model on any graph, by coupling from the past (Propp and Wilson 1996).

A chain that began infinitely long ago is at equilibrium now. Bounds on every chain are run from
ever earlier times, with the same random numbers, until they meet at time zero.
"""

from typing import Any

import numpy as np
from numba import njit

from pymc_bnp.ising.elimination import draw_from_tables, eliminate

# One exact draw gives up after looking at this many neighbours, plus some for each edge.
WORK, WORK_PER_EDGE = 500_000_000, 4096
NO_EXACT_DRAW = (
    "No exact draw from this Ising model was found: its couplings are strong, and they conflict "
    "with each other or with the fields. Keep the couplings weaker, or accept approximate draws "
    "by giving Ising approximate_sweeps=, such as 1000."
)


@njit(cache=True)
def _uniform(seed: int, counter: int) -> float:
    """Return a term of the SplitMix64 sequence; past random numbers need not be stored."""
    z = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@njit(cache=True)
def _adjacency(edges: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where each node's entries start, and each entry's neighbour and edge."""
    starts = np.zeros(nodes + 2, np.int64)
    for edge in range(len(edges)):
        for side in range(2):
            starts[edges[edge, side] + 2] += 1
    for node in range(nodes):
        starts[node + 2] += starts[node + 1]
    others, links = np.empty(2 * len(edges), np.int64), np.empty(2 * len(edges), np.int64)
    for edge in range(len(edges)):
        for side in range(2):
            entry = starts[edges[edge, side] + 1]
            others[entry], links[entry] = edges[edge, 1 - side], edge
            starts[edges[edge, side] + 1] += 1
    return starts, others, links


@njit(cache=True)
def _spin_sweeps(
    graph: Any, coupling: np.ndarray, field: np.ndarray, seed: int, sweeps: int, spins: np.ndarray
) -> bool:
    """Run Gibbs sweeps in which 0 marks a spin on which chains may differ (Huber 2004).

    Return whether none is left.
    """
    starts, others, links = graph
    for age in range(sweeps, 0, -1):
        for node in range(spins.size):
            felt, doubt = field[node], 0.0
            for entry in range(starts[node], starts[node + 1]):
                strength, spin = coupling[links[entry]], spins[others[entry]]
                felt += strength * spin
                doubt += abs(strength) * (spin == 0)
            uniform = _uniform(seed, age * spins.size + node)
            felt += 0.5 * np.log((1.0 - uniform) / uniform)
            spins[node] = int(felt > doubt) - int(felt <= -doubt)
    return bool(spins.all())


@njit(cache=True)
def _spread(
    graph: Any,
    bonds: np.ndarray,
    coupling: np.ndarray,
    first: int,
    spins: np.ndarray,
    queue: np.ndarray,
) -> None:
    """Give every unset spin that bonds link to `first` the value that satisfies them."""
    starts, others, links = graph
    queue[0], count = first, 1
    while count:
        count -= 1
        node = queue[count]
        for entry in range(starts[node], starts[node + 1]):
            if bonds[links[entry]] and spins[others[entry]] == 0:
                spins[others[entry]] = spins[node] * (1 if coupling[links[entry]] > 0 else -1)
                queue[count] = others[entry]
                count += 1


@njit(cache=True)
def _colour(graph: Any, bonds: np.ndarray, coupling: np.ndarray, seed: int) -> np.ndarray:
    """Return spins that satisfy the bonds: the last node is up, and other clusters toss a coin."""
    nodes = graph[0].size - 2
    spins, queue = np.zeros(nodes, np.int64), np.empty(nodes, np.int64)
    for node in range(nodes - 1, -1, -1):
        if spins[node] == 0:
            spins[node] = 1 if node == nodes - 1 or _uniform(seed, -1 - node) < 0.5 else -1
            _spread(graph, bonds, coupling, node, spins, queue)
    return spins


@njit(cache=True)
def _linked(
    graph: Any, bonds: np.ndarray, ends: np.ndarray, marks: np.ndarray, stamp: int, queues: Any
) -> tuple[bool, int]:
    """Search from both ends in turn; return whether bonds join them, and the work done.

    A side that reaches the last node stops there, since that node may touch all others.
    """
    starts, others, links = graph
    last, places, work = marks.size - 1, queues[2], 0
    for side in range(2):
        queues[side, 0], marks[ends[side]] = ends[side], stamp + side
        places[side], places[2 + side] = 0, 1
    side = 0
    while True:
        side = side ^ 1 if marks[last] < stamp else (marks[last] - stamp) ^ 1
        if places[side] == places[2 + side]:
            return False, work
        node = queues[side, places[side]]
        places[side] += 1
        work += starts[node + 1] - starts[node]
        for entry in range(starts[node], starts[node + 1]):
            other = others[entry]
            if bonds[links[entry]] and marks[other] != stamp + side:
                if marks[other] >= stamp:
                    return True, work
                marks[other], queues[side, places[2 + side]] = stamp + side, other
                places[2 + side] += 1


@njit(cache=True)
def _draw_bonds(
    graph: Any, edges: np.ndarray, coupling: np.ndarray, seed: int, budget: int, lower: np.ndarray
) -> bool:
    """Fill `lower` from the random-cluster model, whose chain is monotone at any temperature."""
    nodes = graph[0].size - 2
    marks, queues = np.zeros(nodes, np.int64), np.empty((3, nodes + 4), np.int64)
    upper, chances = np.empty(len(edges), np.bool_), -np.expm1(-2 * np.abs(coupling))
    sweeps, stamp = 2, 0
    while budget > 0:
        lower[:], upper[:] = False, True
        for age in range(sweeps, 0, -1):
            budget -= len(edges)
            for edge in range(len(edges)):
                uniform, chance = _uniform(seed, age * len(edges) + edge), chances[edge]
                # An edge between separate clusters has half the odds of one within a cluster.
                lower[edge] = upper[edge] = uniform < chance / (2 - chance)
                if not lower[edge] and uniform < chance:
                    stamp += 4
                    low, work = _linked(graph, lower, edges[edge], marks, stamp, queues)
                    high, more = low, 0
                    if not low:
                        high, more = _linked(graph, upper, edges[edge], marks, stamp + 2, queues)
                    lower[edge], upper[edge], budget = low, high, budget - work - more
        if (lower == upper).all():
            return True
        sweeps *= 2
    return False


@njit(cache=True)
def _with_field_node(
    edges: np.ndarray, coupling: np.ndarray, field: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn the fields into couplings with one more node, which is always up."""
    joined = np.empty((len(edges) + field.size, 2), np.int64)
    strengths, count = np.empty(len(joined)), 0
    for edge in range(len(joined)):
        node = edge - len(edges)
        strengths[count] = coupling[edge] if node < 0 else field[node]
        joined[count, 0] = edges[edge, 0] if node < 0 else node
        joined[count, 1] = edges[edge, 1] if node < 0 else field.size
        count += strengths[count] != 0
    return joined[:count], strengths[:count]


@njit(cache=True)
def draw_from_past(
    edges: np.ndarray, coupling: np.ndarray, field: np.ndarray, seed: int, spins: np.ndarray
) -> bool:
    """Fill `spins` with an exact draw, or return False after a bounded amount of work."""
    budget = WORK + WORK_PER_EDGE * len(edges)
    joined, strengths = _with_field_node(edges, coupling, field)
    graph = _adjacency(joined, field.size + 1)
    bonds = strengths != 0
    ground = _colour(graph, bonds, strengths, seed)
    frustrated = False
    for edge in range(len(joined)):
        frustrated |= strengths[edge] * ground[joined[edge, 0]] * ground[joined[edge, 1]] < 0
    if not frustrated:
        if not _draw_bonds(graph, joined, strengths, seed, budget, bonds):
            return False
        coloured = _colour(graph, bonds, strengths, seed)
        for node in range(spins.size):
            spins[node] = coloured[node]
        return True
    graph, sweeps = _adjacency(edges, field.size), 4
    while budget > 0:
        spins[:] = 0
        if _spin_sweeps(graph, coupling, field, seed, sweeps, spins):
            return True
        budget -= 4 * sweeps * (field.size + len(edges))
        sweeps *= 2
    return False


@njit(cache=True)
def draw_spins(
    seeds: np.ndarray,
    coupling: np.ndarray,
    fields: np.ndarray,
    edges: np.ndarray,
    turns: np.ndarray,
    slots: np.ndarray,
    sweeps: int,
) -> np.ndarray:
    """Return a draw of -1 and 1 for each seed and row of `fields`.

    It is exact if there is an elimination order, or if `sweeps` is 0. Otherwise it is the end of
    that many Gibbs sweeps, which is an approximation.
    """
    if not np.isfinite(coupling.sum() + fields.sum()):
        raise ValueError("The coupling and the field of an Ising model must be finite")
    nodes = fields.shape[1]
    spins, uniforms, tables = np.empty(fields.shape, np.int64), np.empty(nodes), np.empty(0)
    for row in range(len(fields)):
        field, seed = fields[row], seeds[row]
        if turns.size or sweeps:
            for node in range(nodes):
                uniforms[node] = _uniform(seed, node)
                spins[row, node] = 1 if uniforms[node] < 0.5 else -1
        if turns.size:
            if row == 0 or (field != fields[row - 1]).any():
                tables = eliminate(turns, slots, coupling, field)[1]
            draw_from_tables(turns, tables, uniforms, spins[row])
        elif sweeps:
            _spin_sweeps(_adjacency(edges, nodes), coupling, field, seed, sweeps, spins[row])
        elif not draw_from_past(edges, coupling, field, seed, spins[row]):
            raise RuntimeError(NO_EXACT_DRAW)
    return spins
