"""The boxes that move between an array and shared memory (see `templates/banded/box.j2`)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from convkern.arch.features import LINE_BYTES, SECTOR_BYTES
from convkern.ir.contraction import Linear, Operand
from convkern.ir.dim import Dim, ceil_div, is_one, static
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import distance, run_length, vector_length


class Cell(NamedTuple):
    """A number for each axis of a stack of images."""

    channel: Dim
    image: Dim
    row: Dim
    column: Dim


AXES = Cell._fields


@dataclass(frozen=True)
class Array:
    """An operand over `AXES`."""

    operand: Operand
    sizes: Cell

    @staticmethod
    def of(operand: Operand, start: Dim, strides: Iterable[Dim], sizes: Cell) -> "Array":
        offset = Linear(dict(zip(AXES, strides, strict=True)), start)
        return Array(replace(operand, offset=offset, bounds=()), sizes)

    @property
    def start(self) -> Dim:
        return self.operand.offset.start

    @property
    def strides(self) -> Cell:
        return Cell(*(self.operand.offset[axis] for axis in AXES))

    def vector(self, axis: str, most: int) -> int:
        sizes = {name: n for name, n in zip(AXES, self.sizes, strict=True) if not is_one(n)}
        return vector_length(self.operand, sizes, axis, most) if axis in sizes else 1


@dataclass(frozen=True)
class Box:
    """Part of an array, which a block's threads move in pieces to or from a plane a channel."""

    array: Array
    extent: Cell
    itemsize: int
    """The bytes of an element in shared memory."""
    first_byte: Dim = 0
    skewed_rows: int = 1
    skew: Dim = 0
    """The bytes that are left out after every `skewed_rows`, to keep those in different banks."""

    @property
    def nbytes(self) -> Dim:
        """Its size in one plane."""
        rows = self.extent.image * self.extent.row
        gaps = (rows - 1) // self.skewed_rows
        return rows * self.extent.column * self.itemsize + gaps * self.skew

    @property
    def counts(self) -> Cell:
        """How many such boxes cover the array."""
        return Cell(*map(ceil_div, self.array.sizes, self.extent))

    @cached_property
    def vector(self) -> Cell:
        """What one access to the array moves."""
        channels = self.array.vector("channel", static(self.extent.channel))
        columns = self.array.vector("column", VECTOR_BYTES // self.itemsize)
        return Cell(channels, 1, 1, columns if channels == 1 else 1)

    @property
    def piece(self) -> Cell:
        """What a thread moves at a time: at least a whole word of each plane."""
        return self.vector._replace(column=max(self.vector.column, 4 // self.itemsize))

    @property
    def pieces(self) -> Dim:
        return prod(self.extent) // prod(self.piece)

    @property
    def order(self) -> list[tuple[str, Dim, Dim]]:
        """The order of the pieces, fastest first: each axis, its count and its step."""
        axes = zip(AXES, self.extent, self.piece, strict=True)
        legs = [(axis, size // step, step) for axis, size, step in reversed([*axes])]
        return sorted(legs, key=lambda leg: distance(self.array.operand, leg[0]))

    @property
    def accesses(self) -> int:
        return int(prod(self.extent) // prod(self.vector))

    @cached_property
    def traffic(self) -> tuple[float, float]:
        """The cache lines that it touches, and the bytes of its sectors."""
        extents = dict(zip(AXES, map(int, map(min, self.extent, self.array.sizes)), strict=True))
        itemsize = self.array.operand.dtype.itemsize
        size = prod(extents.values()) * itemsize
        run = run_length(self.array.operand, extents) * itemsize
        return size / min(run, LINE_BYTES), size * max(SECTOR_BYTES / run, 1)
