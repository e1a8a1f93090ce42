"""Softmax, its logarithm, and their gradients."""

from convkern.ops.call import Call, Operation
from convkern.ops.public import public
from convkern.ops.softmax.describe import describe_softmax, describe_softmax_grad
from convkern.runtime.libraries import Array

_FORWARD = Operation(describe_softmax, ("x", "out"), required=1)
_GRADIENT = Operation(describe_softmax_grad, ("y", "dy", "out"), required=2)


@public
def softmax(x: Array, axis: int = -1, *, out: Array | None = None) -> Call:
    """`exp(x) / exp(x).sum(axis)`, with no overflow. The result has the memory order of `x`.

    Args:
        x: Entries of -inf give zeros. A line with nothing else, or with NaN or inf, gives NaN.
        out: Where to put the result. It may overlap `x`, and `out=x` takes no copy.
    """
    return Call(_FORWARD, (x, out), (axis, False))


@public
def log_softmax(x: Array, axis: int = -1, *, out: Array | None = None) -> Call:
    """`log(softmax(x, axis))`, which stays accurate where `softmax` would underflow."""
    return Call(_FORWARD, (x, out), (axis, True))


@public
def softmax_grad(y: Array, dy: Array, axis: int = -1, *, out: Array | None = None) -> Call:
    """`y * (dy - (y * dy).sum(axis))`: the gradient of `x`, given that of `y = softmax(x)`."""
    return Call(_GRADIENT, (y, dy, out), (axis, False))


@public
def log_softmax_grad(y: Array, dy: Array, axis: int = -1, *, out: Array | None = None) -> Call:
    """`dy - exp(y) * dy.sum(axis)`: the gradient of `x`, given that of `y = log_softmax(x)`."""
    return Call(_GRADIENT, (y, dy, out), (axis, True))
