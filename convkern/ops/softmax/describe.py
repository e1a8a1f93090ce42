"""From the arguments of softmax and its kin to a `Softmax`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

from convkern.ir.tensor import Tensor, axis_order
from convkern.ops.arguments import check_same_dtype, check_shape, result_tensor
from convkern.ops.call import Description
from convkern.ops.softmax.problem import Softmax


def describe_softmax(x: Tensor, out: Tensor | None, axis: object, log: bool) -> Description:
    return describe_softmax_grad(x, None, out, axis, log)


def describe_softmax_grad(
    y: Tensor, dy: Tensor | None, out: Tensor | None, axis: object, log: bool
) -> Description:
    check_same_dtype(y, dy, out)
    along = parse_axis(axis, y.name, y.shape)
    if dy:
        check_shape(dy, y.shape)
    leader = dy if dy and dy.stored_bytes == dy.nbytes else y
    result = result_tensor(out, y.dtype, y.shape, axis_order(y.shape, leader.strides))
    lined, first, *others = _as_lines([result, y, dy] if dy else [result, y], along)
    return Description(Softmax(lined, first, others[0] if others else None, log), result)


def parse_axis(axis: object, name: str, shape: Sequence[int]) -> int:
    """The axis counted from the front, in the array of this name and shape."""
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    if not -len(shape) <= (number := int(axis)) < len(shape):
        raise ValueError(f"axis {number} is out of range for {name}, of shape {tuple(shape)}")
    return number % len(shape)


def _as_lines(tensors: Sequence[Tensor], along: int) -> list[Tensor]:
    """Views with `along` last, and the fewest other axes, in the first tensor's memory order."""
    shape = tensors[0].shape
    axes: list[tuple[int, list[int]]] = []  # Each has a size, and a stride in every tensor.
    for axis in axis_order(shape, tensors[0].strides):
        size, strides = shape[axis], [tensor.strides[axis] for tensor in tensors]
        if axis == along or size == 1:
            continue
        if axes and axes[-1][1] == [size * stride for stride in strides]:
            size *= axes.pop()[0]
        axes.append((size, strides))
    axes = axes or [(1, [0] * len(tensors))]
    axes.append((shape[along], [each.strides[along] * (shape[along] > 1) for each in tensors]))
    return [
        replace(tensor, shape=tuple(n for n, _ in axes), strides=tuple(s[i] for _, s in axes))
        for i, tensor in enumerate(tensors)
    ]
