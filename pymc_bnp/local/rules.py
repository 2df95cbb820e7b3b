"""Hand-written local updates for particular Ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op


@dataclass(frozen=True, kw_only=True)
class Rule:
    """How to update an Op with one scalar output when one element of one input changes.

    The three functions are compiled with `numba.njit`. Each first receives `value`, the tracked
    input as it stands; `parameters`, a tuple of the Op's other inputs; and `state`, a tuple of
    the rule's own arrays. All are C-ordered, and int64 or float64; scalars are 0-d arrays.
    `value` and `parameters` must not be written to.

    Parameters
    ----------
    refresh : (value, parameters, state) -> float
        Fill `state` from nothing and return the Op's output. It runs once a draw.
    price : (value, parameters, state, index, new) -> float
        Return what the output would be if `value.flat[index]` were `new`; it may be `-inf`.
        It may use `state` as scratch space, or as a cache that stays true of `value`.
    commit : (value, parameters, state, index, new) -> None
        Make `state` true of that change. It always follows `price` of the same change, and
        `value` is updated after it. Chains of commits can pass through forbidden states.
    state : sequence of (shape, dtype)
        The arrays to allocate.
    tracked : int
        The position of the input that may depend on the sites. If another input does, the rule
        is not used.
    """

    refresh: Any
    price: Any
    commit: Any
    state: Sequence[tuple[tuple[int, ...], str]] = ()
    tracked: int = 0


RuleBuilder = Callable[[Apply, list[tuple[int, ...]]], Rule | None]
RULES: dict[type, RuleBuilder] = {}


def register_rule(op_type: type[Op]) -> Callable[[RuleBuilder], RuleBuilder]:
    """Register the decorated function as the source of a `Rule` for an Op class.

    The function receives the node and the shape of each of its inputs. It returns a `Rule`, or
    None to leave that node to the engine. Steps built afterwards use it.
    """
    if not (isinstance(op_type, type) and issubclass(op_type, Op)):
        raise TypeError(f"op_type must be a PyTensor Op class, got {op_type!r}")

    def register(build: RuleBuilder) -> RuleBuilder:
        RULES[op_type] = build
        return build

    return register
