"""The activation functions."""

from collections.abc import Callable
from math import exp, pi, sqrt

import numpy as np

from convkern.cpu.tiling import Array

_CHUNK = 2**14
"""The elements taken at once: few enough that the temporaries stay in the processor's cache."""

_STEP = 0.5
"""The step of `_erfc`'s quadrature, whose relative error is about exp(-(pi / step)**2): 7e-18."""

_SQUARED_NODES = [((i + 0.5) * _STEP) ** 2 for i in reversed(range(13))]
"""Nodes further out weigh too little to show in float64."""

_ERFC_UNDERFLOWS = 28.0


def activate(name: str, values: Array) -> None:
    """Applies an activation in place, working in float64. `values` must be C-contiguous."""
    flat = values.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        chunk[:] = _FUNCTIONS[name](chunk.astype(np.float64))


def _relu(x: Array) -> Array:
    return np.where(x < 0, 0, x)


def _gelu(x: Array) -> Array:
    """Goes through erfc, since 1 + erf cancels to nothing in the negative tail."""
    tail = _erfc(np.abs(x) / sqrt(2)) / 2
    return np.where(x < 0, x * tail, x * (1 - tail))


def _silu(x: Array) -> Array:
    """Takes the exponential of nothing positive, so that it cannot overflow."""
    decay = np.exp(-np.abs(x))
    scaled: Array = x / (1 + decay)
    return np.where(x < 0, scaled * decay, scaled)


def _erfc(z: Array) -> Array:
    """erfc(z >= 0) as 2 z exp(-z²) / pi times the integral of exp(-t²) / (z² + t²) over t >= 0.

    The midpoint rule converges exponentially on this once it is corrected for the pole at t = iz
    (Matta and Reichel, Mathematics of Computation 25, 1971). No term is negative, so none cancels.
    """
    z = np.minimum(z, _ERFC_UNDERFLOWS)
    square = z * z
    integral = _STEP * sum(exp(-node) / (square + node) for node in _SQUARED_NODES)
    pole = np.where(z < pi / _STEP, 2 / (1 + np.exp(2 * pi / _STEP * z)), 0)
    erfc: Array = 2 / pi * z * integral * np.exp(-square) + pole
    return erfc


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {"relu": _relu, "gelu": _gelu, "silu": _silu}
