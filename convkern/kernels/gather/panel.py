"""An operand as lines of columns, and the part that a stage holds (see `gather/stage.cuh`)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from convkern.ir.contraction import Axes, Contraction, Operand, merge_axes
from convkern.ir.dim import Dim, is_one, is_static, round_up
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import Place, Walk, innermost, may_overflow, vector_length
from convkern.kernels.gather.arrangement import Arrangement
from convkern.kernels.gather.halo import Halo, starts


class _Grid(NamedTuple):
    lines: Axes
    columns: Axes
    sizes: Mapping[str, Dim]


@dataclass(frozen=True)
class Panel:
    arrangement: Arrangement
    role: str
    tile_mn: int
    is_split: bool
    """Whether FP16x3 makes two float16 of each value."""
    mn_major: bool
    """Whether its lines are K and its columns M or N, rather than the other way round."""
    is_raw: bool = False
    """Whether a stage holds the float32 values as they are, for the consumers to round or split."""
    k_tiles: int = 1
    """How many a stage holds, if it is MN-major."""

    @property
    def contraction(self) -> Contraction:
        return self.arrangement.contraction

    @property
    def depth(self) -> int:
        return self.arrangement.form.depth

    @cached_property
    def halo(self) -> Halo:
        halo = Halo(self.contraction, self.arrangement.halo if self.role == "a" else ())
        assert halo.taps > 1 or not halo.axes, "the kernel tells a halo by its taps"
        return halo

    @cached_property
    def operand(self) -> Operand:
        return self.halo.by_lines(self.contraction.side(self.role)[0])

    @cached_property
    def taps(self) -> int:
        """Those that share a stage's lines."""
        return self.halo.taps

    @property
    def other_taps(self) -> int:
        """Those of a halo's window that each have stages of their own."""
        return self.arrangement.taps // self.taps if self.halo.axes else 1

    @property
    def block(self) -> int:
        """The columns that lie between two of those taps, along K or M."""
        return self.chunk if self.mn_major else self.depth

    @property
    def uses(self) -> int:
        """The k-tiles that one stage serves."""
        return self.k_tiles if self.mn_major else self.taps

    @property
    def pixels(self) -> int:
        """A stage's extent along the axes of its lines."""
        return self.k_tiles * self.depth if self.mn_major else self.tile_mn

    @cached_property
    def chunk(self) -> int:
        """The columns that lie side by side in a stage, whatever its layout."""
        itemsize = 2 if self.is_split else self.operand.dtype.itemsize
        return self.vector if self.is_raw else VECTOR_BYTES // itemsize

    @cached_property
    def lines(self) -> int:
        """The most that a stage may need. With dynamic sizes, it is one of few."""
        if self.taps == 1:
            return self.pixels
        lines = self.halo.most_lines(self.pixels)
        coarse = 224 if self.k_tiles > 2 else 64
        return round_up(lines, 16 if is_static(self.all_lines) else coarse)

    @cached_property
    def chunks(self) -> int:
        if self.mn_major and self.taps > 1:
            return starts(self.tile_mn // self.block, self.taps) + 1
        return (self.tile_mn if self.mn_major else self.depth) // self.chunk

    @cached_property
    def all_lines(self) -> Dim:
        return prod(self._grid.sizes[axis] for axis in self._grid.lines)

    @cached_property
    def all_columns(self) -> Dim:
        return prod(self._grid.sizes[axis] for axis in self._grid.columns)

    @property
    def batch(self) -> Walk:
        return Walk.over_batch(self.operand.forms, self.contraction)

    @cached_property
    def line(self) -> Walk:
        return Walk.over(self.operand.forms, self._grid.sizes, self._grid.lines)

    @cached_property
    def column(self) -> Walk:
        return Walk.over(self.operand.forms, self._grid.sizes, self._grid.columns)

    @property
    def next_column(self) -> Place:
        return self.column.legs[0].move if self.column.legs else self.column.start

    @cached_property
    def vector(self) -> int:
        """The columns of one load."""
        most = VECTOR_BYTES // self.operand.dtype.itemsize
        return vector_length(self.operand, self._grid.sizes, innermost(self._grid.columns), most)

    @property
    def tap_lines(self) -> list[Dim]:
        """The line of each of a stage's uses, if those are taps and it is static."""
        lines = [self.halo.line_of_tap.at(tap)[0] for tap in range(self.taps)]
        return lines if self.taps > 1 and not self.mn_major and is_static(*lines) else []

    @property
    def wide(self) -> bool:
        return may_overflow(self.operand.forms, self._grid.sizes, [self.all_lines])

    @cached_property
    def _grid(self) -> _Grid:
        c, taps = self.contraction, {axis.tap for axis in self.halo.axes}
        sizes = {**c.sizes, **self.halo.sizes}
        mn, k = (
            merge_axes(tuple(axis for axis in axes if axis not in taps), sizes, self.operand.forms)
            for axes in (c.side(self.role)[1], c.k_axes)
        )
        used = {axis: sizes[axis] for axis in c.batch + mn + k if not is_one(sizes[axis])}
        return _Grid(k, mn, used) if self.mn_major else _Grid(mn, k, used)
