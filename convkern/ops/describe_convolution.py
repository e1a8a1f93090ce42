"""From the arguments of `conv2d` and `conv1d` to a `Convolution`."""

from dataclasses import replace

from convkern.ops.arguments import check_rank, check_same_dtype, check_shape, choice, integer
from convkern.ops.description import Description
from convkern.ops.layouts import LAYOUTS_1D, LAYOUTS_2D, as_nchw, image_axes, order_of, result_like
from convkern.ops.windows import Geometry, parse_windows
from convkern.problems.convolution import Convolution
from convkern.problems.epilogue import ACTIVATIONS, Epilogue
from convkern.problems.tensor import Tensor


def describe_conv2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    layout: object,
    activation: object,
) -> Description:
    axes = choice("layout", layout, LAYOUTS_2D)
    return _describe(x, w, bias, residual, out, stride, padding, dilation, groups, axes, activation)


def describe_conv1d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    layout: object,
    activation: object,
) -> Description:
    """A convolution of images, and with filters, that are one row high."""
    axes = choice("layout", layout, LAYOUTS_1D)
    return _describe(x, w, bias, residual, out, stride, padding, dilation, groups, axes, activation)


def _describe(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    layout: str,
    activation: object,
) -> Description:
    check_same_dtype(x, w, bias, residual, out)
    geometry, axes = parse_geometry(x, w, layout, stride, padding, dilation, groups)
    images, filters = as_nchw(x, axes), as_nchw(w, layout)
    order, shape = order_of(images, layout), geometry.output_shape(images, filters)
    result = result_like(out, replace(images, shape=shape), axes, order)
    problem = geometry.problem(Convolution, (images, filters, as_nchw(result, axes)), order)
    epilogue = describe_epilogue(bias, residual, activation, result, axes)
    return Description(replace(problem, epilogue=epilogue), result)


def parse_geometry(
    x: Tensor,
    w: Tensor,
    layout: str,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
) -> tuple[Geometry, str]:
    """Also the letters of the layout that `x` has axes for."""
    check_rank(w, len(layout))
    axes, dimensions = image_axes(x, layout), len(layout) - 2
    images, filters = as_nchw(x, axes).shape, as_nchw(w, layout).shape
    count = parse_groups(groups, images[1], filters[0], filters[1])
    windows = parse_windows(images[-dimensions:], filters[-dimensions:], stride, padding, dilation)
    return Geometry(*windows, count), axes


def describe_epilogue(
    bias: Tensor | None, residual: Tensor | None, activation: object, result: Tensor, axes: str
) -> Epilogue:
    shape = as_nchw(result, axes).shape
    if bias:
        check_shape(bias, (shape[1],))
    if residual:
        check_shape(residual, result.shape)
    return Epilogue(
        bias and as_nchw(bias, "C").broadcast_to(shape),
        residual and as_nchw(residual, axes).broadcast_to(shape),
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
