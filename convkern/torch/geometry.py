"""The library's calls for a convolution or a transposed one, on batched, channels-first axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import convkern as ck
from convkern.ops.arguments import integer, integers
from convkern.ops.call import Call
from convkern.ops.conv.describe import parse_groups
from convkern.ops.conv.windows import Pair, Window, parse_windows, transposed_windows
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array, Shape


class Geometry(NamedTuple):
    """Its calls take tensors or their descriptions, among them the one to write."""

    stride: tuple[int, ...]
    padding: tuple[Pair, ...]
    dilation: tuple[int, ...]
    groups: int
    transposed: bool = False

    @staticmethod
    def of_windows(windows: Sequence[Window], groups: int, transposed: bool) -> "Geometry":
        stride, dilation = [each.stride for each in windows], [each.dilation for each in windows]
        padding = [each.padding for each in windows]
        return Geometry((*stride,), (*padding,), (*dilation,), groups, transposed)

    @staticmethod
    def of_operator(settings: Sequence[Any], transposed: bool = False) -> "Geometry":
        """The opposite of `for_operator`. It passes over any options that follow."""
        stride, padding, dilation, groups, *_ = settings
        pairs = zip(padding[::2], padding[1::2], strict=True)
        return Geometry((*stride,), (*pairs,), (*dilation,), groups, transposed)

    def for_operator(self) -> tuple[Any, ...]:
        """The padding is that before and that after each axis in turn."""
        padding = [side for pair in self.padding for side in pair]
        return [*self.stride], padding, [*self.dilation], self.groups

    def windows(self, images: Shape, w: Shape) -> list[Window]:
        """Those over `x`, or over the result if it is transposed."""
        return [*map(Window, images[2:], w[2:], self.stride, self.dilation, self.padding)]

    def has_gradients(self, x: Shape, w: Shape, y: Shape) -> bool:
        """With an output padding of a stride or more, no convolution leads back from `y` to `x`."""
        return not self.transposed or [each.outputs for each in self.windows(y, w)] == [*x[2:]]

    def forward(self, x: Array, w: Array, bias: Array, y: Array, **epilogue: Any) -> Call:
        if not self.transposed:
            return self._call("conv{}d", x, w, bias, *self[:4], **epilogue, out=y)
        axes = zip(x.shape[2:], self.windows(y.shape, w.shape), strict=True)
        extra = [each.padded_size - each.span - (size - 1) * each.stride for size, each in axes]
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return self._call("conv_transpose{}d", x, w, bias, *settings, out=y)

    def grad_input(self, w: Array, dy: Array, dx: Array) -> Call:
        if self.transposed:
            return self._call("conv{}d", dy, w, None, *self[:4], out=dx)
        return self._call("conv{}d_grad_input", (*dx.shape,), w, dy, *self[:4], out=dx)

    def grad_weight(self, x: Array, dy: Array, dw: Array) -> Call:
        x, dy = (dy, x) if self.transposed else (x, dy)
        return self._call("conv{}d_grad_weight", x, (*dw.shape,), dy, *self[:4], out=dw)

    def grad_bias(self, dy: Array, dbias: Array) -> Call:
        return self._call("conv{}d_grad_bias", dy, out=dbias)

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Call:
        return call_of(getattr(ck, name.format(len(self.stride))), *arguments, **keywords)


def parse(x: Shape, w: Shape, settings: Sequence[Any]) -> tuple[Geometry, Shape]:
    """The geometry, and the result's shape. The settings are a caller's stride, padding, dilation
    and groups, and then the output padding of a transposed convolution."""
    stride, padding, dilation, groups, *output_padding = settings
    rank, sliding = len(w) - 2, (x[2:], w[2:], stride, padding, dilation)
    if not output_padding:
        groups = parse_groups(groups, x[1], w[0], w[1])
        windows = parse_windows(*sliding)[-rank:]
        y = x[0], w[0], *[each.outputs for each in windows]
        return Geometry.of_windows(windows, groups, False), y
    groups = integer("groups", groups, minimum=1)
    if x[1] != w[0] or x[1] % groups:
        raise ValueError(
            f"w, with {w[0]} channels in groups={groups}, does not fit the {x[1]} of x"
        )
    extra = integers("output_padding", output_padding[0], rank, minimum=0)
    windows = transposed_windows(*sliding, extra)[-rank:]
    y = x[0], w[1] * groups, *[each.size for each in windows]
    return Geometry.of_windows(windows, groups, True), y


def parse_pytorchs(x: Shape, w: Shape, settings: Sequence[Any]) -> tuple[Geometry, Shape]:
    """As `parse`, for what follows the bias in `aten::convolution`. One entry serves all axes."""
    stride, padding, dilation, transposed, output_padding, groups, *_ = settings
    each_axis = stride, padding, dilation, output_padding
    *sliding, extra = (each[0] if len(each) == 1 else each for each in each_axis)
    return parse(x, w, (*sliding, groups, *[extra] * transposed))
