"""From the arguments of the gradients, and of `conv_transpose2d`, to their problems."""

from dataclasses import replace

from convkern.ops.arguments import (
    check_rank,
    check_same_dtype,
    check_shape,
    choice,
    integer,
    integers,
    shape_of,
)
from convkern.ops.describe_convolution import describe_epilogue, parse_geometry
from convkern.ops.description import Description
from convkern.ops.layouts import (
    LAYOUTS_2D,
    as_nchw,
    image_axes,
    memory_order,
    order_of,
    result_like,
)
from convkern.ops.windows import Geometry, transposed_windows
from convkern.problems.gradients import BiasGradient, InputGradient, WeightGradient
from convkern.problems.tensor import Tensor


def describe_grad_input(
    w: Tensor, dy: Tensor, out: Tensor | None, x_shape: object, *settings: object
) -> Description:
    check_same_dtype(w, dy, out)
    x = Tensor.dense("x_shape", dy.dtype, shape_of("x_shape", x_shape))
    geometry, layout, axes = _checked(x, w, dy, *settings)
    order = memory_order(as_nchw(dy, axes), order_of(as_nchw(w, layout), layout))
    result = result_like(out, as_nchw(x, axes), axes, order)
    tensors = as_nchw(result, axes), as_nchw(w, layout), as_nchw(dy, axes)
    return Description(geometry.problem(InputGradient, tensors, order), result)


def describe_grad_weight(
    x: Tensor, dy: Tensor, out: Tensor | None, w_shape: object, *settings: object
) -> Description:
    check_same_dtype(x, dy, out)
    w = Tensor.dense("w_shape", dy.dtype, shape_of("w_shape", w_shape))
    geometry, layout, axes = _checked(x, w, dy, *settings)
    order = memory_order(as_nchw(dy, axes), order_of(as_nchw(x, axes), layout))
    result = result_like(out, as_nchw(w, layout), layout, order)
    tensors = as_nchw(x, axes), as_nchw(result, layout), as_nchw(dy, axes)
    return Description(geometry.problem(WeightGradient, tensors, order), result)


def describe_grad_bias(dy: Tensor, out: Tensor | None, layout: object) -> Description:
    check_same_dtype(dy, out)
    y = as_nchw(dy, image_axes(dy, choice("layout", layout, LAYOUTS_2D)))
    result = result_like(out, y, "C", "C")
    return Description(BiasGradient(y, result), result)


def describe_conv_transpose2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    out: Tensor | None,
    stride: object,
    padding: object,
    output_padding: object,
    groups: object,
    dilation: object,
    layout: object,
) -> Description:
    """The input gradient of the convolution that leads from the result to the shape of `x`."""
    check_same_dtype(x, w, bias, out)
    check_rank(w, 4)
    layout = choice("layout", layout, LAYOUTS_2D)
    axes = image_axes(x, layout)
    images, filters = as_nchw(x, axes), as_nchw(w, layout)
    count, (n, channels, *sizes) = integer("groups", groups, minimum=1), images.shape
    if filters.shape[0] != channels:
        raise ValueError(f"w, of shape {w.shape}, must start with the {channels} channels of x")
    if channels % count:
        raise ValueError(f"groups={count} does not divide the {channels} channels of x")
    extra = integers("output_padding", output_padding, 2, minimum=0)
    rows, columns = transposed_windows(sizes, filters.shape[2:], stride, padding, dilation, extra)

    order, shape = order_of(images, layout), (n, filters.shape[1] * count, rows.size, columns.size)
    result = result_like(out, replace(images, shape=shape), axes, order)
    tensors = as_nchw(result, axes), filters, images
    problem = Geometry(rows, columns, count).problem(InputGradient, tensors, order)
    epilogue = describe_epilogue(bias, None, None, result, axes)
    return Description(replace(problem, epilogue=epilogue), result)


def _checked(x: Tensor, w: Tensor, dy: Tensor, *settings: object) -> tuple[Geometry, str, str]:
    """The geometry of the forward call, its layout, and the axes that its images have."""
    layout = choice("layout", settings[-1], LAYOUTS_2D)
    geometry, axes = parse_geometry(x, w, layout, *settings[:-1])
    shape = geometry.output_shape(as_nchw(x, axes), as_nchw(w, layout))
    check_shape(dy, [shape["NCHW".index(axis)] for axis in axes])
    return geometry, layout, axes
