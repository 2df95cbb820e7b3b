"""The local rule of the marginal likelihood: a Cholesky factor that gains and loses columns.

With k columns included, a price or a commit costs k^2 operations, plus one product of two columns
for each member whose row of the Gram matrix is not kept. Two caches cut that, and each is filled
only once the work done without it would have paid for a good part of it:

- Rows of the Gram matrix, for members that stay. They last until the data change.
- The pivots and gains of all additions at once, in vector loops. They last until a commit.

Samplers that commit often, such as the Hamming ball, therefore never pay for a pass over X.
The scaling of the columns is that of `regression.marginal`.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from pytensor.graph.basic import Apply

from pymc_bnp.distributions.spike_slab_likelihood import SpikeSlabLogLikelihood
from pymc_bnp.local import Rule, register_rule
from pymc_bnp.regression.algebra import (
    add_multiple,
    add_outer,
    dot,
    drop_row,
    factor_above_identity,
    solve_lower,
    solve_upper,
    standardize,
    update_factor,
)
from pymc_bnp.regression.marginal import (
    CONSTANT_RESPONSE,
    MAX_INFLATION,
    ROWS,
    SMALLEST_REST,
    columns_of_bits,
    log_constant,
    worst_inflation,
)

# Nothing here allocates but `_refresh`, and counting references to the state's ten arrays would
# cost more than most prices do.
jit = njit(cache=True, error_model="numpy", _nrt=False, forceinline=False)

# The arrays of the state.
COUNTERS, TOTALS, INDICES, NUMBERS, COLUMNS, FACTOR, VECTORS, GRAM, SLOTS, PANEL = range(10)
# Counters. SIZE counts included columns, SPENT the additions priced since the last commit.
MODE, SIZE, FRESH, SPENT, CLOCK, DIGEST, LAST_SOLVED = range(7)
# Totals. REST is the unexplained share of the response, and KEPT is 1 / (1 + g).
CURRENT, REST, PENALTY, WORST, EMPTY, KEPT, PER_COLUMN, RIDGE, HALF, LAST_PIVOT, LAST_GAIN = range(
    11
)
# Indices: of each bit, of each place in the factor, and three of each column.
COLUMN_OF, MEMBER, PLACE, SLOT, USES = range(5)
# Numbers, of each column.
LENGTH, WEIGHT, COVARIANCE, PIVOT, GAIN = range(5)
# Vectors, of each place in the factor.
SOLVED, INFLATION, LINE, SCRATCH = range(4)
OWNER, LAST_USED = range(2)
# The factor is of the columns' Gram matrix, of the rows', or of nothing.
BY_COLUMNS, BY_ROWS, FORBIDDEN = range(3)

GRAM_ROWS, PANEL_WIDTH = 256, 256
# One price costs about as much as this many of those made all at once.
VECTOR_SPEEDUP = 12
# A downdate by a smaller pivot loses too many digits.
SMALLEST_PIVOT = 1e-4


@register_rule(SpikeSlabLogLikelihood)
def _rule(node: Apply, shapes: list[tuple[int, ...]]) -> Rule:
    _, (rows, columns), (length,), _, (scales,), _ = shapes
    if length != rows:
        raise ValueError(ROWS)
    if scales not in (1, columns):
        raise ValueError(f"slab_scale has {scales} elements, and X has {columns} columns")
    room, slots = min(rows, columns), min(columns, GRAM_ROWS)
    state = [
        ((7,), "int64"),
        ((11,), "float64"),
        ((5, columns), "int64"),
        ((5, columns), "float64"),
        ((columns + 1, rows), "float64"),  # The response comes last.
        ((room, room), "float64"),
        ((4, room), "float64"),
        ((slots, columns), "float64"),
        ((2, slots), "int64"),
        ((slots, PANEL_WIDTH), "float64"),
    ]
    return Rule(refresh=_refresh, price=_price, commit=_commit, state=state)


@njit(cache=True, error_model="numpy")
def _refresh(value: np.ndarray, parameters: Any, state: Any) -> float:
    X, y, forced, scale, slab = parameters
    counters, totals, indices, numbers = state[:4]
    digest = _digest(y, _digest(X.reshape(X.size), np.int64(0))) | 1
    if digest != counters[DIGEST]:
        counters[DIGEST] = 0
        _load(X, y, state)
        counters[DIGEST] = digest
    switched = columns_of_bits(value.size, forced, X.shape[1])
    for bit in range(value.size):
        indices[COLUMN_OF, bit] = switched[bit]
    is_slab = slab.item() != 0
    totals[RIDGE] = is_slab
    totals[KEPT] = 0.0 if is_slab else 1 / (1 + scale[0])
    totals[PER_COLUMN] = 0.0 if is_slab else math.log1p(scale[0])
    for column in range(X.shape[1]):
        length = numbers[LENGTH, column]
        weight = length * scale[column if scale.size > 1 else 0]
        numbers[WEIGHT, column] = weight if is_slab else np.sign(length)
    return _rebuild(value, forced, state, np.int64(-1), 0.0)


@jit
def _digest(array: np.ndarray, start: int) -> int:
    """Hash the data, which another step or `pm.set_data` may have changed since the last draw."""
    words, total = array.view(np.int64), start * 0x2545F4914F6CDD1D
    for index in range(words.size):
        word = words[index] + index * 0x1E3779B97F4A7C15
        word = (word ^ (word >> 31)) * 0x3F58476D1CE4E5B9
        total += word ^ (word >> 29)
    return total


@jit
def _load(X: np.ndarray, y: np.ndarray, state: Any) -> None:
    _, totals, indices, numbers, columns = state[:5]
    rows, response = y.size, columns[-1]
    for row in range(rows):
        response[row] = y[row]
    length = standardize(response)[1]
    if length == 0:
        raise ValueError(CONSTANT_RESPONSE)
    totals[EMPTY], totals[HALF] = log_constant(rows, length), (rows - 1) / 2
    for column in range(X.shape[1]):
        for row in range(rows):
            columns[column, row] = X[row, column]
        numbers[LENGTH, column] = standardize(columns[column])[1]
        numbers[COVARIANCE, column] = dot(columns[column], response, rows)
        indices[SLOT, column], indices[USES, column] = -1, 0
    for slot in range(state[SLOTS].shape[1]):
        state[SLOTS][OWNER, slot], state[SLOTS][LAST_USED, slot] = -1, -1


@njit(cache=True, error_model="numpy", inline="always")
def _density(totals: np.ndarray, rest: float, penalty: float) -> float:
    left = totals[KEPT] + (1 - totals[KEPT]) * max(rest, SMALLEST_REST)
    return totals[EMPTY] - penalty / 2 - totals[HALF] * math.log(left)


@njit(cache=True, error_model="numpy", inline="always")
def _after(totals: np.ndarray, sign: float, pivot: float, gain: float) -> tuple[float, float]:
    """Return the rest and the penalty after a change that multiplies the determinant by `pivot`."""
    cost = math.log(pivot) if totals[RIDGE] else sign * totals[PER_COLUMN]
    return totals[REST] - sign * gain * gain / pivot, totals[PENALTY] + cost


@jit
def _rebuild(value: np.ndarray, forced: np.ndarray, state: Any, index: int, new: float) -> float:
    """Factor from nothing the model in which bit `index` is `new`, and return its density."""
    counters, totals, indices, numbers, columns, factor = state[:6]
    rows, count, binary = columns.shape[1], forced.size, True
    for place in range(count):
        indices[MEMBER, place] = forced[place]
    for bit in range(value.size):
        held = new if bit == index else float(value[bit])
        binary &= held == 0 or held == 1
        if held != 0 and indices[COLUMN_OF, bit] >= 0:
            indices[MEMBER, count] = indices[COLUMN_OF, bit]
            count += 1
    counters[MODE], counters[SIZE], counters[FRESH], counters[SPENT] = BY_COLUMNS, 0, 0, 0
    totals[REST], totals[PENALTY], totals[WORST] = 1.0, 0.0, 1.0
    if not binary or (count >= rows and not totals[RIDGE]):
        counters[MODE] = FORBIDDEN
    elif count > rows:
        counters[MODE] = BY_ROWS
        factor.fill(0.0)
        for place in range(count):
            column = indices[MEMBER, place]
            add_outer(factor, numbers[WEIGHT, column] ** 2, columns[column])
        totals[PENALTY] = factor_above_identity(factor, rows)
        _solve_response(state)
    else:
        for place in range(count):
            _solve_addition(state, indices[MEMBER, place])
            if not _append(state, indices[MEMBER, place]):
                counters[MODE] = FORBIDDEN
                break
    counters[SIZE], counters[LAST_SOLVED] = count, -1
    allowed = counters[MODE] != FORBIDDEN
    totals[CURRENT] = _density(totals, totals[REST], totals[PENALTY]) if allowed else -np.inf
    return totals[CURRENT]


@njit(cache=True, error_model="numpy", _nrt=False, forceinline=True)
def _price(value: np.ndarray, parameters: Any, state: Any, index: int, new: Any) -> float:
    # Most calls add a column while all such prices are known; this much is small enough to inline.
    totals, numbers, column = state[TOTALS], state[NUMBERS], state[INDICES][COLUMN_OF, index]
    if state[COUNTERS][FRESH] and new == 1 and column >= 0:
        pivot = numbers[PIVOT, column]
        if pivot * MAX_INFLATION > totals[WORST]:
            rest, penalty = _after(totals, 1.0, pivot, numbers[GAIN, column])
            return _density(totals, rest, penalty)
    return _price_one(value, parameters[2], state, index, float(new))


@jit
def _price_one(value: np.ndarray, forced: np.ndarray, state: Any, index: int, new: float) -> float:
    counters, totals, indices, _, columns, factor, vectors = state[:7]
    column, size, mode = indices[COLUMN_OF, index], counters[SIZE], counters[MODE]
    rows, slab = columns.shape[1], totals[RIDGE] != 0
    if new != 0 and new != 1:
        return -np.inf
    if mode == FORBIDDEN:
        if value[index] == 0 or (size > rows and not slab):
            return -np.inf
        return _price_anew(value, forced, state, index, new)
    if column < 0:
        return totals[CURRENT]
    if mode == BY_ROWS:
        _solve_by_rows(state, column, 2 * new - 1)
        if totals[LAST_PIVOT] < SMALLEST_PIVOT:
            return _price_anew(value, forced, state, index, new)
    elif new == 0:
        _solve_removal(state, column)
    elif size >= rows - 1 and not slab:
        return -np.inf
    else:
        counters[SPENT] += 1
        if counters[SPENT] == indices.shape[1] // VECTOR_SPEEDUP + 8 and size <= len(state[GRAM]):
            _solve_all_additions(state)
        _solve_addition(state, column)
        pivot = totals[LAST_PIVOT]
        # No column's inflation grows by more than 1 / pivot.
        if not slab and not pivot * MAX_INFLATION > totals[WORST]:
            line, inflation, scratch = vectors[LINE], vectors[INFLATION], vectors[SCRATCH]
            if not worst_inflation(factor, line, pivot, inflation, scratch, size) < MAX_INFLATION:
                return -np.inf
    rest, penalty = _after(totals, 2 * new - 1, totals[LAST_PIVOT], totals[LAST_GAIN])
    return _density(totals, rest, penalty)


@jit
def _price_anew(value: np.ndarray, forced: np.ndarray, state: Any, index: int, new: float) -> float:
    result = _rebuild(value, forced, state, index, new)
    _rebuild(value, forced, state, np.int64(-1), 0.0)
    # No solve is left for a commit to use, so it must rebuild too.
    state[TOTALS][LAST_PIVOT] = 0.0
    return result


@jit
def _commit(value: np.ndarray, parameters: Any, state: Any, index: int, new: Any) -> None:
    counters, totals, indices = state[:3]
    column, mode = indices[COLUMN_OF, index], counters[MODE]
    if mode == FORBIDDEN or (new != 0 and new != 1):
        done = False
    elif column < 0:
        return
    elif mode == BY_ROWS:
        done = _update_by_rows(state, column, 2.0 * new - 1)
    elif new == 0:
        done = totals[LAST_PIVOT] > 0 and _remove(state, column)
    else:
        if counters[LAST_SOLVED] != column:
            _solve_addition(state, column)
        done = _append(state, column)
    counters[FRESH], counters[SPENT], counters[LAST_SOLVED] = 0, 0, -1
    if done:
        totals[CURRENT] = _density(totals, totals[REST], totals[PENALTY])
    else:
        _rebuild(value, parameters[2], state, index, float(new))


@jit
def _solve_addition(state: Any, column: int) -> None:
    """Find the row that a column would add to the factor, before its weight, and what it gains."""
    counters, totals, indices, numbers, columns, factor, vectors, gram = state[:8]
    size, line = counters[SIZE], vectors[LINE]
    for place in range(size):
        member = indices[MEMBER, place]
        slot = indices[SLOT, member]
        if slot >= 0:
            product = gram[slot, column]
        else:
            product = dot(columns[member], columns[column], columns.shape[1])
            indices[USES, member] += 1
            if indices[USES, member] > gram.shape[1] // 4 + size and size <= len(gram):
                _keep_gram_rows(state, place, place + 1)
        line[place] = numbers[WEIGHT, member] * product
    solve_lower(factor, line, size)
    weight = numbers[WEIGHT, column]
    totals[LAST_PIVOT] = totals[RIDGE] + weight**2 * max(1 - dot(line, line, size), 0.0)
    totals[LAST_GAIN] = weight * (numbers[COVARIANCE, column] - dot(line, vectors[SOLVED], size))
    counters[LAST_SOLVED] = column


@jit
def _keep_gram_rows(state: Any, first: int, last: int) -> None:
    """Keep the rows of the members in these places, in the slots that have lain idle longest."""
    counters, indices, columns = state[COUNTERS], state[INDICES], state[COLUMNS]
    gram, slots = state[GRAM], state[SLOTS]
    counters[CLOCK] += 1
    for place in range(counters[SIZE]):
        held = indices[SLOT, indices[MEMBER, place]]
        if held >= 0:
            slots[LAST_USED, held] = counters[CLOCK]
    for place in range(first, last):
        member = indices[MEMBER, place]
        if indices[SLOT, member] >= 0:
            continue
        slot = 0
        for other in range(len(gram)):
            if slots[LAST_USED, other] < slots[LAST_USED, slot]:
                slot = other
        if slots[OWNER, slot] >= 0:
            indices[SLOT, slots[OWNER, slot]] = -1
        slots[OWNER, slot], slots[LAST_USED, slot] = member, counters[CLOCK]
        indices[SLOT, member], indices[USES, member] = slot, 0
        for column in range(gram.shape[1]):
            gram[slot, column] = dot(columns[member], columns[column], columns.shape[1])


@njit(cache=True, fastmath={"contract"}, error_model="numpy", _nrt=False)
def _solve_all_additions(state: Any) -> None:
    """Do `_solve_addition` for every column, a panel of them at a time."""
    counters, totals, indices, numbers, _, factor, vectors, gram, _, panel = state
    size, count, ridge = counters[SIZE], gram.shape[1], totals[RIDGE]
    _keep_gram_rows(state, np.int64(0), size)
    for start in range(0, count, PANEL_WIDTH):
        width = min(PANEL_WIDTH, count - start)
        pivots, gains = numbers[PIVOT, start:], numbers[GAIN, start:]
        weights, covariances = numbers[WEIGHT, start:], numbers[COVARIANCE, start:]
        for at in range(width):
            pivots[at], gains[at] = 1.0, covariances[at]
        for place in range(size):
            member, line, inverse = indices[MEMBER, place], panel[place], 1 / factor[place, place]
            products = gram[indices[SLOT, member], start:]
            weight, solved = numbers[WEIGHT, member] * inverse, vectors[SOLVED, place]
            for at in range(width):
                line[at] = weight * products[at]
            for earlier in range(place):
                add_multiple(line, -factor[place, earlier] * inverse, panel[earlier], width)
            for at in range(width):
                pivots[at] -= line[at] * line[at]
                gains[at] -= line[at] * solved
        for at in range(width):
            pivots[at] = ridge + weights[at] * weights[at] * max(pivots[at], 0.0)
            gains[at] *= weights[at]
    counters[FRESH] = 1


@jit
def _append(state: Any, column: int) -> bool:
    """Add the column last solved for, if there is room and the model stays regular."""
    counters, totals, indices, numbers, _, factor, vectors = state[:7]
    size, pivot, gain = counters[SIZE], totals[LAST_PIVOT], totals[LAST_GAIN]
    line, inflation, scratch = vectors[LINE], vectors[INFLATION], vectors[SCRATCH]
    if size == len(factor):
        return False
    if not totals[RIDGE]:
        worst = worst_inflation(factor, line, pivot, inflation, scratch, size)
        if size >= 2 * totals[HALF] or not worst < MAX_INFLATION:
            return False
        for place in range(size):
            inflation[place] += scratch[place] ** 2 / pivot
        inflation[size], totals[WORST] = 1 / pivot, worst
    for place in range(size):
        factor[size, place] = numbers[WEIGHT, column] * line[place]
    factor[size, size] = math.sqrt(pivot)
    vectors[SOLVED, size] = gain / factor[size, size]
    totals[REST], totals[PENALTY] = _after(totals, 1.0, pivot, gain)
    indices[MEMBER, size], indices[PLACE, column], counters[SIZE] = column, size, size + 1
    return True


@jit
def _solve_removal(state: Any, column: int) -> None:
    """Find a member's element of the inverse's diagonal, and its coefficient."""
    counters, totals, indices, _, _, factor, vectors = state[:7]
    size, first, line = counters[SIZE], indices[PLACE, column], vectors[LINE]
    for row in range(size):
        total = 1.0 if row == first else 0.0
        for earlier in range(first, row):
            total -= factor[row, earlier] * line[earlier]
        line[row] = total / factor[row, row] if row >= first else 0.0
    totals[LAST_PIVOT], totals[LAST_GAIN] = dot(line, line, size), dot(line, vectors[SOLVED], size)
    counters[LAST_SOLVED] = -1


@jit
def _remove(state: Any, column: int) -> bool:
    """Take out the member just priced."""
    counters, totals, indices, _, _, factor, vectors = state[:7]
    size, first, pivot = counters[SIZE], indices[PLACE, column], totals[LAST_PIVOT]
    line, inflation = vectors[LINE], vectors[INFLATION]
    if not totals[RIDGE]:
        solve_upper(factor, line, size)
        totals[WORST] = 1.0
        for place in range(size - 1):
            old = place + (place >= first)
            inflation[place] = inflation[old] - line[old] ** 2 / pivot
            totals[WORST] = max(totals[WORST], inflation[place])
    drop_row(factor, vectors[SOLVED], first, size)
    for place in range(first, size - 1):
        indices[MEMBER, place] = indices[MEMBER, place + 1]
        indices[PLACE, indices[MEMBER, place]] = place
    counters[SIZE] = size - 1
    totals[PENALTY] = _after(totals, -1.0, pivot, totals[LAST_GAIN])[1]
    totals[REST] = 1 - dot(vectors[SOLVED], vectors[SOLVED], size - 1)
    return True


@jit
def _load_line(state: Any, column: int) -> None:
    line = state[VECTORS][LINE]
    for row in range(line.size):
        line[row] = state[NUMBERS][WEIGHT, column] * state[COLUMNS][column, row]


@jit
def _solve_response(state: Any) -> None:
    solved = state[VECTORS][SOLVED]
    for row in range(solved.size):
        solved[row] = state[COLUMNS][-1, row]
    solve_lower(state[FACTOR], solved, solved.size)
    state[TOTALS][REST] = dot(solved, solved, solved.size)


@jit
def _solve_by_rows(state: Any, column: int, sign: float) -> None:
    line = state[VECTORS][LINE]
    _load_line(state, column)
    solve_lower(state[FACTOR], line, line.size)
    state[TOTALS][LAST_PIVOT] = 1 + sign * dot(line, line, line.size)
    state[TOTALS][LAST_GAIN] = dot(line, state[VECTORS][SOLVED], line.size)


@jit
def _update_by_rows(state: Any, column: int, sign: float) -> bool:
    """Make the change just priced, unless it is better to start again."""
    counters, totals, factor = state[COUNTERS], state[TOTALS], state[FACTOR]
    counters[SIZE] += int(sign)
    if counters[SIZE] < 0.75 * len(factor) or totals[LAST_PIVOT] < SMALLEST_PIVOT:
        return False
    totals[PENALTY] += math.log(totals[LAST_PIVOT])
    _load_line(state, column)
    update_factor(factor, sign, state[VECTORS][LINE], len(factor))
    _solve_response(state)
    return True
