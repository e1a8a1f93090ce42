"""The gradients of `conv2d`, and the transposed convolution."""

from collections.abc import Sequence

from convkern.kernels.algorithm import Algorithm
from convkern.ops import describe_gradients as describe
from convkern.ops.call import Call, Operation
from convkern.ops.convolution import Padding, Sizes
from convkern.ops.public import public
from convkern.runtime.libraries import Array

_GRAD_INPUT = Operation(describe.describe_grad_input, ("w", "dy", "out"), 2, "auto")
_GRAD_WEIGHT = Operation(describe.describe_grad_weight, ("x", "dy", "out"), 2, "auto")
_GRAD_BIAS = Operation(describe.describe_grad_bias, ("dy", "out"), 1, "auto")
_TRANSPOSE = Operation(describe.describe_conv_transpose2d, ("x", "w", "bias", "out"), 2, "auto")


@public
def conv2d_grad_input(
    x_shape: Sequence[int],
    w: Array,
    dy: Array,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """The gradient of `conv2d(x, w, ...)` with respect to `x`, given that of its result, `dy`.

    The other arguments are those of the `conv2d` call. The result has the memory order of `dy`.
    """
    settings = x_shape, stride, padding, dilation, groups, layout
    return Call(_GRAD_INPUT, (w, dy, out), settings, precision, algorithm)


@public
def conv2d_grad_weight(
    x: Array,
    w_shape: Sequence[int],
    dy: Array,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """The gradient of `conv2d(x, w, ...)` with respect to `w`. See `conv2d_grad_input`."""
    settings = w_shape, stride, padding, dilation, groups, layout
    return Call(_GRAD_WEIGHT, (x, dy, out), settings, precision, algorithm)


@public
def conv2d_grad_bias(dy: Array, *, layout: str = "NCHW", out: Array | None = None) -> Call:
    """The gradient of `conv2d` with respect to its bias: the sum of `dy` for each channel."""
    return Call(_GRAD_BIAS, (dy, out), (layout,), None, None)


@public
def conv_transpose2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    layout: str = "NCHW",
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """The transpose of `conv2d`, plus a bias: each pixel of `x` adds a filter to the result.

    Args:
        w: Filters: CKRS for "NCHW" and CRSK for "NHWC", with the outputs of one group as K.
        padding: What is cut off the result, in any form that `conv2d` takes. "same" makes the
            result `stride` times as large as `x`.
        output_padding: What is added at the bottom and the right: less than the stride or the
            dilation.

    The other arguments are as in `conv2d`.
    """
    settings = stride, padding, output_padding, groups, dilation, layout
    return Call(_TRANSPOSE, (x, w, bias, out), settings, precision, algorithm)
