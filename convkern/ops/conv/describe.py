"""From the arguments of a convolution of some rank, or of a gradient of it, to its problem."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from convkern.ir.epilogue import Epilogue
from convkern.ir.special import ACTIVATIONS
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import (
    check_is_real,
    check_same_dtype,
    check_shape,
    choice,
    integer,
    integers,
    shape_of,
)
from convkern.ops.call import Description
from convkern.ops.conv.dgrad import Dgrad
from convkern.ops.conv.layouts import Layout, canonical
from convkern.ops.conv.problem import BiasGrad, ConvProblem, Fprop, Wgrad
from convkern.ops.conv.ranks import check_ranks
from convkern.ops.conv.windows import Window, parse_windows, transposed_windows

P = TypeVar("P", bound=ConvProblem)


class Geometry(NamedTuple):
    layout: Layout
    axes: str
    """The letters of the layout that the images have axes for."""
    windows: Sequence[Window]
    groups: int

    @staticmethod
    def parse(rank: int, x: Tensor, w: Tensor, *settings: object) -> "Geometry":
        """Checks `x` and `w` against the stride, padding, dilation, groups and layout."""
        *sliding, groups, letters = settings
        layout = Layout.parse(letters, rank)
        images, filters = layout.view(x).shape, layout.view(w).shape
        count = parse_groups(groups, images[1], filters[0], filters[1])
        windows = parse_windows(images[-rank:], filters[-rank:], *sliding)
        return Geometry(layout, layout.axes_of(x), windows, count)

    def output_shape(self, x: Tensor, w: Tensor) -> list[int]:
        images, filters = (self.layout.view(tensor).shape[0] for tensor in (x, w))
        return [images, filters, *(window.outputs for window in self.windows)]

    def problem(self, kind: type[P], last: bool, *tensors: Tensor) -> P:
        """The problem of `x`, `w` and `y`. Where strides do not tell, `last` is channels-last."""
        x, w, y = (canonical(self.layout.view(tensor), last) for tensor in tensors)
        sliding = ((each.stride, each.padding[0], each.dilation) for each in self.windows)
        stride, padding, dilation = zip(*sliding, strict=True)
        return kind(x, w, y, stride, padding, dilation, self.groups)

    def description(self, problem: ConvProblem, result: Tensor, last: bool) -> Description:
        """That of a call whose result is images, and so can have an epilogue."""

        def view(tensor: Tensor) -> Tensor:
            return canonical(self.layout.view(tensor), last)

        return Description(problem, result, view=view, channel_axis=self.axes.index("C"))


def fprop(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    *settings: object,
) -> Description:
    """The forward call, whose settings are those of `Geometry.parse` and then the activation."""
    check_same_dtype(x, w, bias, residual, out)
    check_ranks("conv{}d", rank, w, x)
    layout, axes, *_ = geometry = Geometry.parse(rank, x, w, *settings[:-1])
    last = layout.is_channels_last(layout.view(x))
    result = layout.result(out, x.dtype, geometry.output_shape(x, w), axes, last)
    epilogue = _epilogue(layout, result, bias, residual, settings[-1])
    problem = geometry.problem(Fprop, last, x, w, result)
    return geometry.description(replace(problem, epilogue=epilogue), result, last)


def dgrad(
    rank: int, w: Tensor, dy: Tensor, out: Tensor | None, x_shape: object, *settings: object
) -> Description:
    check_same_dtype(w, dy, out)
    x = Tensor.dense("x_shape", dy.dtype, shape_of("x_shape", x_shape))
    check_ranks("conv{}d_grad_input", rank, w, x, dy)
    layout, axes, *_ = geometry = _fprop_geometry(rank, x, w, dy, *settings)
    last = layout.is_channels_last(layout.view(dy), layout.view(w))
    result = layout.result(out, x.dtype, layout.view(x).shape, axes, last)
    problem = replace(geometry.problem(Dgrad, last, result, w, dy), conjugates=w.dtype.is_complex)
    return geometry.description(problem, result, last)


def wgrad(
    rank: int, x: Tensor, dy: Tensor, out: Tensor | None, w_shape: object, *settings: object
) -> Description:
    check_same_dtype(x, dy, out)
    w = Tensor.dense("w_shape", dy.dtype, shape_of("w_shape", w_shape))
    check_ranks("conv{}d_grad_weight", rank, w, x, dy)
    layout, *_ = geometry = _fprop_geometry(rank, x, w, dy, *settings)
    last = layout.is_channels_last(layout.view(dy), layout.view(x))
    result = layout.result(out, w.dtype, layout.view(w).shape, layout.letters, last)
    return Description(geometry.problem(Wgrad, last, x, result, dy), result)


def bias_grad(rank: int, dy: Tensor, out: Tensor | None, letters: object) -> Description:
    check_same_dtype(dy, out)
    check_ranks("conv{}d_grad_bias", rank, None, dy)
    layout = Layout.parse(letters, rank)
    result = layout.result(out, dy.dtype, layout.view(dy).shape, "C", False)
    return Description(BiasGrad(layout.view(dy), result), result)


def transposed(
    rank: int, x: Tensor, w: Tensor, bias: Tensor | None, out: Tensor | None, *settings: object
) -> Description:
    """The dgrad of the convolution that leads from the result to the shape of `x`."""
    stride, padding, output_padding, groups, dilation, letters = settings
    check_same_dtype(x, w, bias, out)
    check_ranks("conv_transpose{}d", rank, w, x)
    layout = Layout.parse(letters, rank)
    (n, channels, *sizes), filters = layout.view(x).shape, layout.view(w).shape
    count = integer("groups", groups, minimum=1)
    if filters[0] != channels:
        raise ValueError(f"w, of shape {w.shape}, must start with the {channels} channels of x")
    if channels % count:
        raise ValueError(f"groups={count} does not divide the {channels} channels of x")
    extra = integers("output_padding", output_padding, rank, minimum=0)
    windows = transposed_windows(sizes[-rank:], filters[-rank:], stride, padding, dilation, extra)

    geometry = Geometry(layout, layout.axes_of(x), windows, count)
    shape = n, filters[1] * count, *(window.size for window in windows)
    last = layout.is_channels_last(layout.view(x))
    result = layout.result(out, x.dtype, shape, geometry.axes, last)
    problem = geometry.problem(Dgrad, last, result, w, x)
    problem = replace(problem, epilogue=_epilogue(layout, result, bias))
    return geometry.description(problem, result, last)


def _fprop_geometry(rank: int, x: Tensor, w: Tensor, dy: Tensor, *rest: object) -> Geometry:
    geometry = Geometry.parse(rank, x, w, *rest)
    check_shape(dy, geometry.layout.callers_shape(geometry.output_shape(x, w), geometry.axes))
    return geometry


def _epilogue(
    layout: Layout,
    result: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    activation: object = None,
) -> Epilogue:
    shape = layout.view(result).shape
    if activation is not None:
        check_is_real("activation", result.dtype)
    if bias:
        check_shape(bias, (shape[1],))
    if residual:
        check_shape(residual, result.shape)
    return Epilogue(
        bias and layout.view(bias, "C").broadcast_to(shape),
        residual and layout.view(residual).broadcast_to(shape),
        None if activation is None else choice("activation", activation, ACTIVATIONS),
    )


def parse_groups(groups: object, channels: int, filters: int, channels_per_filter: int) -> int:
    count = integer("groups", groups, minimum=1)
    if channels % count:
        raise ValueError(f"groups={count} does not divide the {channels} channels of x")
    if filters % count:
        raise ValueError(f"groups={count} does not divide the {filters} filters of w")
    if channels_per_filter * count != channels:
        raise ValueError(
            f"w has {channels_per_filter} channels, but the {channels} channels of x "
            f"with groups={count} call for {channels // count}"
        )
    return count
