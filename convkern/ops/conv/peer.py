"""A convolution and its gradients as cuDNN computes them, through PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

from convkern.ir.tensor import Tensor
from convkern.ops.conv.cpu import Sliding


class Cudnn:
    """Each direction takes the problem's operands, and gives what computes it."""

    def __init__(self, shapes: Sequence[Tensor], axes: Sequence[Sliding], groups: int) -> None:
        """The `shapes` are those of `x`, `w` and `y`."""
        import torch

        self._torch, self._shapes = torch, shapes
        stride, dilation, padding = zip(*axes, strict=True)
        self._edges, zeros = _uneven_edges(shapes, axes), (0,) * len(axes)
        self._settings = stride, zeros if self._edges else padding, dilation, False, zeros, groups

    def fprop(self, x: Any, w: Any) -> Callable[[], Any]:
        if x.is_complex():  # Only these functions take it apart into real convolutions.
            stride, padding, dilation, *_, groups = self._settings
            conv = getattr(self._torch, f"conv{x.ndim - 2}d")
            return lambda: conv(self._padded(x), w, None, stride, padding, dilation, groups)
        convolve = self._torch.convolution
        return lambda: convolve(self._padded(x), w, None, *self._settings)

    def dgrad(self, dy: Any, w: Any) -> Callable[[], Any]:
        x = self._padded(self._stand_in(0, dy))
        return lambda: self._padded(self._backward(0, dy, x, w), -1)

    def wgrad(self, x: Any, dy: Any) -> Callable[[], Any]:
        w = self._stand_in(1, dy)
        return lambda: self._backward(1, dy, self._padded(x), w)

    def _backward(self, wanted: int, *tensors: Any) -> Any:
        if tensors[0].is_complex():
            raise ValueError("cuDNN has no complex gradients")
        mask = [i == wanted for i in range(3)]
        backward = self._torch.ops.aten.convolution_backward
        return backward(*tensors, None, *self._settings, mask)[wanted]

    def _stand_in(self, wanted: int, like: Any) -> Any:
        """PyTorch reads only the shape and memory order of the array whose gradient is wanted."""
        first, channels, *pixels = self._shapes[wanted].shape
        strides = self._shapes[wanted].strides
        if strides[1] == 1 and strides[-1] != 1:
            return like.new_empty(first, *pixels, channels).movedim(-1, 1)
        return like.new_empty(first, channels, *pixels)

    def _padded(self, images: Any, sign: int = 1) -> Any:
        edges = [sign * n for n in self._edges]
        return self._torch.nn.functional.pad(images, edges) if edges else images


def _uneven_edges(tensors: Sequence[Tensor], axes: Sequence[Sliding]) -> list[int]:
    """The padding on both sides of each axis, the last first; or none if cuDNN's will do."""
    edges, even = list[int](), True
    for axis, size, taps, outputs in zip(axes, *(t.shape[2:] for t in tensors), strict=True):
        after = axis.extent(outputs, taps) - size - axis.padding
        edges[:0] = axis.padding, after
        even &= 0 <= axis.padding - after < axis.stride
    return [] if even else edges
