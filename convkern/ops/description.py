"""What checking a call's arguments yields."""

from dataclasses import dataclass

from convkern.problems import Problem
from convkern.problems.tensor import Tensor


@dataclass(frozen=True)
class Description:
    problem: Problem
    result: Tensor
    """The result as the caller sees it: `out` if that was given, or else the array to allocate."""
