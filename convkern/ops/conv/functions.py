"""The convolutions, their gradients and the transposed convolution."""

from collections.abc import Sequence
from functools import partial

from convkern.ir.algorithm import Algorithm
from convkern.ops.call import Call, Operation
from convkern.ops.conv import describe
from convkern.ops.public import public
from convkern.runtime.libraries import Array

Sizes = int | Sequence[int]
Padding = Sizes | Sequence[Sequence[int]] | str

_ARRAYS = ("x", "w", "bias", "residual", "out")
_CONV1D, _CONV2D = (Operation(partial(describe.fprop, rank), _ARRAYS, 2, "auto") for rank in (1, 2))
_DGRAD = Operation(partial(describe.dgrad, 2), ("w", "dy", "out"), 2, "auto")
_WGRAD = Operation(partial(describe.wgrad, 2), ("x", "dy", "out"), 2, "auto")
_BIAS_GRAD = Operation(partial(describe.bias_grad, 2), ("dy", "out"), 1, "auto")
_TRANSPOSE = Operation(partial(describe.transposed, 2), ("x", "w", "bias", "out"), 2, "auto")


@public
def conv2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    activation: str | None = None,
    residual: Array | None = None,
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """`activation(cross_correlation(x, w) + bias + residual)` over two spatial axes.

    Args:
        x: Images, in the axis order of `layout`. The batch axis may be missing.
        w: Filters: KCRS for "NCHW" and KRSC for "NHWC", with the channels of one group as C.
        bias: One value a filter.
        stride: An int or a pair.
        padding: An int, a pair, `((top, bottom), (left, right))`, "valid", "full" or "same".
        dilation: An int or a pair.
        groups: How many equal sets the channels and the filters fall into.
        layout: "NCHW" or "NHWC". It names the axes; the strides tell the order in memory.
        activation: "relu", "gelu", "silu" or None.
        residual: An array of the result's shape.
        precision: For float32: "auto" (the default), "ieee" or "tf32".
        algorithm: One from a plan, in place of the library's choice.
        out: Where to put the result. It may overlap the inputs.
    """
    settings = stride, padding, dilation, groups, layout, activation
    return Call(_CONV2D, (x, w, bias, residual, out), settings, precision, algorithm)


@public
def conv1d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCW",
    activation: str | None = None,
    residual: Array | None = None,
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """`conv2d` over one spatial axis: `layout` is "NCW" with filters KCS, or "NWC" with KSC."""
    settings = stride, padding, dilation, groups, layout, activation
    return Call(_CONV1D, (x, w, bias, residual, out), settings, precision, algorithm)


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
    return Call(_DGRAD, (w, dy, out), settings, precision, algorithm)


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
    return Call(_WGRAD, (x, dy, out), settings, precision, algorithm)


@public
def conv2d_grad_bias(dy: Array, *, layout: str = "NCHW", out: Array | None = None) -> Call:
    """The gradient of `conv2d` with respect to its bias: the sum of `dy` for each channel."""
    return Call(_BIAS_GRAD, (dy, out), (layout,))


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
