"""Whether a convolution came out right."""

import math
from collections.abc import Callable

import numpy as np

from convkern.layers import LayerCall
from convkern.runtime.libraries import Array

TOLERANCE = 1e-5


def relative_error(
    result: Array, call: LayerCall, reference: Callable[[LayerCall], Array]
) -> float:
    """The L2 error of the first and last images against float64; infinite for a NaN in any."""
    if not np.isfinite(result).all():
        return math.inf
    x, w = call.arrays
    ends = sorted({0, len(x) - 1})
    expected = reference(call.on(x[ends].astype(np.float64), w.astype(np.float64)))
    return float(np.linalg.norm(result[ends] - expected) / (np.linalg.norm(expected) or 1))


def plain_sum(call: LayerCall) -> Array:
    """A unit-stride NCHW convolution, tap by tap. It shares no code with the library's own."""
    x, w = call.arrays
    pad = call.keywords["padding"]
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    p, q = x.shape[2] - w.shape[2] + 1, x.shape[3] - w.shape[3] + 1
    return sum(
        np.einsum("nchw,kc->nkhw", x[:, :, r : r + p, s : s + q], w[:, :, r, s], optimize=True)
        for r, s in np.ndindex(w.shape[2:])
    )
