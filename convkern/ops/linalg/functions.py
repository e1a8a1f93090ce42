"""The factorisations of batches of small matrices, as in `numpy.linalg`."""

from functools import partial
from typing import NamedTuple

from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import choice, with_dense_unit_axes
from convkern.ops.call import Call, Description, Operation
from convkern.ops.linalg.problem import Eigh, Qr
from convkern.ops.public import public
from convkern.runtime.libraries import Array

MODES = ("reduced", "complete", "r")


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


def describe_eigh(a: Tensor, uplo: object, with_vectors: bool) -> Description:
    check_matrices(a.dtype, a.shape, square=True)
    problem = Eigh(with_dense_unit_axes(a), parse_uplo(uplo) == "U", with_vectors)
    return _description(problem, EighResult)


def describe_qr(a: Tensor, mode: object) -> Description:
    check_matrices(a.dtype, a.shape)
    return _description(Qr(with_dense_unit_axes(a), choice("mode", mode, MODES)), QRResult)


_EIGH = Operation(describe_eigh, ("a",), required=1)
_QR = Operation(describe_qr, ("a",), required=1)


@public
def eigh(a: Array, UPLO: str = "L") -> Call:
    """The eigenvalues of symmetric matrices in ascending order, and their eigenvectors as columns.

    Args:
        a: float32 or float64, with the matrices in its last two axes. On a GPU they may be up to
            64x64. One that holds a NaN or an infinity gives NaN throughout.
        UPLO: The triangle to read, "L" or "U". The other may hold anything.

    Returns:
        A named tuple of `eigenvalues` and `eigenvectors`.
    """
    return Call(_EIGH, (a,), (UPLO, True))


@public
def eigvalsh(a: Array, UPLO: str = "L") -> Call:
    """The eigenvalues alone. See `eigh`."""
    return Call(_EIGH, (a,), (UPLO, False))


@public
def qr(a: Array, mode: str = "reduced") -> Call:
    """Orthonormal columns Q and an upper triangular R with `Q @ R` equal to `a`, signs as LAPACK's.

    Args:
        a: float32 or float64, with m by n matrices in its last two axes. On a GPU they may be up to
            512x64. One that holds a NaN or an infinity gives NaN throughout.
        mode: "reduced" for a Q of min(m, n) columns, "complete" for one of m, or "r" for none.

    Returns:
        A named tuple of `Q` and `R`, or in mode "r" just R.
    """
    return Call(_QR, (a,), (mode,))


def parse_uplo(uplo: object) -> str:
    return choice("UPLO", uplo, ("L", "U", "l", "u")).upper()


def check_matrices(dtype: DType, shape: tuple[int, ...], *, square: bool = False) -> None:
    if dtype not in (DType.FLOAT32, DType.FLOAT64):
        raise TypeError(f"a must be float32 or float64, not {dtype.label}, and nothing is cast")
    if len(shape) < 2:
        raise ValueError(f"a must have at least 2 axes, not shape {shape}")
    if square and shape[-1] != shape[-2]:
        raise ValueError(f"a must have square matrices in its last two axes, not shape {shape}")


def _description(problem: Eigh | Qr, pair: type[EighResult | QRResult]) -> Description:
    first, *second = problem.outputs
    if not second:
        return Description(problem, first)
    return Description(problem, first, (*second,), partial(tuple.__new__, pair))  # A quick `_make`.
