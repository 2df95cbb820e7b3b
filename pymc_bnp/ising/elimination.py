"""The exact normaliser, moments and draws of an Ising model, by summing out one node at a time.

A node's scope is the set of its neighbours when its turn comes. Its table has an entry for each
value of the node (bit 0) and of the scope (the higher bits, in order of elimination).
"""

import functools
import heapq
import itertools
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

# Columns of `Elimination.turns`. MASK marks the bits of the parent's table that are the scope.
NODE, WIDTH, PARENT, MASK, TABLE, SLOT = range(6)


class Elimination(NamedTuple):
    """A row of `turns` for each node and one for the totals, and each edge's place in a scope."""

    turns: np.ndarray
    slots: np.ndarray


NO_ELIMINATION = Elimination(np.zeros((0, 6), np.int64), np.zeros(0, np.int64))


def plan_elimination(edges: np.ndarray, nodes: int, budget: int) -> Elimination | None:
    """Return an order whose tables have at most `budget` entries in all, if one is found."""
    # Every edge needs two entries of some table.
    if 2 * max(nodes, len(edges)) > budget:
        return None
    return _plan(np.ascontiguousarray(edges, np.int64).tobytes(), nodes, budget)


@functools.lru_cache(maxsize=8)
def _plan(packed: bytes, nodes: int, budget: int) -> Elimination | None:
    edges = np.frombuffer(packed, np.int64).reshape(-1, 2)
    both = np.concatenate([edges, edges[:, ::-1]]).T
    matrix = sparse.csr_array((np.ones(both.shape[1]), tuple(both)), shape=(nodes, nodes))
    banded = sparse.csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    best = None
    # Fewest neighbours first suits trees and irregular graphs; a moving front suits lattices.
    for order in (None, banded.tolist(), list(range(nodes))):
        if found := _scopes(matrix, order, budget):
            best, budget = found[0], found[1] - 1
    return None if best is None else _tabulate(best, edges)


def _scopes(
    matrix: sparse.csr_array, order: list[int] | None, budget: int
) -> tuple[dict[int, set[int]], int] | None:
    """Return each node's scope in order of elimination, and the total size of the tables."""
    starts, others = matrix.indptr.tolist(), matrix.indices.tolist()
    neighbours = [set(others[a:b]) for a, b in itertools.pairwise(starts)]
    queue = [(len(near), node) for node, near in enumerate(neighbours)] if order is None else []
    heapq.heapify(queue)
    scopes: dict[int, set[int]] = {}
    entries = 0
    while len(scopes) < len(neighbours):
        if order is None:
            degree, node = heapq.heappop(queue)
            if node in scopes or degree != len(neighbours[node]):
                continue
        else:
            node = order[len(scopes)]
        scope = scopes[node] = neighbours[node]
        entries += 2 << len(scope)
        if entries > budget:
            return None
        for other in scope:
            neighbours[other] |= scope
            neighbours[other] -= {node, other}
            if order is None:
                heapq.heappush(queue, (len(neighbours[other]), other))
    return scopes, entries


def _tabulate(scopes: dict[int, set[int]], edges: np.ndarray) -> Elimination:
    turn_of = {node: turn for turn, node in enumerate(scopes)}
    ranked = [sorted(turn_of[other] for other in scope) for scope in scopes.values()]
    rows, table, slot = [], 0, 0
    for node, scope in zip(scopes, ranked, strict=True):
        parent = scope[0] if scope else -1
        mask = 1 + sum(2 << ranked[parent].index(other) for other in scope[1:])
        rows.append((node, len(scope), parent, mask, table, slot))
        table, slot = table + (2 << len(scope)), slot + len(scope)
    rows.append((-1, max(map(len, ranked)), -1, 0, table, slot))
    ends = (sorted((turn_of[a], turn_of[b])) for a, b in edges.tolist())
    slots = [rows[first][SLOT] + ranked[first].index(second) for first, second in ends]
    return Elimination(np.array(rows, np.int64), np.array(slots, np.int64))


@njit(cache=True)
def _project(mask: int, bits: int, index: np.ndarray) -> None:
    """Fill `index` with the scope's entry for each entry of the parent's table."""
    index[0], weight = 0, 1
    for bit in range(bits):
        step = weight if mask >> bit & 1 else 0
        weight += step
        for entry in range(1 << bit):
            index[(1 << bit) + entry] = index[entry] + step


