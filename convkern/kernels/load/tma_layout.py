"""An operand as TMA can see it, whatever the tile."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from convkern.ir.contraction import Axes, Bound, Contraction, Linear, Operand, merge_axes
from convkern.ir.dim import Dim, by_value, is_one, round_up
from convkern.ir.plan import Im2col
from convkern.ir.tensor import VECTOR_BYTES

CHUNK = 64
"""The rows of one copy, where rows are contiguous or lie along several axes."""
MOST_PADDING = 1.25
"""Beyond this many rows for each real one, a packed copy is better."""
SWEEP_BITS = 16
"""The spatial axes share so many bits for a corner of the sweep, and for a tap's offset."""
SWEEP_STRIDES = range(1, 9)


class Dimension(NamedTuple):
    coordinate: Linear
    size: Dim
    stride: Dim


@dataclass(frozen=True)
class TmaLayout:
    """An operand's axes as TMA sees them, innermost first. Its rows are its M or N."""

    operand: Operand
    dimensions: tuple[Dimension, ...]
    rows: Axes
    pixel_axes: Axes
    """The axes that one copy runs along without a break: the image and its own, or all in one."""
    sizes: Mapping[str, Dim]
    mn_major: bool = False
    """Whether it is the rows that are contiguous, rather than the channels."""
    padded: Dim = 0
    """If not 0, the tiles go through the innermost row axis as if it were this long."""

    @staticmethod
    def of(c: Contraction, role: str) -> "TmaLayout | None":
        """The layout of an operand, or None if TMA cannot read it as it lies."""
        layout = _pixels(c, role) if c.side(role)[0].bounds else _matrix(c, role)
        return layout if layout and layout._is_legal() else None

    @property
    def im2col(self) -> bool:
        return bool(self.operand.bounds)

    @property
    def start(self) -> int:
        """The bytes from the array's address to where all coordinates are 0."""
        skipped = sum(d.coordinate.start * d.stride for d in self.dimensions)
        return int(self.operand.offset.start - skipped) * self.operand.dtype.itemsize

    @property
    def in_chunks(self) -> bool:
        return self.mn_major or (bool(self.padded) and not self.im2col)

    @property
    def sweep(self) -> Im2col:
        windows = list(zip(self.operand.bounds[::-1], self.pixel_axes[::-1], strict=False))
        lower = tuple(bound.coordinate.start for bound, _ in windows)
        strides = tuple(bound.coordinate[axis] for bound, axis in windows)
        upper = tuple(
            low + (self.walked_sizes[axis] - 1) * stride + 1 - bound.limit
            for low, stride, (bound, axis) in zip(lower, strides, windows, strict=True)
        )
        return Im2col(*by_value((lower, upper, strides)))

    @property
    def walked_sizes(self) -> Mapping[str, Dim]:
        return {**self.sizes, self.rows[-1]: self.padded} if self.padded else self.sizes

    def in_strips(self, tap: str, vector: int) -> "TmaLayout | None":
        """The pixels in whole image rows, each with the padding that follows the row before.

        A little more padding is added if that keeps vectors of up to `vector` pixels whole.
        """
        if not self.im2col or self.mn_major:
            return None
        window, outputs = self.operand.bounds[-1], self.sizes[self.rows[-1]]
        reach, left = (self.sizes[tap] - 1) * window.coordinate[tap], -window.coordinate.start
        right = outputs + reach - left - window.limit
        least = max(window.limit + max(left, right), outputs)
        lengths = (round_up(least, n) for n in (8, 4, 2, 1) if n <= vector)
        strips = replace(self, padded=next(n for n in lengths if int(n) <= 1.036 * int(least)))
        fits = window.coordinate[self.rows[-1]] == 1 and 0 < reach <= 32 and self.sizes[tap] <= 7
        return strips if fits and strips._is_legal() else None

    def pad(self, c: Contraction) -> Contraction:
        """The contraction over the rows that the tiles go through. Only real ones are stored."""
        return c.padded(self.rows[-1], self.padded) if self.padded else c

    def _is_legal(self) -> bool:
        itemsize, (first, *others) = self.operand.dtype.itemsize, self.dimensions
        strides = [dimension.stride * itemsize for dimension in others]
        return (
            int(first.stride) == 1
            and len(others) < 5
            and self.operand.alignment == VECTOR_BYTES
            and self.start % VECTOR_BYTES == 0
            and all(0 < stride < 2**40 and not stride % VECTOR_BYTES for stride in strides)
            and all(0 < dimension.size < 2**30 for dimension in self.dimensions)
            and (not self.im2col or self._sweep_is_legal())
        )

    def _sweep_is_legal(self) -> bool:
        sweep = self.sweep
        # Where taps are rows, a pair of tiles may run on for some way past the last.
        sizes = {**self.sizes, self.rows[0]: self.sizes[self.rows[0]] + 8 * self.mn_major}
        reaches = (max(tap.extremes(sizes), key=abs) for tap in self.taps)
        values = 1 << SWEEP_BITS // len(sweep.strides)
        return (
            all(-values <= 2 * corner < values for corner in sweep.lower + sweep.upper)
            and all(stride in SWEEP_STRIDES for stride in sweep.strides)
            and all(0 <= reach < values for reach in reaches)
        )

    @property
    def taps(self) -> list[Linear]:
        """How far a tap is into its window along each axis, the innermost first."""
        windows = (bound.coordinate.steps.items() for bound in reversed(self.operand.bounds))
        return [Linear({a: n for a, n in each if a not in self.pixel_axes}) for each in windows]


