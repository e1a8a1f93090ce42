"""An operand as lines of columns, and the part that a stage holds (see `gather/gather.cuh`)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from convkern.ir.contraction import Axes, Bound, Contraction, Linear, Operand, merge_axes
from convkern.ir.dim import Dim, dynamic_like, is_one, is_static, round_up
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import Place, Walk, innermost, may_overflow, vector_length

CORE_LINES = 8
"""The lines of a core matrix, which is what ldmatrix and wgmma read at a time."""
WGRAD_USES = 2


class Window(NamedTuple):
    """One axis of a halo."""

    bound: int
    """Which of A's bounds it is."""
    place: str
    tap: str


@dataclass(frozen=True)
class Panel:
    contraction: Contraction
    role: str
    tile_mn: int
    depth: int
    """The K of a k-tile."""
    is_split: bool
    """Whether FP16x3 makes two float16 of each value."""
    mn_major: bool
    """Whether its lines are K and its columns M or N, rather than the other way round."""
    halo: tuple[Window, ...] = ()
    """Along these axes, all taps share one copy of the pixels."""
    is_raw: bool = False
    """Whether a stage holds the values as they are, for the consumers to pick and to split.
    cp.async can make such a stage, if they are float32."""

    @property
    def block(self) -> int:
        """The channels that lie between two taps of a halo, along K or M."""
        return self.chunk if self.mn_major else self.depth

    @property
    def uses(self) -> int:
        """The k-tiles that one stage serves."""
        return 1 if not self.halo else WGRAD_USES if self.mn_major else self.taps

    @property
    def pixels(self) -> int:
        """A stage's extent along the axes of its lines."""
        return self.uses * self.depth if self.mn_major else self.tile_mn

    @property
    def chunk(self) -> int:
        """The columns that make 16 bytes in a stage, if a stage keeps those together."""
        if self.is_raw:
            return self.vector
        return VECTOR_BYTES // (2 if self.is_split else self.operand.dtype.itemsize)

    @cached_property
    def operand(self) -> Operand:
        """With a halo, the index along a spatial axis counts the pixels of the padded image."""
        operand, _ = self.contraction.side(self.role)
        steps, bounds = dict(operand.offset.steps), list(operand.bounds)
        for window in self.halo:
            bound, unit = bounds[window.bound], self._unit(window)
            steps[window.place] = unit * bound.stride
            coordinate = replace(bound.coordinate, steps={**bound.coordinate.steps, window.place: unit})
            bounds[window.bound] = replace(bound, coordinate=coordinate)
        return replace(operand, offset=Linear(steps, operand.offset.start), bounds=tuple(bounds))

    @cached_property
    def taps(self) -> int:
        return self.contraction.fixed(*(tap for _, _, tap in self.halo))

    @property
    def reach(self) -> Dim:
        return self.line_of_tap.at(self.taps - 1)[0]

    @cached_property
    def lines(self) -> int:
        """The most that a stage may need. Its pixels skip some wherever they start a new row."""
        pixels = self.pixels
        if not self.halo:
            return pixels
        lines, period, ahead = int(self.reach) + 1, 1, 0
        for leg in self.line_of_pixel.legs:
            lines += _starts(pixels, period) * max(int(leg.move[0]) - ahead, 0)
            period, ahead = period * int(leg.size), int(leg.size * leg.move[0])
        return round_up(lines, (1 if self.mn_major else 2) * CORE_LINES if is_static(self.all_lines) else pixels // 4)

    @property
    def chunks(self) -> int:
        columns = self.tile_mn if self.mn_major else self.depth
        if self.halo and self.mn_major:
            return _starts(columns // self.block, self.taps) + 1
        return columns // self.chunk

    @property
    def all_lines(self) -> Dim:
        return prod(self._sizes[axis] for axis in self._axes[0])

    @property
    def all_columns(self) -> Dim:
        return prod(self._sizes[axis] for axis in self._axes[1])

    @property
    def batch(self) -> Walk:
        return Walk.over_batch(self.operand.forms, self.contraction)

    @cached_property
    def line(self) -> Walk:
        return Walk.over(self.operand.forms, self._sizes, self._axes[0])

    @cached_property
    def column(self) -> Walk:
        return Walk.over(self.operand.forms, self._sizes, self._axes[1])

    @property
    def next_column(self) -> Place:
        return self.column.legs[0].move if self.column.legs else self.column.start

    @cached_property
    def vector(self) -> int:
        """The columns of one load."""
        most = VECTOR_BYTES // self.operand.dtype.itemsize
        axes = self.contraction.batch + self._axes[0] + self._axes[1]
        sizes = {axis: self._sizes[axis] for axis in axes if not is_one(self._sizes[axis])}
        return vector_length(self.operand, sizes, innermost(self._axes[1]), most)

    @cached_property
    def line_of_pixel(self) -> Walk:
        """Where in a halo a pixel's window starts. Pixels past the last are past its last line."""
        c = self.contraction
        pixels = c.pixels if self.halo else ()
        sizes = {**c.sizes, **{image: max(c.sizes[image], 2) for image in pixels[:1]}}
        return Walk.over([self._line_in_halo], sizes, pixels)

    @cached_property
    def line_of_tap(self) -> Walk:
        taps = tuple(tap for _, _, tap in self.halo)
        return Walk.over([self._line_in_halo], self.contraction.sizes, taps)

    @property
    def tap_lines(self) -> list[Dim]:
        """The line of each of a stage's uses, if those are taps and it is static."""
        lines = [self.line_of_tap.at(tap)[0] for tap in range(self.taps)]
        return lines if self.uses > 1 and not self.mn_major and is_static(*lines) else []

    @property
    def wide(self) -> bool:
        sizes = {axis: self._sizes[axis] for axis in self._axes[0] + self._axes[1]}
        sizes |= {axis: self._sizes[axis] for axis in self.contraction.batch}
        return may_overflow(self.operand.forms, sizes, [self.all_lines])

    def _unit(self, window: Window) -> int:
        """The pixels from one line of a halo to the next: all that any tap can fall on."""
        coordinate = self.contraction.a.bounds[window.bound].coordinate
        spacing = coordinate[window.tap] * (not is_one(self.contraction.sizes[window.tap]))
        return gcd(int(coordinate[window.place]), int(spacing))

    @cached_property
    def _padded_sizes(self) -> dict[str, Dim]:
        c = self.contraction
        return {w.place: _padded_size(c.a.bounds[w.bound], c.sizes, w, self._unit(w)) for w in self.halo}

    @cached_property
    def _line_in_halo(self) -> Linear:
        c, steps = self.contraction, dict[str, Dim]()
        moves = {
            w.place: {axis: c.a.bounds[w.bound].coordinate[axis] // self._unit(w) for axis in (w.place, w.tap)}
            for w in self.halo
        }
        pitch: Dim = 1
        for place in reversed(c.pixels if self.halo else ()):
            steps |= {axis: n * pitch for axis, n in moves.get(place, {place: 1}).items()}
            pitch *= self._padded_sizes.get(place, c.sizes[place])
        return Linear(steps)

    @cached_property
    def _merged(self) -> tuple[tuple[Axes, Axes], Mapping[str, Dim]]:
        c, taps = self.contraction, {tap for _, _, tap in self.halo}
        sizes = {**c.sizes, **self._padded_sizes}
        mn, k = (
            merge_axes(tuple(a for a in axes if a not in taps), sizes, self.operand.forms)
            for axes in (c.side(self.role)[1], c.k_axes)
        )
        return (k, mn) if self.mn_major else (mn, k), sizes

    @property
    def _axes(self) -> tuple[Axes, Axes]:
        """Those of the lines, and those of the columns."""
        return self._merged[0]

    @property
    def _sizes(self) -> Mapping[str, Dim]:
        return self._merged[1]


def _starts(count: int, period: int) -> int:
    """How often, at most, a new period starts after the first of `count` aligned neighbours."""
    return (count - 1 + period - gcd(count, period)) // period


def _padded_size(bound: Bound, sizes: Mapping[str, Dim], window: Window, unit: int) -> Dim:
    """The lines of an image row. The padding before the next row serves as that after this one."""
    last_window, last_tap = (
        (sizes[axis] - 1) * bound.coordinate[axis] // unit for axis in (window.place, window.tap)
    )
    extent = last_window + last_tap + 1
    if unit > 1 or len(bound.coordinate.steps) > 2:  # A line is not just one pixel of a whole row.
        return extent
    before = max(-bound.coordinate.start, 0)
    shared = max(before + bound.limit, extent - before, last_window + 1)
    return dynamic_like(min(extent, shared), extent, shared)
