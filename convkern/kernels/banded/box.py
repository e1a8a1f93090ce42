"""The boxes that move between an array and shared memory (see `templates/banded/box.j2`)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

from convkern.arch.features import LINE_BYTES, SECTOR_BYTES, WARP
from convkern.ir.contraction import Linear, Operand
from convkern.ir.dim import Dim, ceil_div, is_one, is_static, round_up, static
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import distance, run_length, vector_length

TALLEST_PIECE = 16
PIECE_INSTRUCTIONS, ACCESS_INSTRUCTIONS = 40, 5
"""What it takes to find a piece, and to make one access to the array."""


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
    threads: int
    registers: int
    """What a thread has to hold a piece in."""
    strip_rows: int = 0
    """The rows from one strip to the next, if a warp accesses several strips at once."""
    first_byte: Dim = 0

    @property
    def pitch(self) -> Dim:
        """The bytes of a row, padded so that strips are an odd multiple of 32 bytes apart."""
        size = self.extent.column * self.itemsize
        if not self.strip_rows:
            return size
        unit = 32 // (self.strip_rows & -self.strip_rows)
        return size + (size // unit + 1) % 2 * unit

    @property
    def nbytes(self) -> Dim:
        """Its size in one plane."""
        return round_up(self.extent.image * self.extent.row * self.pitch, VECTOR_BYTES)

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

    @cached_property
    def piece(self) -> Cell:
        """What a thread moves at a time: whole words of a plane, from the fewest rows that will
        do in the fewest `batches`."""
        row = self.vector._replace(column=max(self.vector.column, 4 // self.itemsize))
        words = prod(row) // prod(self.vector) * ceil_div(prod(self.vector) * self.itemsize, 4)
        most = min(self.registers // static(words), TALLEST_PIECE)
        pieces = [row._replace(row=rows) for rows in range(1, most + 1)]
        return min(pieces, key=self._batches) if is_static(*self.extent) else pieces[-1]

    @property
    def piece_counts(self) -> Cell:
        return Cell(*map(ceil_div, self.extent, self.piece))

    @property
    def pieces(self) -> Dim:
        return prod(self.piece_counts)

    @property
    def order(self) -> list[tuple[str, Dim, Dim]]:
        """The order of the pieces, fastest first: each axis, its count and its step."""
        legs = zip(AXES, self.piece_counts, self.piece._replace(row=1), strict=True)
        return sorted(reversed([*legs]), key=lambda leg: distance(self.array.operand, leg[0]))

    @property
    def batches(self) -> int:
        """The most pieces that one thread takes."""
        return self._batches(self.piece)

    @property
    def instructions(self) -> float:
        """The count of the instructions that move it, over all threads."""
        accesses = prod(self.extent) // prod(self.vector)
        words = prod(self.extent) * self.itemsize // 4
        return int(PIECE_INSTRUCTIONS * self.pieces + ACCESS_INSTRUCTIONS * accesses + 2 * words)

    @cached_property
    def traffic(self) -> tuple[float, float]:
        """The cycles that it takes of the L1 cache, and the bytes of its sectors."""
        extents = dict(zip(AXES, map(int, map(min, self.extent, self.array.sizes)), strict=True))
        itemsize = self.array.operand.dtype.itemsize
        size = prod(extents.values()) * itemsize
        run = run_length(self.array.operand, extents) * itemsize
        by_rows = next((axis for axis, count, _ in self.order if count > 1), None) == "row"
        conflicts = gcd(int(self.pitch) // 4, WARP) if by_rows else 1
        shared = int(prod(self.extent)) * self.itemsize * conflicts / LINE_BYTES
        return size / min(run, LINE_BYTES) + shared, size * max(SECTOR_BYTES / run, 1)

    def _batches(self, piece: Cell) -> int:
        return int(ceil_div(prod(map(ceil_div, self.extent, piece)), self.threads))
