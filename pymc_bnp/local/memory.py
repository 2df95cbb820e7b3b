"""The one block of 8-byte words that holds all of a Target's arrays.

Generated code sees it twice, as `f` (float64) and `n` (int64). An address is an index into it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

# The header: the first words of the block.
MOVE, REFRESH, SIZE, VALUES, LOWER, UPPER, VIOLATIONS, CHANGE, STAMP, POWER = range(10)
HEADER = 16
# A cache line, which is also the widest vector.
ALIGNMENT = 8

Shape = tuple[int, ...]


def strides_of(shape: Shape) -> Shape:
    """Return the strides, in words, of a C-ordered array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def bank_of(dtype: str) -> str:
    """Return the name through which generated code reads values of this type."""
    return "f" if dtype.startswith("float") else "n"


def wide_type(dtype: str) -> str:
    """Return the type in which values of this type are stored."""
    return "float64" if bank_of(dtype) == "f" else "int64"


@dataclass(eq=False)
class Buffer:
    """An array in the block.

    One that depends on the sites belongs to a `stage` and has two copies: the trial one at
    `offset`, and the committed one `shadow` words later. They agree between moves.
    """

    offset: int
    shape: Shape
    dtype: str
    shadow: int = 0
    stage: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, flat: str) -> str:
        return f"{bank_of(self.dtype)}[{self.offset} + {flat}]"

    def committed_at(self, flat: str) -> str:
        return f"{bank_of(self.dtype)}[{self.offset + self.shadow} + {flat}]"

    def view(self, block: np.ndarray) -> np.ndarray:
        words = block[self.offset : self.offset + self.size]
        return words.view(wide_type(self.dtype)).reshape(self.shape)


class Layout:
    """Hands out addresses, and remembers the tables to copy in."""

    def __init__(self) -> None:
        self.size = HEADER
        self.tables: list[tuple[Buffer, np.ndarray]] = []

    def allocate(self, shape: Shape, dtype: str, stage: Any = None) -> Buffer:
        words = -(-math.prod(shape) // ALIGNMENT) * ALIGNMENT
        buffer = Buffer(self.size, shape, dtype, 0 if stage is None else words, stage)
        self.size += words + buffer.shadow
        return buffer

    def table(self, values: np.ndarray) -> Buffer:
        buffer = self.allocate(values.shape, wide_type(values.dtype.name))
        self.tables.append((buffer, values))
        return buffer

    def build(self) -> np.ndarray:
        """Return the block, aligned for vector loads, with the tables in place."""
        raw = np.zeros(self.size + ALIGNMENT, dtype=np.int64)
        start = -(raw.ctypes.data // 8) % ALIGNMENT
        block = raw[start : start + self.size]
        while self.tables:
            buffer, values = self.tables.pop()
            buffer.view(block)[...] = values
        return block
