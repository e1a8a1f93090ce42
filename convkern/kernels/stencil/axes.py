"""From the axes of a filter to a contraction, whose sizes and strides are dynamic."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from convkern.ir.contraction import Bound, Contraction, Linear, Operand
from convkern.ir.dim import Dim, dynamic
from convkern.ir.dtype import DType
from convkern.ir.expression import scalar_name
from convkern.ir.filter import FilterProblem
from convkern.ir.tensor import Tensor


class Axis(NamedTuple):
    results: int = 1
    taps: int = 1
    size: int = 1
    """That of the image."""
    before: int = 0
    x: int = 0
    w: int = 0
    out: int = 0
    """The strides of the three tensors, with the sign of the way that the axis goes."""

    @property
    def slides(self) -> bool:
        """Whether a result reads any pixel along it but its own."""
        return (self.taps, self.before, self.results) != (1, 0, self.size)


def axes_of(problem: FilterProblem) -> list[Axis]:
    """The fewest axes that will do, in the caller's order."""
    x, w, out = problem.tensors
    strides = (
        [-stride if problem.reverses == role else stride for stride in tensor.strides]
        for role, tensor in (("x", x), ("w", w), ("out", out))
    )
    axes: list[Axis] = []
    for axis in map(Axis, out.shape, w.shape, x.shape, problem.before, *strides):
        if axis.size == 1 and not axis.slides:
            continue
        if axes and _continues(axis, axes[-1]):
            size = axes.pop().size * axis.size
            axis = axis._replace(results=size, size=size)
        axes.append(axis)
    return axes


def contraction(
    problem: FilterProblem,
    accumulator: DType,
    axes: Mapping[tuple[str, str], Axis],
    m_axes: Sequence[str],
) -> Contraction:
    """Each axis comes under the names of its results and its taps, with those of a stencil last.

    The results that are not in `m_axes` make up the batch.
    """
    sizes: dict[str, Dim] = {}
    x, w, out, bounds = dict[str, Dim](), dict[str, Dim](), dict[str, Dim](), []
    for (result, tap), axis in axes.items():
        sizes[result] = dynamic(axis.results) if axis != Axis() else 1
        x[result], out[result] = _stride(axis.x), _stride(axis.out)
        if axis.slides or tap in ("r", "s"):
            sizes[tap] = dynamic(axis.taps) if axis.slides else 1
            x[tap], w[tap] = x[result], dynamic(axis.w)
            coordinate = Linear({result: 1, tap: 1}, dynamic(-axis.before))
            bounds.append(Bound(coordinate, dynamic(axis.size), x[result]))

    def operand(tensor: Tensor, role: str, steps: Mapping[str, Dim]) -> Operand:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True))
        start = dynamic(last if problem.reverses == role else 0)
        return Operand(tensor.name, tensor.dtype, Linear(steps, start), (), tensor.alignment)

    first = dynamic(sum(-axis.before * axis.x for axis in axes.values()))
    a = Operand(problem.x.name, problem.x.dtype, Linear(x, first), (*bounds,), problem.x.alignment)
    batch = sorted({*out} - {*m_axes}, key=lambda name: (-abs(int(out[name])), name))
    k_axes = (*(tap for _, tap in axes if tap in sizes),)
    operands = a, operand(problem.w, "w", w), operand(problem.out, "out", out)
    return Contraction(sizes, (*batch,), (*m_axes,), (), k_axes, *operands, accumulator)


def fill_scalars(problem: FilterProblem) -> dict[str, DType]:
    """The call's numbers that make up a pixel of the fill."""
    dtype = DType.FLOAT64 if problem.arithmetic.real.is_float else DType.INT64
    return dict.fromkeys(map(scalar_name, range(1 + problem.x.dtype.is_complex)), dtype)


def _continues(inner: Axis, outer: Axis) -> bool:
    is_dense = (outer.x, outer.out) == (inner.size * inner.x, inner.size * inner.out)
    return is_dense and not (inner.slides or outer.slides)


def _stride(stride: int) -> Dim:
    return stride if stride in (0, 1) else dynamic(stride)
