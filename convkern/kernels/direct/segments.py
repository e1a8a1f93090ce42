"""What the direct kernels share, such as the row segments that they read into registers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.contraction import Axes, Contraction, Linear, Operand
from convkern.ir.dim import Dim, is_static, static
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.kernels.addressing import Walk, distance, vector_length
from convkern.kernels.load.halo import lies_in_vectors

MOST_FILTERS = 8
"""The most filters in a group. With more, the tile of an implicit GEMM is full enough."""
LONGEST_SEGMENT = 72
MOST_CANDIDATES = 8
TAP_BLOCKS, BLOCK_SPAN = "blocks of s", 16
"""The axis that counts the blocks of a long row of taps, and the most pixels under a block."""


@dataclass(frozen=True)
class Segment:
    """Pixels of a row, each a `vector` along `lane_axis` (see `templates/direct/segment.j2`)."""

    operand: Operand
    stride: Dim
    """The elements from one pixel to the next."""
    positions: Sequence[int]
    """The pixels that are needed, counted from the first."""
    vector: int
    run: int = 1
    """The most pixels that one load may bring."""
    lead: int = 0
    """The pixels from the start of a run to the first."""

    @staticmethod
    def of(
        c: Contraction, operand: Operand, positions: Sequence[int], vector: int, spacing: int
    ) -> "Segment":
        """The segment of threads that start `spacing` apart. Contiguous rows load in runs."""
        place = c.pixels[-1]
        if operand.bounds:
            across = operand.bounds[-1]
            stride, start, size = across.stride, across.coordinate.start, across.limit
            spacing = gcd(spacing, static(across.coordinate[TAP_BLOCKS]))
        else:
            stride, start, size = operand.offset[place], 0, c.sizes[place]
        if vector > 1 or not is_static(stride, start):
            return Segment(operand, stride, positions, vector)
        # The rows as if one pixel after another were read, from the left edge.
        moving = operand.bounds[-1].coordinate.steps if operand.bounds else (place,)
        steps = {axis: operand.offset[axis] for axis in c.sizes if axis not in moving}
        rows = Linear(steps | {place: stride}, operand.offset.start - start * stride)
        sizes = {axis: c.sizes[axis] for axis in steps if c.sizes[axis] > 1} | {place: size}
        plain = replace(operand, offset=rows, bounds=())
        run = vector_length(plain, sizes, place, spacing & -spacing)
        return Segment(operand, stride, positions, vector, run, static(start) % run)

    @property
    def length(self) -> int:
        return max(self.positions) + 1

    @cached_property
    def loads(self) -> list[tuple[int, int]]:
        """Each load's first pixel and count: the smallest aligned part of a run that will do."""
        runs: dict[int, list[int]] = {}
        for position in sorted(self.positions):
            runs.setdefault((position + self.lead) // self.run, []).append(position + self.lead)
        return [self._covering(needed[0], needed[-1]) for needed in runs.values()]

    @property
    def instructions(self) -> float:
        """The count of its loads, their predicates, and its conversions."""
        conversions = len(self.positions) * self.vector * self.operand.dtype.is_half
        return 3 * len(self.loads) + conversions

    def _covering(self, first: int, last: int) -> tuple[int, int]:
        count = 1 << (first ^ last).bit_length()
        return first // count * count - self.lead, count


def shortlist(every: Iterable[Algorithm], problem: GemmProblem, target: Target) -> list[Algorithm]:
    """The few algorithms that the cost model expects to be fastest."""
    return sorted(every, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def has_few_filters(c: Contraction) -> bool:
    """Whether an implicit GEMM is a convolution that the direct kernels are for."""
    return bool(c.a.bounds) and all(c.sizes.values()) and filters(c) <= MOST_FILTERS


def has_long_rows(c: Contraction) -> bool:
    """Whether a row of taps spans too many pixels for one segment."""
    return (c.fixed("s") - 1) * static(c.a.bounds[-1].coordinate["s"]) >= LONGEST_SEGMENT


def with_short_rows(c: Contraction) -> Contraction:
    """The contraction with a long row of taps in blocks, which become outer taps."""
    if not has_long_rows(c):
        return c
    taps = max(BLOCK_SPAN // static(c.a.bounds[-1].coordinate["s"]), 1)
    window = *outer_taps(c), TAP_BLOCKS, *c.window[-3:]
    c = c.split("s", TAP_BLOCKS, 1 << taps.bit_length() - 1, cuts_a=False)
    return replace(c, m_axes=window) if c.is_wgrad else replace(c, k_axes=window)


def can_stage(c: Contraction, target: Target) -> bool:
    """Whether the pixels can go through a halo in shared memory."""
    is_possible = target.features.cp_async and c.accumulator is DType.FLOAT32
    return is_possible and lies_in_vectors(c, "a") and not has_long_rows(c)


def outer_taps(c: Contraction) -> Axes:
    """The axes of a window beyond the rows and columns, whose taps share no loaded pixels."""
    return c.window[:-3]


def planes(c: Contraction) -> Axes:
    """The axes that tell apart the planes of one image: none, or its depth."""
    return c.pixels[1:-2]


def filters(c: Contraction) -> Dim:
    """Those of a group."""
    return c.count(tuple(axis for axis in c.n_axes if axis not in c.phases))


def is_channels_last(c: Contraction) -> bool:
    """Whether the images have their groups or channels nearer together than their pixels."""
    axes = [axis for axis in ("g", c.window[-1]) if c.sizes[axis] > 1]
    return any(distance(c.a, axis) < distance(c.a, c.pixels[-1]) for axis in axes)


def lane_axis(c: Contraction) -> str:
    """The axis of which a thread takes several, where channels are last."""
    return "g" if c.sizes[c.window[-1]] == 1 else c.window[-1]


def lane_vectors(c: Contraction) -> Iterator[int]:
    """The two longest vectors along `lane_axis`. Groups make one only if each has one filter."""
    axis = lane_axis(c)
    sizes = {name: size for name, size in c.sizes.items() if size > 1 or not is_static(size)}
    alone = axis == "g" and filters(c) > 1
    scalar = alone or axis not in sizes or not is_channels_last(c)
    longest = 1 if scalar else vector_length(c.a, sizes, axis, 4)
    return (n for n in (4, 2, 1) if longest // 2 <= n <= longest)


def window_positions(c: Contraction, outputs: int) -> list[int]:
    """The pixels of a row that so many neighbouring outputs read."""
    (*_, tap, _), coordinate = c.window, c.a.bounds[-1].coordinate
    taps, stride = range(c.fixed(tap)), static(coordinate[c.pixels[-1]])
    return sorted({q * stride + s * static(coordinate[tap]) for q in range(outputs) for s in taps})


def walks(forms: Sequence[Linear], c: Contraction, **groups: Sequence[str]) -> dict[str, Walk]:
    """A walk along each named group of axes. The first starts where the forms do."""
    found = {name: Walk.over(forms, c.sizes, tuple(axes)) for name, axes in groups.items()}
    first = next(iter(found))
    return found | {first: replace(found[first], start=tuple(form.start for form in forms))}
