"""The little arithmetic that the profiler asks of CuPy or PyTorch."""

from collections.abc import Sequence

from convkern.ir.dtype import EVERY_DTYPE
from convkern.runtime.libraries import Array, library_of

MOST_COPIES = 16


def rotation(arrays: Sequence[Array], cache_bytes: int) -> list[tuple[Array, ...]]:
    """Arrays for call after call, the largest in enough copies to have left the cache by its turn.

    A view with gaps is not copied, as the copy would be another problem.
    """
    largest = max((a for a in arrays if a is not None), key=lambda array: array.nbytes)
    library, turns = library_of(type(largest)), [tuple(arrays)]
    assert library
    for _ in range(min(2 * cache_bytes // max(largest.nbytes, 1), MOST_COPIES - 1)):
        copy = library.temporary(largest)
        if len({library.describe("copy", each, EVERY_DTYPE) for each in (copy, largest)}) > 1:
            break
        copy[...] = largest
        turns.append(tuple(copy if array is largest else array for array in arrays))
    return turns


def widened(array: Array) -> Array:
    """The array in float64, or in complex128 if it is complex."""
    if array is None:
        return None
    if "complex" in str(array.dtype):
        return array.cdouble() if hasattr(array, "cdouble") else array.astype("D", copy=False)
    return array.double() if hasattr(array, "double") else array.astype("float64", copy=False)


def relative_error(result: Array, expected: Array) -> float:
    """The relative error in the L2 norm."""
    expected = widened(expected)
    difference = widened(result) - expected
    error, size = (float((abs(each) ** 2).sum()) ** 0.5 for each in (difference, expected))
    return float(error / (size or 1))
