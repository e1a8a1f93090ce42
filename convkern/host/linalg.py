"""The factorisations, by LAPACK. A matrix that is not finite could make it fail the whole batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from convkern.host.views import Array
from convkern.problems.linalg import Eigh, Qr

HEADROOM = 1 << 16


@np.errstate(all="ignore")
def eigh(problem: Eigh, a: Array, *results: Array) -> None:
    triangle = np.tril(a.swapaxes(-1, -2) if problem.upper else a)
    _factorise(np.linalg.eigh if problem.with_vectors else np.linalg.eigvalsh, triangle, results)


@np.errstate(all="ignore")
def qr(problem: Qr, a: Array, *results: Array) -> None:
    """LAPACK works in float64, and its reflections overflow before R does: huge matrices shrink."""
    largest = np.abs(a).max(axis=(-2, -1), keepdims=True, initial=0)
    scales = np.where(largest > np.finfo(np.float64).max / HEADROOM, HEADROOM, 1).astype(a.dtype)
    _factorise(partial(np.linalg.qr, mode=problem.mode), a / scales, results)
    results[-1][...] *= scales


def _factorise(function: Callable[[Array], Any], a: Array, results: Sequence[Array]) -> None:
    spoilt = ~np.isfinite(a).all(axis=(-2, -1))
    factors = function(np.where(np.expand_dims(spoilt, (-2, -1)), 0, a) if spoilt.any() else a)
    for result, factor in zip(results, factors if len(results) > 1 else [factors], strict=True):
        result[...] = factor
        result[spoilt] = np.nan
