"""Sum-product on a forest, as compiled kernels over flat arrays.

Variable v takes ``state_starts[v + 1] - state_starts[v]`` values. Factor f holds the variables
``scopes[scope_starts[f]:scope_starts[f + 1]]`` (at least one), and its log table is
``tables[table_starts[f]:table_starts[f + 1]]`` in C order. Indices are int64.

Call `orient` once for a structure, `collect` once for a set of tables, then `draw` or `spread`.
`collect` rewrites the tables as the law of each factor's children given its parent, so the outward
passes divide no messages, and a zero needs no special case.
"""

from typing import NamedTuple

import numpy as np
from numba import njit


class Forest(NamedTuple):
    """A factor graph's structure, with a direction away from one root in each component."""

    state_starts: np.ndarray
    scope_starts: np.ndarray
    scopes: np.ndarray
    table_starts: np.ndarray
    order: np.ndarray  # factors, each after the one that reaches its parent
    parents: np.ndarray  # for each factor, its variable nearest the root
    reached_by: np.ndarray  # for each variable, its factor nearest the root, or -1 for a root
    # -1, or two variables with a factor between them that closes a cycle: then use nothing else.
    cycle: tuple[int, int]


@njit(cache=True)
def orient(state_starts: np.ndarray, scope_starts: np.ndarray, scopes: np.ndarray) -> Forest:
    """Search the graph breadth first, and lay its tables out in the order of the factors."""
    variables, factors = len(state_starts) - 1, len(scope_starts) - 1
    table_starts = np.zeros(factors + 1, np.int64)
    # A linked list of the slots of `scopes` that hold each variable.
    first_slot = np.full(variables, -1)
    next_slot, owner = np.full(len(scopes), -1), np.full(len(scopes), -1)
    for factor in range(factors):
        size = 1
        for slot in range(scope_starts[factor], scope_starts[factor + 1]):
            variable = scopes[slot]
            next_slot[slot], owner[slot] = first_slot[variable], factor
            first_slot[variable] = slot
            size *= state_starts[variable + 1] - state_starts[variable]
        table_starts[factor + 1] = table_starts[factor] + size

    order, parents = np.full(factors, -1), np.full(factors, -1)
    reached_by, queue = np.full(variables, -2), np.full(variables, -1)
    ordered = head = tail = 0
    cycle = (-1, -1)
    for root in range(variables):
        if reached_by[root] == -2:
            reached_by[root], queue[tail] = -1, root
            tail += 1
        while head < tail and cycle[0] < 0:
            parent = queue[head]
            head += 1
            slot = first_slot[parent]
            while slot >= 0:
                factor, slot = owner[slot], next_slot[slot]
                if parents[factor] >= 0:
                    continue
                parents[factor], order[ordered] = parent, factor
                ordered += 1
                for child in scopes[scope_starts[factor] : scope_starts[factor + 1]]:
                    if reached_by[child] == -2:
                        reached_by[child], queue[tail] = factor, child
                        tail += 1
                    elif child != parent:
                        cycle = (parent, child)
    return Forest(
        state_starts, scope_starts, scopes, table_starts, order, parents, reached_by, cycle
    )


@njit(cache=True)
def _axis(forest: Forest, factor: int, variable: int) -> tuple[int, int, int]:
    """Return the shape (before, size, after) that puts a variable on its table's middle axis."""
    before = size = after = 1
    passed = False
    for other in forest.scopes[forest.scope_starts[factor] : forest.scope_starts[factor + 1]]:
        length = forest.state_starts[other + 1] - forest.state_starts[other]
        if other == variable:
            size, passed = length, True
        elif passed:
            after *= length
        else:
            before *= length
    return before, size, after


@njit(cache=True)
def _normalize(logs: np.ndarray, start: int, rows: int, stride: int, run: int) -> float:
    """Turn `rows` runs of log weights, `stride` apart, into probabilities; return the log total."""
    largest, total = -np.inf, 0.0
    for row in range(rows):
        for entry in range(start + row * stride, start + row * stride + run):
            largest = max(largest, logs[entry])
    for row in range(rows):
        for entry in range(start + row * stride, start + row * stride + run):
            logs[entry] = np.exp(logs[entry] - largest) if largest > -np.inf else 0.0
            total += logs[entry]
    if total == 0:
        return -np.inf
    for row in range(rows):
        for entry in range(start + row * stride, start + row * stride + run):
            logs[entry] /= total
    return largest + np.log(total)


