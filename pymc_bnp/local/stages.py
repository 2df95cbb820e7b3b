"""Stored arrays that depend on the sites, each with the code that keeps it up to date."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.scalar as ps

from pymc_bnp.local.changes import Box, Change, Changes, project, reach, unite
from pymc_bnp.local.code import Code, Position, cast
from pymc_bnp.local.expressions import Evaluation, Expression, Load, loads_of
from pymc_bnp.local.memory import Buffer, Layout, Shape, wide_type

if TYPE_CHECKING:
    from pymc_bnp.local.factors import Dependence


class Stage:
    """A stored array. Each method writes the code for one phase of a move."""

    treatment = "derived"
    reason = ""
    # Elements read to update one element; it prices the stage in `explain`.
    effort = 1.0
    # Whether its sums must come out the same to the last bit, whatever the path to a state.
    ordered = False

    def __init__(self, buffer: Buffer, loads: Sequence[Load]) -> None:
        self.buffer = buffer
        self.loads = loads

    @property
    def sources(self) -> list[Buffer]:
        return [source for load in self.loads for source in load.sources]

    def refresh(self, code: Code) -> None:
        """Compute the trial copy from nothing."""
        raise NotImplementedError

    def update(self, code: Code, changes: Changes) -> Change:
        """Bring the trial copy in line with the changed sources; return what may have changed."""
        raise NotImplementedError

    def accept(self, code: Code, change: Change) -> None:
        with change.each(code) as at:
            code.line(f"{self.buffer.committed_at(at.flat)} = {self.buffer.at(at.flat)}")

    def accept_refresh(self, code: Code) -> None:
        self.accept(code, Box.whole(self.buffer.shape))

    def reject(self, code: Code, change: Change) -> None:
        with change.each(code) as at:
            code.line(f"{self.buffer.at(at.flat)} = {self.buffer.committed_at(at.flat)}")

    def depend(self, dependence: "Dependence") -> np.ndarray:
        """Return, for each element, the label of the set of sites that it depends on."""
        pooled = [dependence.pool(dependence.of(load)) for load in self.loads]
        return dependence.merge([labels.reshape(()) for labels in pooled])

    def add_to_total(self, code: Code) -> None:
        """Add this stage's part of the log-density, if it has one, to `total`."""

    def factor_labels(self, dependence: "Dependence") -> np.ndarray:
        """Return the labels of the sets of sites that share a summand in that part."""
        return np.zeros(0, dtype=np.int64)

    def add(self, code: Code, total: str, term: str) -> None:
        code.line(f"{total} = plus({total}, {term})" if self.ordered else f"{total} += {term}")

    def changed_in(self, code: Code, load: Load, changes: Changes, role: Any = 0) -> Change | None:
        """Return the elements of one operand that may have changed."""
        pieces = reach(code, [load], changes)
        return unite(code, (self, role), load.shape, pieces) if pieces else None


class Evaluated(Stage):
    """An expression, stored so that later stages can read its old and new values."""

    def __init__(self, layout: Layout, expression: Expression) -> None:
        buffer = layout.allocate(expression.shape, expression.dtype, self)
        super().__init__(buffer, loads_of(expression))
        self.expression = expression

    def refresh(self, code: Code) -> None:
        self._evaluate(code, Box.whole(self.buffer.shape))

    def update(self, code: Code, changes: Changes) -> Change:
        change = self._reach(code, changes)
        self._evaluate(code, change)
        return change

    def depend(self, dependence: "Dependence") -> np.ndarray:
        return dependence.merge([dependence.of(load) for load in self.loads])

    def _reach(self, code: Code, changes: Changes) -> Change:
        return unite(code, self, self.buffer.shape, reach(code, self.loads, changes))

    def _evaluate(
        self, code: Code, change: Change, then: Callable[[str, Position], None] | None = None
    ) -> None:
        evaluation = Evaluation(code, self.expression)
        with change.each(code, evaluation.advance) as at:
            evaluation.advance(at, frozenset())
            value = code.let(cast(evaluation.result, wide_type(self.buffer.dtype)))
            if then:
                then(value, at)
            code.line(f"{self.buffer.at(at.flat)} = {value}")


