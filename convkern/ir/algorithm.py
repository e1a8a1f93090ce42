"""What every kernel family offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

from convkern.arch.target import Target
from convkern.ir.program import Program


@dataclass(frozen=True, repr=False)
class Algorithm(ABC):
    """One way to compute a problem: a kernel, its tile and its math mode. Fields are private."""

    name: ClassVar[str]
    """What its printed form starts with, in tuning records too."""
    takes_any_taps: ClassVar[bool] = False
    """Whether its shared kernels can take a dynamic filter size."""

    @abstractmethod
    def build(self, problem: Any, target: Target) -> Program:
        """The launches, for a problem that has this algorithm among its candidates."""

    @abstractmethod
    def estimate(self, problem: Any, target: Target) -> float:
        """The seconds that the cost model expects."""

    def build_shared(self, problem: Any, versions: Iterable[Any], target: Target) -> Program:
        """Launches that give the bits of `build`, and whose kernels serve other sizes if they can.

        Each of the `versions` to try is the same problem, with some sizes dynamic.
        """
        own = self.build(problem, target)
        for varying in versions:
            shared = self._share(problem, varying, target)
            if shared and shared.summation == own.summation and shared.fits(target):
                return shared
        return own

    def _share(self, problem: Any, varying: Any, target: Target) -> Program | None:
        """Tries the summation of `problem` on its dynamic twin, with few choices of all else."""
        return self.build(varying, target)

    def __repr__(self) -> str:
        settings = (
            f"{field.name}={'x'.join(map(str, value)) if isinstance(value, tuple) else value}"
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        )
        return f"<{self.name} {' '.join(settings)}>"


class KernelFamily(NamedTuple):
    candidates: Callable[[Any, Target, str | None], Iterable[Algorithm]]
    """Its algorithms for a problem at a precision: none, if it does not serve that."""
    lower_bound: Callable[[Any, Target], float]
    """The seconds that none of them can beat, so that the family need not always be weighed."""
