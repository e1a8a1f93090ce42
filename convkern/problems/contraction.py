"""The implicit matrix product that every convolution and matrix product comes down to.

    out[batch, row, column] = sum over depth of a[batch, row, depth] * b[batch, column, depth]

Each of batch, row, column and depth runs over several named axes. An operand's address is a linear
function of the indices along them, and so is each coordinate that may fall in the padding.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

from convkern.problems.dtypes import DType
from convkern.problems.sizes import known
from convkern.problems.tensor import VECTOR_BYTES, Tensor

Axes = tuple[str, ...]
"""Axis names, outermost first."""

ONES = "ones"
"""The name of an operand that has no array, and is 1 everywhere."""


@dataclass(frozen=True)
class Linear:
    """`start` plus the sum of `steps[axis] * index[axis]`."""

    steps: Mapping[str, int]
    start: int = 0

    def __getitem__(self, axis: str) -> int:
        return self.steps.get(axis, 0)

    def extremes(self, sizes: Mapping[str, int]) -> tuple[int, int]:
        moves = [self[axis] * max(size - 1, 0) for axis, size in sizes.items()]
        low, high = sum(m for m in moves if m < 0), sum(m for m in moves if m > 0)
        return self.start + low, self.start + high


@dataclass(frozen=True)
class Bound:
    """An element reads as zero unless `0 <= coordinate < limit`."""

    coordinate: Linear
    limit: int
    stride: int = 0
    """Where the coordinate is an index of the array: the elements from one to the next."""


@dataclass(frozen=True)
class Operand:
    """How the elements of the array called `name` are found."""

    name: str
    dtype: DType
    offset: Linear
    bounds: tuple[Bound, ...] = ()
    alignment: int = VECTOR_BYTES

    @staticmethod
    def of(tensor: Tensor, indices: Sequence[Linear | str]) -> "Operand":
        """The operand `tensor[indices]`. A name stands for the index along that axis."""
        steps: dict[str, int] = {}
        start = 0
        for index, stride in zip(indices, tensor.strides, strict=True):
            if isinstance(index, str):
                steps[index] = stride
            else:
                steps |= {axis: step * stride for axis, step in index.steps.items()}
                start += index.start * stride
        return Operand(tensor.name, tensor.dtype, Linear(steps, start), (), tensor.alignment)

    @property
    def forms(self) -> tuple[Linear, ...]:
        """The offset, then each bounded coordinate."""
        return (self.offset, *(bound.coordinate for bound in self.bounds))


@dataclass(frozen=True)
class Contraction:
    sizes: Mapping[str, int]
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes
    a: Operand
    b: Operand
    out: Operand
    bias: Operand | None = None
    addend: Operand | None = None
    activation: str | None = None
    scaled: bool = False
    sums_pixels: bool = False
    """Whether the windows of `a` move along the depth, with their taps among the rows."""

    @property
    def outputs(self) -> tuple[Operand, ...]:
        """The operands that are indexed by batch, row and column."""
        return tuple(operand for operand in (self.out, self.bias, self.addend) if operand)

    @property
    def forms(self) -> Iterator[Linear]:
        return (form for operand in (self.a, self.b, *self.outputs) for form in operand.forms)

    @property
    def slides(self) -> bool:
        """Whether an operand is read through windows that move, or that reach into padding."""
        return any(
            not self._is_idle(bound) or len(_long_axes(bound.coordinate.steps, self.sizes)) > 1
            for bound in self.a.bounds + self.b.bounds
        )

    def count(self, axes: Axes) -> int:
        return prod(self.sizes[axis] for axis in axes)

    def side(self, role: str) -> tuple[Operand, Axes]:
        """The operand "a" with the rows, or "b" with the columns."""
        return (self.a, self.rows) if role == "a" else (self.b, self.columns)

    def channel(self, role: str) -> str:
        """The axis along which a channels-last operand is contiguous."""
        return (self.side(role)[1] if self.sums_pixels else self.depth)[-1]

    @property
    def pixels(self) -> Axes:
        """The axes along which the windows of `a` move."""
        return self.depth if self.sums_pixels else self.rows

    @property
    def window(self) -> Axes:
        """The axes within a window of `a`: its taps, then its channels."""
        return self.rows if self.sums_pixels else self.depth

    def with_operand(self, role: str, operand: Operand) -> "Contraction":
        return replace(self, a=operand) if role == "a" else replace(self, b=operand)

    def padded(self, axis: str, size: int) -> "Contraction":
        """With a longer axis of rows or columns, whose further sums are not stored."""
        if size == self.sizes[axis]:
            return self
        end = Bound(Linear({axis: 1}), self.sizes[axis])
        out = replace(self.out, bounds=(*self.out.bounds, end))
        return replace(self, sizes={**self.sizes, axis: size}, out=out)

    def transposed(self) -> "Contraction":
        """The same sums with rows and columns, and so `a` and `b`, swapped."""
        return replace(self, rows=self.columns, columns=self.rows, a=self.b, b=self.a)

    def simplified(self) -> "Contraction":
        """The same sums with the fewest axes and bounds, and each group of axes in memory order.

        A 1x1 convolution of channels-last arrays comes out as a plain matrix product.
        """
        result = replace(self, a=self._without_idle_bounds(self.a))
        result = replace(result, b=self._without_idle_bounds(self.b))
        result = replace(result, out=self._without_idle_bounds(self.out))
        sizes = dict(self.sizes)

        def tidy(axes: Axes, leader: Operand) -> Axes:
            if empty := [axis for axis in axes if not sizes[axis]]:
                return (empty[0],)
            kept = sorted(_long_axes(axes, sizes), key=_outermost_first(leader, sizes))
            return merge_axes(tuple(kept), sizes, list(result.forms))

        batch, rows, columns = (tidy(g, self.out) for g in (self.batch, self.rows, self.columns))
        depth = tidy(self.depth, self.b)
        sizes = {axis: sizes[axis] for axis in batch + rows + columns + depth}
        result = replace(result, sums_pixels=self.sums_pixels and self.slides)
        return replace(result, sizes=sizes, batch=batch, rows=rows, columns=columns, depth=depth)

    def _without_idle_bounds(self, operand: Operand) -> Operand:
        return replace(operand, bounds=tuple(b for b in operand.bounds if not self._is_idle(b)))

    def _is_idle(self, bound: Bound) -> bool:
        low, high = bound.coordinate.extremes(self.sizes)
        # A kernel that takes its taps at run time serves all of them with one test.
        varying = sum(not known(self.sizes.get(axis, 1)) for axis in bound.coordinate.steps)
        return low >= 0 and high < bound.limit and varying < 2


def merge_axes(axes: Axes, sizes: dict[str, int], forms: Sequence[Linear]) -> Axes:
    """Drops each axis that only continues the next in all forms, and lengthens that in `sizes`.

    Axes of one element go too. A flat index along the axes keeps its meaning.
    """
    kept = _long_axes(axes, sizes)
    for outer, inner in pairwise(tuple(kept)):
        if all(form[outer] == form[inner] * sizes[inner] for form in forms):
            sizes[inner] *= sizes[outer]
            kept.remove(outer)
    return tuple(kept)


def _long_axes(axes: Iterable[str], sizes: Mapping[str, int]) -> list[str]:
    return [axis for axis in axes if not (known(sizes[axis]) and sizes[axis] == 1)]


def _outermost_first(leader: Operand, sizes: Mapping[str, int]) -> Callable[[str], tuple[int, ...]]:
    """By the leader's strides, those of 0 first. Of two with one stride, the longer is outer."""
    return lambda axis: (bool(leader.offset[axis]), -abs(leader.offset[axis]), -sizes[axis])
