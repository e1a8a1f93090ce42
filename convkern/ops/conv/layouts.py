"""From a caller's layout to the order of a problem's axes, and from strides to memory orders."""

from collections.abc import Sequence
from dataclasses import dataclass

from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import choice, result_tensor, with_dense_unit_axes

FEWEST_AXES = 2
"""As in cuDNN, a convolution over one axis is one over images that are one row high."""


def layouts_of(rank: int) -> tuple[str, str]:
    """The channels-first and channels-last layouts. Filters go by them too, with N for K."""
    spatial = "DHW"[-rank:]
    return f"NC{spatial}", f"N{spatial}C"


@dataclass(frozen=True)
class Layout:
    """The names of a caller's axes. A problem has its own in the order N, C and then spatial."""

    letters: str

    @staticmethod
    def parse(layout: object, rank: int) -> "Layout":
        return Layout(choice("layout", layout, layouts_of(rank)))

    def axes_of(self, images: Tensor) -> str:
        """The letters that the images have axes for: they may lack the batch axis."""
        return self.letters[-images.ndim :]

    def view(self, tensor: Tensor, axes: str = "") -> Tensor:
        """The view with a problem's axes, of which those that the tensor lacks get length 1."""
        axes = axes or self.axes_of(tensor)
        for axis in self._orders[0]:
            if axis not in axes:
                tensor, axes = tensor.unsqueeze(0), axis + axes
        return tensor.transpose(*_positions(self._orders[0], axes))

    def callers_shape(self, shape: Sequence[int], axes: str) -> list[int]:
        return [shape[axis] for axis in _positions(axes, self._orders[0])]

    def result(
        self, out: Tensor | None, dtype: DType, shape: Sequence[int], axes: str, channels_last: bool
    ) -> Tensor:
        """`out`, or a dense tensor in that memory order, with these `axes` of a problem's shape."""
        order = _positions(self._orders[channels_last], axes)
        return result_tensor(out, dtype, self.callers_shape(shape, axes), order)

    def is_channels_last(self, *views: Tensor) -> bool:
        """Whether channels are last, by the first view whose strides tell, or by the layout."""
        last = self.letters.endswith("C")
        for view in reversed(views):
            last = is_channels_last(view, default=last)
        return last

    @property
    def _orders(self) -> tuple[str, str]:
        return layouts_of(max(len(self.letters) - 2, FEWEST_AXES))


def is_channels_last(view: Tensor, default: bool) -> bool:
    """Whether channels lie inside pixels, or `default` if the strides do not tell."""
    _, channel, *pixel = (
        abs(stride) if size > 1 else 0
        for size, stride in zip(view.shape, view.strides, strict=True)
    )
    pixel = [stride for stride in pixel if stride]
    if not (channel and pixel) or min(pixel) <= channel <= max(pixel):
        return default
    return channel < min(pixel)


def canonical(view: Tensor, channels_last: bool) -> Tensor:
    """The same view, with strides for its axes of length 1 that follow from its memory order."""
    order = (0, *range(2, view.ndim), 1) if is_channels_last(view, channels_last) else None
    return with_dense_unit_axes(view, order)


def _positions(order: str, axes: str) -> list[int]:
    """Where each letter of `order` is among `axes`, for those that are."""
    return [axes.index(axis) for axis in order if axis in axes]
