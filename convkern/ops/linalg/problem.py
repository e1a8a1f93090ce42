"""The definitions of `eigh` and `qr`. On the CPU they are LAPACK's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from convkern.cpu.tiling import Array
from convkern.ir.algorithm import KernelFamily
from convkern.ir.linalg import EighProblem, QrProblem
from convkern.kernels.check.linalg import factor_checks
from convkern.kernels.linalg import eigh, qr
from convkern.ops.matmul.functions import matmul
from convkern.runtime.libraries import DeviceLibrary, library_of

HEADROOM = 1 << 16


class Eigh(EighProblem):
    kind = "eigh"
    checks = factor_checks

    def families(self) -> Sequence[KernelFamily]:
        return (eigh.FAMILY,)

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        a, *results = arrays
        function = np.linalg.eigh if self.with_vectors else np.linalg.eigvalsh
        _factorise(function, np.tril(a.mT if self.upper else a), results)

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        import torch

        function = torch.linalg.eigh if self.with_vectors else torch.linalg.eigvalsh
        return partial(function, *operands, "U" if self.upper else "L")

    @property
    def is_unique(self) -> bool:
        return not self.with_vectors

    def residual(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[Any, Any]:
        (a,), (values, vectors) = inputs, results
        module = cast(DeviceLibrary, library_of(type(a))).module
        triangle = module.triu if self.upper else module.tril
        product = matmul(vectors * values[..., None, :], vectors.swapaxes(-1, -2))
        return triangle(product), triangle(a)


class Qr(QrProblem):
    kind = "qr"
    is_unique = False
    checks = factor_checks

    def families(self) -> Sequence[KernelFamily]:
        return (qr.FAMILY,)

    def compute_on_cpu(self, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        """LAPACK works in float64, and its reflections overflow before R: huge matrices shrink."""
        a, *results = arrays
        largest = np.abs(a).max(axis=(-2, -1), keepdims=True, initial=0)
        is_huge = largest > np.finfo(np.float64).max / HEADROOM
        scales = np.where(is_huge, HEADROOM, 1).astype(a.dtype)
        _factorise(partial(np.linalg.qr, mode=self.mode), a / scales, results)
        results[-1][...] *= scales

    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        import torch

        return partial(torch.linalg.qr, *operands, self.mode)

    def residual(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[Any, Any]:
        if self.mode != "r":
            return matmul(*results), inputs[0]
        got, expected = (matmul(x.swapaxes(-1, -2), x) for x in (*results, *inputs))
        return got, expected


def _factorise(function: Callable[[Array], Any], a: Array, results: Sequence[Array]) -> None:
    """A matrix that is not finite could make LAPACK fail the whole batch."""
    spoilt = ~np.isfinite(a).all(axis=(-2, -1))
    factors = function(np.where(np.expand_dims(spoilt, (-2, -1)), 0, a) if spoilt.any() else a)
    for result, factor in zip(results, factors if len(results) > 1 else [factors], strict=True):
        result[...] = factor
        result[spoilt] = np.nan
