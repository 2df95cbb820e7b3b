"""Finds the sums that a constraint compares with a limit, where the last bit can decide.

A running sum's last bit depends on the path to the state, so a chain could enter a state that the
next refresh forbids. Such sums are instead added up in one order, whenever they change.
"""

from collections.abc import Iterator

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Constant

from pymc_bnp.local.expressions import Apply, Expression, Load, loads_of, walk
from pymc_bnp.local.lowering import Lowering
from pymc_bnp.local.memory import bank_of
from pymc_bnp.local.stages import Stage

ROUNDING = (ps.Floor, ps.Ceil, ps.Trunc, ps.Sign, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero)
# A comparison of more elements than this with zero is a parameter check, which needs no help.
FEW = 64


def compared_stages(stages: list[Stage], lowering: Lowering) -> Iterator[Stage]:
    """Yield the stages that the discontinuous Ops in these stages read."""
    for stage in stages:
        for part in walk(stage.expression) if hasattr(stage, "expression") else ():
            if isinstance(part, Apply) and _is_threshold(part, lowering):
                sources = (source for load in loads_of(part) for source in load.sources)
                yield from (source.stage for source in sources if source.stage)


def _is_threshold(part: Apply, lowering: Lowering) -> bool:
    if all(bank_of(operand.dtype) == "n" for operand in part.operands):
        return False
    if np.prod(part.shape) > FEW and any(_is_zero(operand, lowering) for operand in part.operands):
        return False
    return bank_of(part.dtype) == "n" or isinstance(part.op, ROUNDING)


def _is_zero(part: Expression, lowering: Lowering) -> bool:
    known = lowering.known.get(part.sources[0]) if isinstance(part, Load) else None
    return isinstance(known, Constant) and not known.data.any()
