"""What is exported."""

from dataclasses import dataclass
from typing import NamedTuple

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.dtype import DType
from convkern.ir.plan import LaunchPlan
from convkern.ir.tensor import Tensor


class Scalar(NamedTuple):
    """A number that the kernels take at run time."""

    label: str
    dtype: DType
    planned: float


@dataclass(frozen=True)
class Routine:
    """A plan, with the arrays and numbers that its kernels take from the caller."""

    kind: str
    target: Target
    algorithm: Algorithm
    plan: LaunchPlan
    inputs: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    in_place: tuple[tuple[str, str], ...]
    """The pairs of an input and a result that may be the same array."""
    scalars: dict[str, Scalar]
    """The keys are the names that the kernels know them by."""
