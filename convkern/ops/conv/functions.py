"""The convolutions, their gradients and the transposed convolutions.

Each is defined once, with the rank as its first argument, and gets its public names at the end.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate, ParamSpec

from convkern.ir.algorithm import Algorithm
from convkern.ops.call import Call, Description, Operation
from convkern.ops.conv import describe
from convkern.ops.conv.ranks import RANKS, bind_rank
from convkern.ops.public import public
from convkern.runtime.libraries import Array

P = ParamSpec("P")
Sizes = int | Sequence[int]
Padding = Sizes | Sequence[Sequence[int]] | str


def _operations(
    describer: Callable[..., Description], arrays: tuple[str, ...], required: int
) -> dict[int, Operation]:
    return {
        rank: Operation(partial(describer, rank), arrays, required, "auto", takes_complex=True)
        for rank in RANKS
    }


_FPROP = _operations(describe.fprop, ("x", "w", "bias", "residual", "out"), 2)
_DGRAD = _operations(describe.dgrad, ("w", "dy", "out"), 2)
_WGRAD = _operations(describe.wgrad, ("x", "dy", "out"), 2)
_BIAS_GRAD = _operations(describe.bias_grad, ("dy", "out"), 1)
_TRANSPOSED = _operations(describe.transposed, ("x", "w", "bias", "out"), 2)


def _fprop(
    rank: int,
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
    epilogue: Callable[..., Any] | None = None,
    operands: Sequence[Any] = (),
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """`activation(cross_correlation(x, w) + bias + residual)` in {rank}-D.

    Args:
        x: Images, in the axis order of `layout`. The batch axis may be missing.
        w: Filters: KC{taps} for "{first}" and K{taps}C for "{last}". C is the channels of a group.
        bias: One value a filter.
        stride: An int, or one for each spatial axis.
        padding: An int, an int or `(before, after)` for each axis, "valid", "full" or "same".
        dilation: An int, or one for each spatial axis.
        groups: How many equal sets the channels and the filters fall into.
        layout: "{first}" or "{last}". It names the axes; the strides tell the order in memory.
        activation: "relu", "gelu", "silu" or None.
        residual: An array of the result's shape.
        epilogue: A function in NumPy's terms, which runs within the kernel. The call returns
            `epilogue(y, *operands)`, where `y` is the result before it is rounded.
        operands: Python numbers, and arrays that broadcast to the result.
        precision: For float32 and complex64: "auto" (the default), "ieee" or "tf32".
        algorithm: One from a plan, in place of the library's choice.
        out: Where to put the result. It may overlap the inputs. A tuple, if the result is one.
    """
    settings = stride, padding, dilation, groups, layout, activation
    arrays = x, w, bias, residual, out
    return Call(_FPROP[rank], arrays, settings, precision, algorithm, (), (), epilogue, operands)


def _dgrad(
    rank: int,
    x_shape: Sequence[int],
    w: Array,
    dy: Array,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    epilogue: Callable[..., Any] | None = None,
    operands: Sequence[Any] = (),
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """The gradient of `conv{rank}d(x, w, ...)` with respect to `x`, given that of its result.

    The other arguments are those of the forward call. The result has the memory order of `dy`.
    It is the adjoint of that call, so it conjugates a complex `w`.
    """
    settings = x_shape, stride, padding, dilation, groups, layout
    arrays = w, dy, out
    return Call(_DGRAD[rank], arrays, settings, precision, algorithm, (), (), epilogue, operands)


def _wgrad(
    rank: int,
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
    """The gradient of `conv{rank}d(x, w, ...)` with respect to `w`, given that of its result.

    The other arguments are those of the forward call. The result has the memory order of `dy`.
    It is the adjoint of that call, so it conjugates a complex `x`.
    """
    settings = w_shape, stride, padding, dilation, groups, layout
    return Call(_WGRAD[rank], (x, dy, out), settings, precision, algorithm)


def _bias_grad(rank: int, dy: Array, *, layout: str = "NCHW", out: Array | None = None) -> Call:
    """The gradient of `conv{rank}d` with respect to its bias: each channel's sum of `dy`."""
    return Call(_BIAS_GRAD[rank], (dy, out), (layout,))


def _transposed(
    rank: int,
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
    epilogue: Callable[..., Any] | None = None,
    operands: Sequence[Any] = (),
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """The transpose of `conv{rank}d`, plus a bias: each pixel of `x` adds a filter to the result.

    Args:
        w: Filters: CK{taps} for "{first}" and C{taps}K for "{last}". K is the outputs of a group.
        padding: What is cut off the result, in any form that `conv{rank}d` takes. "same" makes
            the result `stride` times as large as `x`.
        output_padding: What is added at the end of each axis: less than its stride or dilation.

    The other arguments are as in `conv{rank}d`.
    """
    settings = stride, padding, output_padding, groups, dilation, layout
    operation, arrays = _TRANSPOSED[rank], (x, w, bias, out)
    return Call(operation, arrays, settings, precision, algorithm, (), (), epilogue, operands)


def _published(name: str, generic: Callable[Concatenate[int, P], Call]) -> list[Callable[P, Array]]:
    return [public(bind_rank(name, generic, rank)) for rank in RANKS]


conv1d, conv2d, conv3d = _published("conv{}d", _fprop)
conv1d_grad_input, conv2d_grad_input, conv3d_grad_input = _published("conv{}d_grad_input", _dgrad)
conv1d_grad_weight, conv2d_grad_weight, conv3d_grad_weight = _published(
    "conv{}d_grad_weight", _wgrad
)
conv1d_grad_bias, conv2d_grad_bias, conv3d_grad_bias = _published("conv{}d_grad_bias", _bias_grad)
conv_transpose1d, conv_transpose2d, conv_transpose3d = _published("conv_transpose{}d", _transposed)
