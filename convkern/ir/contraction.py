"""The implicit GEMM that every convolution and matrix product comes down to.

    out[batch, m, n] = sum over k of a[batch, m, k] * b[batch, n, k]

Each of the batch, M, N and K runs over several named axes. An operand's address is a linear
function of the indices along them, and so is each coordinate that may fall in the padding.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import inf, prod

from convkern.ir.dim import Dim, ceil_div, dynamic_like, is_one, is_static, static
from convkern.ir.dtype import DType
from convkern.ir.epilogue import Epilogue
from convkern.ir.tensor import VECTOR_BYTES, Tensor

Axes = tuple[str, ...]
"""Axis names, outermost first."""

ONES = "ones"
"""The name of an operand that has no array, and is 1 everywhere."""


@dataclass(frozen=True)
class Linear:
    """`start` plus the sum of `steps[axis] * index[axis]`."""

    steps: Mapping[str, Dim]
    start: Dim = 0

    def __getitem__(self, axis: str) -> Dim:
        return self.steps.get(axis, 0)

    def extremes(self, sizes: Mapping[str, Dim]) -> tuple[int, int]:
        moves = [int(self[axis]) * max(int(size) - 1, 0) for axis, size in sizes.items()]
        low, high = sum(m for m in moves if m < 0), sum(m for m in moves if m > 0)
        return int(self.start) + low, int(self.start) + high


@dataclass(frozen=True)
class Bound:
    """An element reads as zero unless `0 <= coordinate < limit`."""

    coordinate: Linear
    limit: Dim
    stride: Dim = 0
    """The array's stride along the coordinate, if that is one of its indices."""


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
        steps: dict[str, Dim] = {}
        start: Dim = 0
        for index, stride in zip(indices, tensor.dim_strides, strict=True):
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

    def with_forms(self, change: Callable[[Linear], Linear]) -> "Operand":
        bounds = tuple(replace(each, coordinate=change(each.coordinate)) for each in self.bounds)
        return replace(self, offset=change(self.offset), bounds=bounds)


