"""What checking a call's arguments yields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter

from convkern.problems import AnyProblem
from convkern.problems.tensor import Tensor

FIRST = itemgetter(0)


@dataclass(frozen=True)
class Description:
    problem: AnyProblem
    result: Tensor
    """The result as the caller sees it: `out` if that was given, or else the array to allocate."""
    further: tuple[Tensor, ...] = ()
    """The results after the first, of an operation that has no `out`."""
    bundle: Callable[[Sequence[object]], object] = FIRST
    """Takes the new results, and gives what the operation returns."""

    @property
    def results(self) -> tuple[Tensor, ...]:
        return self.result, *self.further
