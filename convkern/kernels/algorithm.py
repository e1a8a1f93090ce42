"""What every kernel family offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeVar

from convkern.kernels.program import Program
from convkern.problems import Problem
from convkern.problems.target import Target

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, repr=False)
class Algorithm(ABC):
    """One way to compute a problem: a core, its tile and its math mode. Its fields are private."""

    takes_any_taps: ClassVar[bool] = False
    """Whether its shared kernels can take the size of a filter at run time."""

    @abstractmethod
    def build(self, problem: Any, target: Target) -> Program:
        """The launches, for a problem that has this algorithm among its candidates."""

    @abstractmethod
    def estimate(self, problem: Any, target: Target) -> float:
        """The seconds that the cost model expects."""

    def build_shared(self, problem: Any, versions: Iterable[Any], target: Target) -> Program:
        """Launches that give the bits of `build`, and whose kernels serve other sizes if they can.

        Each of the `versions` to try is the same problem, with some sizes left to run time.
        """
        own = self.build(problem, target)
        for varying in versions:
            shared = self._share(problem, varying, target)
            if shared and shared.summation == own.summation and shared.fits(target):
                return shared
        return own

    def _share(self, problem: Any, varying: Any, target: Target) -> Program | None:
        """A try at the same summation. To compile less, it settles all else in few ways."""
        return self.build(varying, target)

    def __repr__(self) -> str:
        settings = (
            f"{field.name}={'x'.join(map(str, value)) if isinstance(value, tuple) else value}"
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        )
        return f"<{type(self).__name__.lower()} {' '.join(settings)}>"


def remembered(work: Callable[Concatenate[Problem, P], R]) -> Callable[Concatenate[Problem, P], R]:
    """Keeps recent results, as listing, weighing and building a candidate all need the same plans.

    Problems are told apart by identity: one with `RunTime` sizes equals its twin without.
    """

    @lru_cache(maxsize=256)
    def recall(_: int, problem: Problem, *args: P.args, **kwargs: P.kwargs) -> R:
        return work(problem, *args, **kwargs)

    return lambda problem, /, *args, **kwargs: recall(id(problem), problem, *args, **kwargs)
