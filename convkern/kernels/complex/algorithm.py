"""What the algorithms for complex problems share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program

Builder = Callable[[Algorithm, GemmProblem], Program]


@dataclass(frozen=True, repr=False)
class OnRealProblems(Algorithm):
    parts: tuple[Algorithm, ...]
    """The algorithms of its real problems."""

    @abstractmethod
    def _assemble(self, problem: GemmProblem, build: Builder) -> Program:
        """The launches, given what builds those of a real problem."""

    def build(self, problem: GemmProblem, target: Target) -> Program:
        return self._assemble(problem, lambda algorithm, real: algorithm.build(real, target))

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program:
        """Each real problem takes the size class that answers to that of the complex one."""
        turn = _twins(problem).index(varying)

        def build(algorithm: Algorithm, real: GemmProblem) -> Program:
            return algorithm.build_shared(real, [_twins(real)[turn]], target)

        return self._assemble(problem, build)


def _twins(problem: GemmProblem) -> list[GemmProblem]:
    return [each.dynamic for each in problem.size_classes()]
