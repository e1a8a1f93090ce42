"""The matrix products."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, cast

from convkern.ir.algorithm import Algorithm
from convkern.ops.call import Call, Operation
from convkern.ops.matmul.describe import describe_matmul, describe_sgemm
from convkern.ops.public import public
from convkern.runtime.libraries import Array

_SGEMM = Operation(describe_sgemm, ("a", "b", "c", "out"), required=2, precision="ieee")
_MATMUL = Operation(describe_matmul, ("a", "b", "out"), 2, precision="ieee", takes_complex=True)
_FLOAT32_MAX = 3.4028234663852886e38


@public
def sgemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """`alpha * a @ b + beta * c` for float32 matrices.

    Args:
        a: The left matrix, or its transpose under `trans_a`.
        b: The right matrix, or its transpose under `trans_b`.
        c: It is changed only by `out=c`, and is not read if `beta` is 0.
        beta: 1 by default if `c` is given.
        precision: "ieee" (the default), "auto" or "tf32".
        algorithm: One from a plan, in place of the library's choice.
        out: Where to put the result. It may overlap the inputs.
    """
    alpha = _scalar("alpha", alpha)
    beta = float(c is not None) if beta is None else _scalar("beta", beta)
    if c is None and beta != 0:
        raise ValueError(f"beta is {beta}, but there is no c for it to scale")
    scaled = alpha != 1 or beta not in (0, 1)
    scalars = (alpha, beta) if scaled else ()
    settings = trans_a, trans_b, scaled, beta != 0
    return Call(_SGEMM, (a, b, c, out), settings, precision, algorithm, scalars)


@public
def matmul(
    a: Array,
    b: Array,
    *,
    epilogue: Callable[..., Any] | None = None,
    operands: Sequence[Any] = (),
    precision: str | None = None,
    algorithm: Algorithm | None = None,
    out: Array | None = None,
) -> Call:
    """`a @ b`, with the batching and broadcasting of `numpy.matmul`.

    `epilogue` and `operands` are as in `conv2d`, with the last axis as the channel. The other
    arguments are as in `sgemm`.
    """
    return Call(_MATMUL, (a, b, out), (), precision, algorithm, (), (), epilogue, operands)


def _scalar(name: str, value: object) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a real number on the host, got {value!r}")
    if _FLOAT32_MAX < abs(cast(float, value)) < math.inf:
        raise ValueError(f"{name} must fit in a float32, got {value!r}")
    return float(value)
