"""From a caller's layout to NCHW views, and between strides and memory orders."""

from convkern.ops.arguments import check_rank, result_tensor, with_dense_unit_axes
from convkern.problems.tensor import Tensor

CHANNELS_FIRST, CHANNELS_LAST = "NCHW", "NHWC"
"""The memory orders. Filters go by the same letters, with N for K, H for R and W for S."""

LAYOUTS_2D = ("NCHW", "NHWC")
LAYOUTS_1D = ("NCW", "NWC")


def image_axes(tensor: Tensor, layout: str) -> str:
    """The letters of `layout` that the tensor has axes for: it may lack the batch axis."""
    check_rank(tensor, len(layout) - 1, len(layout))
    return layout[-tensor.ndim :]


def as_nchw(tensor: Tensor, axes: str) -> Tensor:
    """The NCHW view of a tensor whose axes are named by `axes`. Those it lacks get length 1."""
    for axis in "NCHW":
        if axis not in axes:
            tensor, axes = tensor.unsqueeze(0), axis + axes
    return tensor.transpose(*_positions("NCHW", axes))


def result_like(out: Tensor | None, nchw: Tensor, axes: str, order: str) -> Tensor:
    """`out`, or a dense tensor in the memory `order`, with the type and these axes of `nchw`."""
    shape = [nchw.shape[axis] for axis in _positions(axes, "NCHW")]
    return result_tensor(out, nchw.dtype, shape, _positions(order, axes))


def order_of(nchw: Tensor, layout: str) -> str:
    """The memory order, which is that of the layout if the strides do not tell."""
    return memory_order(nchw, CHANNELS_LAST if layout.endswith("C") else CHANNELS_FIRST)


def memory_order(nchw: Tensor, default: str) -> str:
    """Whether channels lie inside or outside pixels, or `default` if the strides do not tell."""
    _, channel, *pixel = (
        abs(stride) if size > 1 else 0
        for size, stride in zip(nchw.shape, nchw.strides, strict=True)
    )
    pixel = [stride for stride in pixel if stride]
    if not (channel and pixel):
        return default
    if channel < min(pixel):
        return CHANNELS_LAST
    return CHANNELS_FIRST if channel > max(pixel) else default


def canonical(nchw: Tensor, default_order: str) -> Tensor:
    """The same view, with strides for its axes of length 1 that follow from its memory order."""
    return with_dense_unit_axes(nchw, _positions(memory_order(nchw, default_order), "NCHW"))


def _positions(order: str, axes: str) -> list[int]:
    """Where each letter of `order` is among `axes`, for those that are."""
    return [axes.index(axis) for axis in order if axis in axes]