@njit(cache=True)
def collect(forest: Forest, tables: np.ndarray, beliefs: np.ndarray) -> float:
    """Pass messages to the roots and return the log normaliser, which may be -inf.

    `beliefs` comes in as each variable's own log weights, laid out by `state_starts`. Both arrays
    are overwritten: the tables with conditional probabilities, a root's beliefs with its marginal.
    """
    starts, log_normalizer = forest.state_starts, 0.0
    for factor in forest.order[::-1]:
        parent, offset = forest.parents[factor], forest.table_starts[factor]
        for child in forest.scopes[forest.scope_starts[factor] : forest.scope_starts[factor + 1]]:
            if child == parent:
                continue
            before, size, after = _axis(forest, factor, child)
            # Taking the scale out keeps a long chain's messages near zero, where floats are dense.
            scale = -np.inf
            for value in range(size):
                scale = max(scale, beliefs[starts[child] + value])
            if scale == -np.inf:
                return -np.inf
            log_normalizer += scale
            entry = offset
            for _ in range(before):
                for value in range(size):
                    for _ in range(after):
                        tables[entry] += beliefs[starts[child] + value] - scale
                        entry += 1
        before, size, after = _axis(forest, factor, parent)
        for value in range(size):
            message = _normalize(tables, offset + value * after, before, size * after, after)
            beliefs[starts[parent] + value] += message
    for root in range(len(starts) - 1):
        if forest.reached_by[root] == -1:
            size = starts[root + 1] - starts[root]
            log_normalizer += _normalize(beliefs, starts[root], 1, size, size)
    return log_normalizer


@njit(cache=True)
def _pick(chances: np.ndarray, start: int, rows: int, stride: int, run: int, left: float) -> int:
    """Return the entry where a uniform draw falls; rounding never picks an impossible one."""
    picked = start
    for row in range(rows):
        for entry in range(start + row * stride, start + row * stride + run):
            if chances[entry] > 0:
                picked, left = entry, left - chances[entry]
                if left < 0:
                    return picked
    return picked


@njit(cache=True)
def draw(
    forest: Forest,
    tables: np.ndarray,
    beliefs: np.ndarray,
    rng: np.random.Generator,
    out: np.ndarray,
) -> None:
    """After a `collect` with a finite result, fill each row of `out` with a joint draw."""
    starts = forest.state_starts
    for state in out:
        for root in range(len(state)):
            if forest.reached_by[root] == -1:
                start, size = starts[root], starts[root + 1] - starts[root]
                state[root] = _pick(beliefs, start, 1, size, size, rng.random()) - start
        for factor in forest.order:
            parent, offset = forest.parents[factor], forest.table_starts[factor]
            before, size, after = _axis(forest, factor, parent)
            start = offset + state[parent] * after
            entry = _pick(tables, start, before, size * after, after, rng.random()) - offset
            for slot in range(forest.scope_starts[factor + 1], forest.scope_starts[factor], -1):
                variable = forest.scopes[slot - 1]
                entry, state[variable] = divmod(entry, starts[variable + 1] - starts[variable])


@njit(cache=True)
def spread(forest: Forest, tables: np.ndarray, beliefs: np.ndarray) -> None:
    """After `collect`, overwrite the tables and beliefs with their marginal probabilities."""
    starts = forest.state_starts
    for factor in forest.order:
        parent, offset = forest.parents[factor], forest.table_starts[factor]
        entries = forest.table_starts[factor + 1] - offset
        _, size, after = _axis(forest, factor, parent)
        for entry in range(entries):
            tables[offset + entry] *= beliefs[starts[parent] + entry // after % size]
        for child in forest.scopes[forest.scope_starts[factor] : forest.scope_starts[factor + 1]]:
            if child != parent:
                _, size, after = _axis(forest, factor, child)
                beliefs[starts[child] : starts[child + 1]] = 0
                for entry in range(entries):
                    beliefs[starts[child] + entry // after % size] += tables[offset + entry]
