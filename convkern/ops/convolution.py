"""The convolutions."""

from collections.abc import Sequence

from convkern.kernels.algorithm import Algorithm
from convkern.ops.call import Call, Operation
from convkern.ops.describe_convolution import describe_conv1d, describe_conv2d
from convkern.ops.public import public
from convkern.runtime.libraries import Array

Sizes = int | Sequence[int]
Padding = Sizes | Sequence[Sequence[int]] | str

_ARRAYS = ("x", "w", "bias", "residual", "out")
_CONV2D = Operation(describe_conv2d, _ARRAYS, required=2, precision="auto")
_CONV1D = Operation(describe_conv1d, _ARRAYS, required=2, precision="auto")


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