def _pixels(c: Contraction, role: str) -> TmaLayout | None:
    """The im2col layout. Groups lie along the channels, so no k-tile may straddle two."""
    (operand, rows), (image, *places), channel = c.side(role), c.pixels, c.channel(role)
    if _is_one_row_high(operand.bounds[0], c):  # Then the width has more bits.
        operand, places = replace(operand, bounds=operand.bounds[1:]), places[1:]
    groups = {axis: operand.offset[axis] for axis in c.batch if c.sizes[axis] > 1}
    groups = {axis: stride for axis, stride in groups.items() if stride}
    if groups and (c.sizes[channel] * operand.dtype.itemsize % 32 or min(groups.values()) <= 0):
        return None
    channels = Linear({channel: 1, **groups})
    if any(stride * operand.dtype.itemsize % VECTOR_BYTES for stride in groups.values()):
        return None
    corners = [
        Dimension(Linear({axis: b.coordinate[axis]}, b.coordinate.start), b.limit, b.stride)
        for b, axis in zip(operand.bounds, places, strict=True)
    ]
    dimensions = (
        Dimension(channels, channels.extremes(c.sizes)[1] + 1, operand.offset[channel]),
        *reversed(corners),
        _along(image, operand, c.sizes),
    )
    padded = round_up(c.sizes[channel], CHUNK) if c.is_wgrad else 0
    return TmaLayout(operand, dimensions, rows, (image, *places), c.sizes, c.is_wgrad, padded)


def _is_one_row_high(bound: Bound, c: Contraction) -> bool:
    sizes = (c.sizes[axis] for axis in bound.coordinate.steps)
    return all(map(is_one, (bound.limit, *sizes))) and bound.coordinate.start == 0


def _matrix(c: Contraction, role: str) -> TmaLayout | None:
    (operand, rows), k_axes, sizes = c.side(role), c.k_axes, dict(c.sizes)
    if c.is_wgrad:  # It must keep step with an im2col copy.
        k_axes = merge_axes(k_axes, sizes, [operand.offset])
        if len(k_axes) != 1 or int(operand.offset[c.channel(role)]) != 1:
            return None
    channel = k_axes[-1]
    padded: Dim = 0
    if not (merged := merge_axes(rows, sizes, [operand.offset])):
        return None
    if len(merged) == 1:
        rows = merged
    else:
        sizes |= {axis: c.sizes[axis] for axis in rows}
        padded = round_up(sizes[rows[-1]], CHUNK)
        if int(padded) > MOST_PADDING * int(sizes[rows[-1]]):
            return None
    mn_major = int(operand.offset[channel]) != 1 and operand.dtype.is_half
    inner = (rows[-1], channel) if mn_major else (channel, rows[-1])
    others = (*k_axes[-2::-1], *rows[-2::-1], *c.batch[::-1])
    outer = (axis for axis in others if operand.offset[axis] and not is_one(sizes[axis]))
    dimensions = (
        *(_along(axis, operand, sizes) for axis in inner),
        *(_upwards(_along(axis, operand, sizes)) for axis in outer),
    )
    return TmaLayout(operand, dimensions, rows, k_axes * c.is_wgrad, sizes, mn_major, padded)


def _along(axis: str, operand: Operand, sizes: Mapping[str, Dim]) -> Dimension:
    return Dimension(Linear({axis: 1}), sizes[axis], operand.offset[axis])


def _upwards(dimension: Dimension) -> Dimension:
    """The dimension counted from its other end if its stride is negative, which TMA refuses."""
    coordinate, size, stride = dimension
    if stride > 0:
        return dimension
    return Dimension(Linear(dict.fromkeys(coordinate.steps, -1), size - 1), size, -stride)
