"""An algorithm for each part of a strided input gradient."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from convkern.kernels import cost
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.program import Program
from convkern.problems import Problem, parts_of
from convkern.problems.gradients import InputGradient
from convkern.problems.target import Target

Family = Callable[[Problem, Target, str], Iterator[Algorithm]]

RANKS = 4
"""How many of each part's best candidates are tried."""


@dataclass(frozen=True, repr=False)
class Phased(Algorithm):
    parts: tuple[Algorithm, ...]

    def build(self, problem: Problem, target: Target) -> Program:
        program = Program()
        for algorithm, part in zip(self.parts, parts_of(problem), strict=True):
            program += algorithm.build(part, target)
        return program.without_repeats()

    def build_shared(
        self, problem: Problem, versions: Iterable[Problem], target: Target
    ) -> Program:
        program, (varying,) = Program(), versions
        parts = zip(self.parts, parts_of(problem), parts_of(varying), strict=True)
        for algorithm, part, shared in parts:
            assert isinstance(shared, InputGradient)
            tries = [shared.with_any_taps(), shared] if algorithm.takes_any_taps else [shared]
            program += algorithm.build_shared(part, tries, target)
        return program.without_repeats()

    def estimate(self, problem: Problem, target: Target) -> float:
        pairs = zip(self.parts, parts_of(problem), strict=True)
        seconds = sum(algorithm.estimate(part, target) for algorithm, part in pairs)
        return seconds - cost.HOST_CALL * (len(self.parts) - 1) / 2

    def __repr__(self) -> str:
        return f"<phased {' '.join(map(repr, self.parts))}>"


def candidates(
    families: Sequence[Family], problem: Problem, target: Target, precision: str
) -> Iterator[Phased]:
    """From the first family. A part that it has nothing for takes the next family that has."""
    rankings, served = [], False
    for part in parts_of(problem):
        offers = (list(family(part, target, precision)) for family in families)
        turn, offered = next((turn, each) for turn, each in enumerate(offers) if each)
        served |= turn == 0
        rankings.append(sorted(offered, key=lambda each: each.estimate(part, target)))
    if not served:
        return
    choices = [[each[min(rank, len(each) - 1)] for each in rankings] for rank in range(RANKS)]
    if len(families) == 1:  # The last family answers for there being one with no workspace.
        pairs = zip(rankings, parts_of(problem), strict=True)
        choices.append([_frugal(ranking, part, target) for ranking, part in pairs])
    yield from dict.fromkeys(Phased(tuple(choice)) for choice in choices)


def _frugal(ranking: Sequence[Algorithm], part: Problem, target: Target) -> Algorithm:
    return next(each for each in ranking if not each.build(part, target).workspace_bytes)