@dataclass(frozen=True)
class Contraction:
    sizes: Mapping[str, Dim]
    batch: Axes
    m_axes: Axes
    n_axes: Axes
    k_axes: Axes
    a: Operand
    b: Operand
    out: Operand
    accumulator: DType
    epilogue: Epilogue = field(default_factory=Epilogue)
    further: tuple[Operand, ...] = ()
    """Those of the tensors in `epilogue.indexed`."""
    is_wgrad: bool = False
    """Whether the windows of `a` move along K, with their taps in M."""
    phases: Axes = ()
    """The axes of the batch and of N that tell apart the pixels of one place, as in a dgrad."""

    @property
    def outputs(self) -> tuple[Operand, ...]:
        """The operands that are indexed by the batch, M and N."""
        return self.out, *self.further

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

    def count(self, axes: Axes) -> Dim:
        return prod(self.sizes[axis] for axis in axes)

    def fixed(self, *axes: str) -> int:
        """The product of the sizes of axes that must be static, as a filter's are."""
        return static(self.count(axes))

    @property
    def m(self) -> Dim:
        return self.count(self.m_axes)

    @property
    def n(self) -> Dim:
        return self.count(self.n_axes)

    @property
    def k(self) -> Dim:
        return self.count(self.k_axes)

    @property
    def flops(self) -> int:
        return 2 * int(self.count(self.batch) * self.m * self.n * self.k)

    def side(self, role: str) -> tuple[Operand, Axes]:
        """The operand "a" with the axes of M, or "b" with those of N."""
        return (self.a, self.m_axes) if role == "a" else (self.b, self.n_axes)

    def channel(self, role: str) -> str:
        """The axis along which a channels-last operand is contiguous."""
        return (self.side(role)[1] if self.is_wgrad else self.k_axes)[-1]

    @property
    def pixels(self) -> Axes:
        """The axes along which the windows of `a` move."""
        return self.k_axes if self.is_wgrad else self.m_axes

    @property
    def window(self) -> Axes:
        """The axes within a window of `a`: its taps, then its channels."""
        return self.m_axes if self.is_wgrad else self.k_axes

    def with_operand(self, role: str, operand: Operand) -> "Contraction":
        return replace(self, a=operand) if role == "a" else replace(self, b=operand)

    def padded(self, axis: str, size: Dim) -> "Contraction":
        """The same GEMM with a longer axis of M or N, whose further results are not stored."""
        if int(size) == int(self.sizes[axis]):
            return self
        end = Bound(Linear({axis: 1}), self.sizes[axis])
        out = replace(self.out, bounds=(*self.out.bounds, end))
        return replace(self, sizes={**self.sizes, axis: size}, out=out)

    def cropped(self, axis: str, bounds: Iterable[Bound]) -> "Contraction":
        """Without the indices at either end of an axis at which one of the bounds never holds."""
        first, end = 0, int(size := self.sizes[axis])
        for bound in bounds:
            if (step := int(bound.coordinate[axis])) > 0:
                low, high = bound.coordinate.extremes({**self.sizes, axis: 1})
                first = max(first, ceil_div(-high, step))
                end = min(end, ceil_div(int(bound.limit) - low, step))
        if not 0 < end - first < int(size):
            return self
        c = self._with_forms(lambda form: replace(form, start=form.start + first * form[axis]))
        return replace(c, sizes={**c.sizes, axis: dynamic_like(end - first, size)})

    def split(self, axis: str, outer: str, size: int, cuts_a: bool = True) -> "Contraction":
        """With an axis in blocks of a size, which `outer` counts. The last may be cut short."""
        end = Bound(Linear({outer: size, axis: 1}), self.sizes[axis])

        def longer(form: Linear) -> Linear:
            steps = {outer: size * form[axis]} if axis in form.steps else {}
            return replace(form, steps={**form.steps, **steps})

        def cut(operand: Operand) -> Operand:
            is_cut = axis in operand.offset.steps and int(end.limit) % size > 0
            return replace(operand, bounds=(*operand.bounds, *[end] * is_cut))

        c = self._with_forms(longer)
        sizes = {**c.sizes, outer: ceil_div(end.limit, size), axis: size}
        return replace(c, sizes=sizes, a=cut(c.a) if cuts_a else c.a, b=cut(c.b), out=cut(c.out))

    def transposed(self) -> "Contraction":
        """The same GEMM with M and N, and so `a` and `b`, swapped."""
        return replace(self, m_axes=self.n_axes, n_axes=self.m_axes, a=self.b, b=self.a)

    def simplified(self) -> "Contraction":
        """The same GEMM with the fewest axes and bounds, and each group of axes in memory order.

        A 1x1 convolution of channels-last arrays comes out as a plain matrix product.
        """
        a, b, out = map(self.without_idle_bounds, (self.a, self.b, self.out))
        is_wgrad = self.is_wgrad and self.slides
        result = replace(self, a=a, b=b, out=out, is_wgrad=is_wgrad, phases=())
        sizes = dict(self.sizes)

        def tidy(axes: Axes, leader: Operand) -> Axes:
            if empty := [axis for axis in axes if not sizes[axis]]:
                return (empty[0],)
            # By the leader's strides, 0 first. Of two axes with one stride, the longer is outer.
            strides = {axis: abs(int(leader.offset[axis])) or inf for axis in axes}
            kept = sorted(axes, key=lambda axis: (-strides[axis], -int(sizes[axis])))
            return merge_axes(tuple(kept), sizes, list(result.forms))

        batch, m_axes, n_axes = (tidy(g, self.out) for g in (self.batch, self.m_axes, self.n_axes))
        k_axes = tidy(self.k_axes, self.b)
        sizes = {axis: sizes[axis] for axis in batch + m_axes + n_axes + k_axes}
        return replace(
            result, sizes=sizes, batch=batch, m_axes=m_axes, n_axes=n_axes, k_axes=k_axes
        )

    def without_idle_bounds(self, operand: Operand) -> Operand:
        return replace(operand, bounds=tuple(b for b in operand.bounds if not self._is_idle(b)))

    def _with_forms(self, change: Callable[[Linear], Linear]) -> "Contraction":
        a, b, out = (operand.with_forms(change) for operand in (self.a, self.b, self.out))
        further = tuple(operand.with_forms(change) for operand in self.further)
        return replace(self, a=a, b=b, out=out, further=further)

    def _is_idle(self, bound: Bound) -> bool:
        low, high = bound.coordinate.extremes(self.sizes)
        # A kernel with dynamic taps serves all of them with one test.
        dynamic_axes = sum(
            not is_static(self.sizes.get(axis, 1)) for axis in bound.coordinate.steps
        )
        return low >= 0 and high < bound.limit and dynamic_axes < 2


def merge_axes(axes: Axes, sizes: dict[str, Dim], forms: Sequence[Linear]) -> Axes:
    """Drops each axis that only continues the next in all forms, and lengthens that in `sizes`.

    Axes of one element go too. A flat index along the axes keeps its meaning.
    """
    kept = _long_axes(axes, sizes)
    for outer, inner in pairwise(tuple(kept)):
        if all(int(form[outer]) == int(form[inner] * sizes[inner]) for form in forms):
            sizes[inner] *= sizes[outer]
            kept.remove(outer)
    return tuple(kept)


def _long_axes(axes: Iterable[str], sizes: Mapping[str, Dim]) -> list[str]:
    return [axis for axis in axes if not is_one(sizes[axis])]
