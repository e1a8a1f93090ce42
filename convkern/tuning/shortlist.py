"""Which of a problem's candidates a search tries."""

from collections.abc import Iterator
from typing import NamedTuple

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.problem import Problem
from convkern.ir.program import Program
from convkern.tuning import heuristic
from convkern.tuning.options import Options

SHORTLIST = 12
"""The candidates of a quick search: with their pre-passes, what 16 cores compile at once."""
HOPELESS = 2.5
"""The ratio to the best estimate beyond which the cost model is trusted."""


class Candidate(NamedTuple):
    algorithm: Algorithm
    program: Program
    """Its launches, with every size static."""
    estimate: float


def ranked_candidates(problem: Problem, target: Target, options: Options) -> Iterator[Candidate]:
    """The candidates within the options' filters, the best estimate first."""
    limit = heuristic.workspace_limit(problem, options)
    algorithms = heuristic.candidates(problem, target, options)
    estimates = {algorithm: algorithm.estimate(problem, target) for algorithm in algorithms}
    for algorithm in sorted(estimates, key=estimates.__getitem__):
        program = heuristic.build(algorithm, problem, target)
        if program.workspace_bytes <= limit:
            yield Candidate(algorithm, program, estimates[algorithm])


def shortlist(
    problem: Problem, target: Target, options: Options, holder: Algorithm | None = None
) -> list[Candidate]:
    """The winner so far, the untuned choice, the best of each family, then the best of the rest."""
    ranked = list(ranked_candidates(problem, target, options))
    untuned, _ = heuristic.choose(problem, target, options)
    leaders = {type(each.algorithm): each.algorithm for each in reversed(ranked)}
    seeded = {holder, untuned, *leaders.values()}
    certain = [each for each in ranked if each.algorithm in seeded]
    others = (each for each in ranked if each.algorithm not in seeded)
    hopeful = [each for each in others if each.estimate <= HOPELESS * ranked[0].estimate]
    return certain + hopeful[: max(SHORTLIST - len(certain), 0)]
