"""The functions that epilogues need and NumPy lacks, for its arrays and for traced values alike."""

from collections.abc import Callable
from math import exp, pi, sqrt
from typing import Any

import numpy as np

from convkern.ir.tracing import Value

_STEP = 0.5
"""The step of `erfc`'s quadrature, whose relative error is about exp(-(pi / step)**2): 7e-18."""

_SQUARED_NODES = [((i + 0.5) * _STEP) ** 2 for i in reversed(range(13))]
"""Nodes further out weigh too little to show in float64."""

_ERFC_UNDERFLOWS = 28.0


def erfc(x: Any) -> Any:
    if isinstance(x, Value):
        return x.trace.value("erfc", x.kind, x.step)
    tail = _tail(np.abs(x.astype(np.float64)))
    return np.where(x < 0, 2 - tail, tail).astype(x.dtype)


def erf(x: Any) -> Any:
    if isinstance(x, Value):
        return x.trace.value("erf", x.kind, x.step)
    z = x.astype(np.float64)
    near_zero = 2 / sqrt(pi) * z * (1 - z * z / 3 + z**4 / 10)  # There, 1 - erfc would cancel.
    return np.where(np.abs(z) < 4e-3, near_zero, 1 - erfc(z)).astype(x.dtype)


def relu(y: Any) -> Any:
    return np.maximum(y, 0)


def gelu(y: Any) -> Any:
    """It goes through erfc, since 1 + erf cancels to nothing in the negative tail."""
    return 0.5 * y * erfc(y * -sqrt(0.5))


def silu(y: Any) -> Any:
    return y / (1 + np.exp(-y))


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {"relu": relu, "gelu": gelu, "silu": silu}


def _tail(z: Any) -> Any:
    """erfc(z >= 0) as 2 z exp(-z²) / pi times the integral of exp(-t²) / (z² + t²) over t >= 0.

    The midpoint rule converges exponentially on this once it is corrected for the pole at t = iz
    (Matta and Reichel, Mathematics of Computation 25, 1971). No term is negative, so none cancels.
    """
    z = np.minimum(z, _ERFC_UNDERFLOWS)
    square = z * z
    integral = _STEP * sum(exp(-node) / (square + node) for node in _SQUARED_NODES)
    pole = np.where(z < pi / _STEP, 2 / (1 + np.exp(2 * pi / _STEP * z)), 0)
    return 2 / pi * z * integral * np.exp(-square) + pole