class Summand(Evaluated):
    """An expression whose elements add up to part of the log-density.

    Elements that are not finite are counted in `broken`, not added, so that a chain of moves
    can pass through a forbidden state and come out with the right value.
    """

    def update(self, code: Code, changes: Changes) -> Change:
        change = self._reach(code, changes)
        total, buffer = code.let("0.0"), self.buffer
        self._evaluate(
            code,
            change,
            lambda value, at: code.line(f"{total} += {value} - {buffer.committed_at(at.flat)}"),
        )
        with code.block(f"if not abs({total}) < np.inf"):
            code.line(f"{total} = 0.0")
            with change.each(code) as at:
                new, old = code.let(buffer.at(at.flat)), code.let(buffer.committed_at(at.flat))
                code.line(f"{total} += finite_part({new}) - finite_part({old})")
                code.line(f"broken += violation({new}) - violation({old})")
        code.line(f"change += {total}")
        return change

    def reject(self, code: Code, change: Change) -> None:
        """Nothing reads the trial copy, so it need not be restored."""

    def add_to_total(self, code: Code) -> None:
        start = self.buffer.offset + self.buffer.shadow
        # Numba would compile `add_up` anew for each pair of bare numbers.
        code.line(f"total += add_up(f, n, np.int64({start}), np.int64({self.buffer.size}))")

    def factor_labels(self, dependence: "Dependence") -> np.ndarray:
        return dependence.stored(self.buffer).ravel()


FOLDS = {
    ps.Add: "{} + {}",
    ps.Mul: "{} * {}",
    ps.AND: "{} & {}",
    ps.OR: "{} | {}",
    ps.XOR: "{} ^ {}",
    ps.Maximum: "np.maximum({}, {})",
    ps.Minimum: "np.minimum({}, {})",
}


class Fold(Stage):
    """Runs of `width` elements along an axis, each reduced to one.

    Folds of folds make a tree, so any reduction updates in logarithmic time. Nothing is ever
    subtracted or divided out: there is no drift, and zeros and infinities need no care.
    """

    def __init__(
        self, layout: Layout, op: Any, operand: Load, axis: int, width: int, dtype: str
    ) -> None:
        self.length = operand.shape[axis]
        shape = _with(operand.shape, axis, -(-self.length // width))
        super().__init__(layout.allocate(shape, dtype, self), [operand])
        self.template, self.operand, self.axis = FOLDS[type(op)], operand, axis
        self.effort = self.width = width

    def refresh(self, code: Code) -> None:
        self._evaluate(code, Box.whole(self.buffer.shape))

    def update(self, code: Code, changes: Changes) -> Change:
        def index(at: tuple) -> tuple:
            return _with(
                at, self.axis, at[self.axis] and f"quotient({at[self.axis]}, {self.width})"
            )

        shape = self.buffer.shape
        changed = self.changed_in(code, self.operand, changes)
        assert changed is not None
        change = unite(code, self, shape, [project(changed, shape, index)])
        self._evaluate(code, change)
        return change

    def depend(self, dependence: "Dependence") -> np.ndarray:
        labels = dependence.of(self.operand)
        return dependence.pool(labels, self.axis, self.width)

    def _evaluate(self, code: Code, change: Change) -> None:
        def read(at: Position, index: str) -> str:
            element = Position.from_axes(self.operand.shape, _with(at.axes, self.axis, index))
            return cast(self.operand.read(code, element), wide_type(self.buffer.dtype))

        with change.each(code) as at:
            first = code.let(f"{self.width} * {at.axes[self.axis]}")
            total = code.let(read(at, first))
            ragged = self.length % self.width
            stop = f"min({self.width}, {self.length} - {first})" if ragged else self.width
            with code.loop(1, stop) as step:
                term = read(at, f"({first} + {step})")
                if self.template == FOLDS[ps.Add]:
                    self.add(code, total, term)
                else:
                    code.line(f"{total} = {self.template.format(total, term)}")
            code.line(f"{self.buffer.at(at.flat)} = {total}")


def _with(items: Shape | tuple, axis: int, item: Any) -> tuple:
    return (*items[:axis], item, *items[axis + 1 :])