@njit(cache=True)
def eliminate(
    turns: np.ndarray, slots: np.ndarray, coupling: np.ndarray, field: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the log normaliser, and the tables of each node's law given its scope."""
    tables, strengths = np.zeros(turns[-1, TABLE]), np.zeros(turns[-1, SLOT])
    for edge in range(slots.size):
        strengths[slots[edge]] = coupling[edge]
    message, index = np.empty(1 << turns[-1, WIDTH]), np.empty(2 << turns[-1, WIDTH], np.int64)
    total = 0.0
    for turn in turns[:-1]:
        # First the field that the node feels from each value of its scope.
        message[0] = field[turn[NODE]]
        for bit in range(turn[WIDTH]):
            strength = strengths[turn[SLOT] + bit]
            for entry in range(1 << bit):
                message[(1 << bit) + entry] = message[entry] + strength
                message[entry] -= strength
        for entry in range(1 << turn[WIDTH]):
            at = turn[TABLE] + 2 * entry
            down, up = tables[at] - message[entry], tables[at + 1] + message[entry]
            odds = np.exp(-abs(up - down))
            likelier = 1.0 / (1.0 + odds)
            message[entry] = max(down, up) - np.log(likelier)
            tables[at] = likelier * (odds if up > down else 1.0)
            tables[at + 1] = likelier * (1.0 if up > down else odds)
        if turn[PARENT] < 0:
            total += message[0]
            continue
        parent = turns[turn[PARENT]]
        _project(turn[MASK], parent[WIDTH] + 1, index)
        for entry in range(2 << parent[WIDTH]):
            tables[parent[TABLE] + entry] += message[index[entry]]
    return total, tables


@njit(cache=True)
def moments(
    turns: np.ndarray, slots: np.ndarray, coupling: np.ndarray, fields: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of `fields`: the log normaliser, each edge's mean product, each mean spin."""
    totals, products = np.empty(len(fields)), np.empty((len(fields), slots.size))
    means, by_slot = np.empty(fields.shape), np.empty(turns[-1, SLOT])
    scope, index = np.empty(1 << turns[-1, WIDTH]), np.empty(2 << turns[-1, WIDTH], np.int64)
    for row in range(len(fields)):
        totals[row], tables = eliminate(turns, slots, coupling, fields[row])
        for number in range(len(turns) - 2, -1, -1):
            turn = turns[number]
            scope[: 1 << turn[WIDTH]] = 1.0 if turn[PARENT] < 0 else 0.0
            if turn[PARENT] >= 0:
                parent = turns[turn[PARENT]]
                _project(turn[MASK], parent[WIDTH] + 1, index)
                for entry in range(2 << parent[WIDTH]):
                    scope[index[entry]] += tables[parent[TABLE] + entry]
            # The table becomes the joint law of node and scope, for the node's children.
            for entry in range(1 << turn[WIDTH]):
                at = turn[TABLE] + 2 * entry
                tables[at] *= scope[entry]
                tables[at + 1] *= scope[entry]
                scope[entry] = tables[at + 1] - tables[at]
            for bit in range(turn[WIDTH] - 1, -1, -1):
                product = 0.0
                for entry in range(1 << bit):
                    product += scope[(1 << bit) + entry] - scope[entry]
                    scope[entry] += scope[(1 << bit) + entry]
                by_slot[turn[SLOT] + bit] = product
            means[row, turn[NODE]] = scope[0]
        for edge in range(slots.size):
            products[row, edge] = by_slot[slots[edge]]
    return totals, products, means


@njit(cache=True)
def draw_from_tables(
    turns: np.ndarray, tables: np.ndarray, uniforms: np.ndarray, spins: np.ndarray
) -> None:
    """Fill `spins` with one exact draw, given the tables of `eliminate`."""
    entries = np.empty(spins.size, np.int64)
    for number in range(spins.size - 1, -1, -1):
        turn, entry, weight = turns[number], 0, 2
        if turn[PARENT] >= 0:
            for bit in range(turns[turn[PARENT], WIDTH] + 1):
                if turn[MASK] >> bit & 1:
                    entry += weight * (entries[turn[PARENT]] >> bit & 1)
                    weight *= 2
        up = uniforms[number] < tables[turn[TABLE] + entry + 1]
        entries[number], spins[turn[NODE]] = entry + up, 2 * up - 1
