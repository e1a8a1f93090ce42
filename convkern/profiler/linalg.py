"""The factorisations' peers and errors. Factors are not unique, so an error is a residual."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from convkern.ops.linalg import eigvalsh
from convkern.ops.product import matmul
from convkern.problems.linalg import Eigh, Qr
from convkern.profiler.arrays import relative_error
from convkern.runtime.libraries import Array, DeviceLibrary, library_of


def eigh_peer(problem: Eigh, a: Array) -> Callable[[], Array]:
    import torch

    function = torch.linalg.eigh if problem.with_vectors else torch.linalg.eigvalsh
    return partial(function, a, "U" if problem.upper else "L")


def qr_peer(problem: Qr, a: Array) -> Callable[[], Array]:
    import torch

    return partial(torch.linalg.qr, a, problem.mode)


def eigh_error(problem: Eigh, inputs: Sequence[Array], results: Sequence[Array]) -> float:
    lower = inputs[0].swapaxes(-1, -2) if problem.upper else inputs[0]
    if not problem.with_vectors:
        return relative_error(results[0], eigvalsh(lower))
    values, vectors = results
    product = matmul(vectors * values[..., None, :], vectors.swapaxes(-1, -2))
    return relative_error(_module(lower).tril(product), _module(lower).tril(lower))


def qr_error(problem: Qr, inputs: Sequence[Array], results: Sequence[Array]) -> float:
    if problem.mode == "r":
        return relative_error(*(matmul(x.swapaxes(-1, -2), x) for x in (*results, *inputs)))
    return relative_error(matmul(*results), inputs[0])


def _module(array: Array) -> Any:
    return cast(DeviceLibrary, library_of(type(array))).module
