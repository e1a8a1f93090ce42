"""One filter over one array, of any types and with any boundary."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from convkern.ir.dtype import DType
from convkern.ir.problem import Problem
from convkern.ir.tensor import Tensor

EPSILON = 2.0**-52
"""`ndimage` takes a weight, or a difference of two, for zero unless it is larger than this."""


class Boundary(IntEnum):
    """How the line `a b c` goes on beyond its ends, by the names of `scipy.ndimage`."""

    CONSTANT = 0  # k k | a b c | k k
    NEAREST = 1  # a a | a b c | c c
    WRAP = 2  # b c | a b c | a b
    REFLECT = 3  # b a | a b c | c b
    MIRROR = 4  # c b | a b c | b a


@dataclass(frozen=True)
class Arithmetic:
    """How the terms of a window are multiplied and summed."""

    real: DType
    """The type of the sums, or of their two parts. Sums of integers wrap round."""
    conjugates: Literal["x", "w"] | None = None
    negligible: float = 0
    """If this is not 0, a weight counts as zero unless it is larger."""
    skips_zeros: bool = False
    """Whether a weight of zero leaves out its term, even if the pixel is not finite."""
    order: Literal["taps", "line"] | None = None
    """The order of the sum, if truncation would show it: that of the taps in C order, or that of
    `scipy.ndimage.correlate1d` (see `templates/stencil/plain_filter.cu`)."""
    rounds_products: bool = False
    """Whether a product must be rounded before it is added, which rules out an FMA."""


@dataclass(frozen=True)
class FilterProblem(Problem):
    """`out[i] = the sum over t of x[i + t - before] * w[t]`, for three tensors of one rank.

    A call's two scalars are the real and the imaginary part of the constant boundary's fill.
    """

    x: Tensor
    w: Tensor
    out: Tensor
    before: tuple[int, ...]
    boundary: Boundary
    arithmetic: Arithmetic
    reverses: Literal["w", "out"] | None = None
    """The tensor whose indices count back from the end of each axis."""

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.x, self.w

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.out,)

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.w.size << self.x.dtype.is_complex + self.w.dtype.is_complex
