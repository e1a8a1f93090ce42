"""How far from float64 a search lets a result be."""

from math import sqrt
from typing import NamedTuple

from convkern.ir.dtype import DType

_EPSILONS = {
    DType.FLOAT16: 2.0**-10,
    DType.BFLOAT16: 2.0**-7,
    DType.FLOAT32: 2.0**-23,
    DType.FLOAT64: 2.0**-52,
}
"""The distance from 1 to the next number of each type."""


class Tolerance(NamedTuple):
    """The parts of the error that an element may have."""

    of_magnitude: float
    """A share of the sum of the terms' magnitudes, for roundings that mostly cancel."""
    of_sum: float
    """A share of the sum, for roundings that all go one way: on tensor cores, or of equal terms."""
    of_result: float
    absolute: float

    @staticmethod
    def of(dtype: DType, precision: str | None, k: int) -> "Tolerance":
        epsilon = _EPSILONS[dtype.accumulator]
        summing = 32 * epsilon * max(1, sqrt(k) / 64)
        inputs = 2e-3 if dtype is DType.FLOAT32 and precision == "tf32" else 0
        return Tolerance(summing + inputs, k * epsilon / 2, *rounding_of(dtype))


def rounding_of(dtype: DType) -> tuple[float, float]:
    """The error of a stored result, as a share of it and beyond that."""
    return _EPSILONS.get(dtype, 0), 2.0**-24 if dtype is DType.FLOAT16 else 0
