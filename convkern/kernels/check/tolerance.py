"""How far from float64 a search lets a result be."""

from math import sqrt
from typing import NamedTuple

from convkern.ir.dtype import DType

_SPACINGS = {
    DType.FLOAT16: 2.0**-10,
    DType.BFLOAT16: 2.0**-7,
    DType.FLOAT32: 2.0**-23,
    DType.FLOAT64: 2.0**-52,
}
"""From 1 to the next number."""


class Tolerance(NamedTuple):
    """The parts of the error that an element may have."""

    of_magnitude: float
    """A share of the sum of the terms' magnitudes, for roundings that mostly cancel."""
    of_sum: float
    """For roundings that all go one way: on tensor cores, or where all terms are the same."""
    of_result: float
    absolute: float

    @staticmethod
    def of(dtype: DType, precision: str | None, depth: int) -> "Tolerance":
        spacing = _SPACINGS[dtype.accumulator]
        summing = 32 * spacing * max(1, sqrt(depth) / 64)
        inputs = 2e-3 if dtype is DType.FLOAT32 and precision == "tf32" else 0
        subnormal = 2.0**-24 if dtype is DType.FLOAT16 else 0
        return Tolerance(summing + inputs, depth * spacing / 2, _SPACINGS[dtype], subnormal)
