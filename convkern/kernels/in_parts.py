"""A problem as a GEMM for each of its parts, each with its own algorithm."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels.cost import remembered


@dataclass(frozen=True, repr=False)
class InParts(Algorithm):
    parts: tuple[Algorithm, ...]

    ranks: ClassVar[int | None]
    """How many of each part's best candidates are tried, if not all."""

    def build(self, problem: GemmProblem, target: Target) -> Program:
        pairs = zip(self.parts, problem.parts, strict=True)
        programs = (algorithm.build(part, target) for algorithm, part in pairs)
        return sum(programs, Program()).without_repeats()

    def build_shared(
        self, problem: GemmProblem, versions: Iterable[GemmProblem], target: Target
    ) -> Program:
        program, (varying,) = Program(), versions
        parts = zip(self.parts, problem.parts, varying.parts, strict=True)
        for algorithm, part, shared in parts:
            tries = [shared.with_any_taps(), shared] if algorithm.takes_any_taps else [shared]
            program += algorithm.build_shared(part, tries, target)
        return program.without_repeats()

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        pairs = zip(self.parts, problem.parts, strict=True)
        return sum(algorithm.estimate(part, target) for algorithm, part in pairs)

    def __repr__(self) -> str:
        return f"<{self.name} {' '.join(map(repr, self.parts))}>"


class StridedDgrad(InParts):
    """A dense problem for each phase of the stride."""

    name = "strided_dgrad"
    ranks = 4


class CroppedWgrad(InParts):
    """Zeros for all taps, and then the sums of those that ever meet the image."""

    name = "cropped_wgrad"
    ranks = None


def families(kind: type[InParts], of_a_part: Sequence[KernelFamily]) -> list[KernelFamily]:
    """A family of this kind for each family that a part may take."""
    return [
        KernelFamily(partial(_candidates, kind, of_a_part[turn:]), family.lower_bound)
        for turn, family in enumerate(of_a_part)
    ]


def _candidates(
    kind: type[InParts],
    families: Sequence[KernelFamily],
    problem: GemmProblem,
    target: Target,
    precision: str | None,
) -> Iterator[InParts]:
    """Candidates of the first family. A part that it cannot serve takes the next one that can."""
    if not any(_ranking(families[0], part, target, precision) for part in problem.parts):
        return
    rankings = [
        next(filter(None, (_ranking(family, part, target, precision) for family in families)))
        for part in problem.parts
    ]
    ranks = range(kind.ranks or max(map(len, rankings)))
    choices = [[each[min(rank, len(each) - 1)] for each in rankings] for rank in ranks]
    if len(families) == 1:  # The last family answers for there being one with no workspace.
        pairs = zip(rankings, problem.parts, strict=True)
        choices.append([_frugal(ranking, part, target) for ranking, part in pairs])
    yield from dict.fromkeys(kind(tuple(choice)) for choice in choices)


@remembered
def _ranking(
    family: KernelFamily, part: GemmProblem, target: Target, precision: str | None
) -> list[Algorithm]:
    offered = family.candidates(part, target, precision)
    return sorted(offered, key=lambda each: each.estimate(part, target))


def _frugal(ranking: Sequence[Algorithm], part: GemmProblem, target: Target) -> Algorithm:
    return next(each for each in ranking if not each.build(part, target).workspace_bytes)
