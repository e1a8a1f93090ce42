"""The winners that this process goes by.

A record is read once, and only tuning changes what the process knows of it. So a shape keeps its
algorithm whatever other processes store or remove.
"""

from collections.abc import Iterable

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.problem import Problem
from convkern.ir.program import Program
from convkern.tuning import heuristic, records, shortlist
from convkern.tuning.options import Options
from convkern.tuning.records import Winner

MOST_WINNERS = 8
"""The most winners that one record keeps."""

Choice = tuple[Algorithm, Program]

_known: dict[str, tuple[Winner, ...]] = {}
"""The winners of each key, as they were when it was first asked for."""


def recall(problem: Problem, target: Target, options: Options) -> Choice | None:
    """The winner that serves a call, if there is one, with its program for the exact sizes."""
    key = records.key_of(records.subject_of(problem, target, options.precision))
    return _serving(_first_read(key), problem, target, options)


def catch_up(problem: Problem, target: Target, options: Options) -> bool:
    """Takes in what other processes have stored since, and says whether a winner now serves."""
    key = records.key_of(records.subject_of(problem, target, options.precision))
    if _serving(stored := _on_disk(key), problem, target, options):
        _known[key] = _distinct((*stored, *_first_read(key)))
    return recall(problem, target, options) is not None


def store(
    choice: Choice, seconds: float, problem: Problem, target: Target, options: Options
) -> bool:
    """Makes a choice the winner, and says whether the disk has it too."""
    algorithm, program = choice
    limit = int(heuristic.workspace_limit(problem, options))
    winner = Winner(
        repr(algorithm), records.sources_of(program), seconds, options.deterministic, limit
    )
    subject = records.subject_of(problem, target, options.precision)
    key = records.key_of(subject)
    _known[key] = _distinct((winner, *_first_read(key)))
    return records.write(subject, _distinct((winner, *_on_disk(key))))


def _first_read(key: str) -> tuple[Winner, ...]:
    return _known[key] if key in _known else _known.setdefault(key, _on_disk(key))


def _on_disk(key: str) -> tuple[Winner, ...]:
    return _distinct(record.winners) if (record := records.read(key)) else ()


def _distinct(winners: Iterable[Winner]) -> tuple[Winner, ...]:
    """The first winner for each setting of the filters."""
    firsts: dict[tuple[bool, int], Winner] = {}
    for winner in winners:
        firsts.setdefault((winner.deterministic, winner.workspace_limit), winner)
    return tuple(firsts.values())[:MOST_WINNERS]


def _serving(
    winners: tuple[Winner, ...], problem: Problem, target: Target, options: Options
) -> Choice | None:
    if not winners:
        return None
    limit = heuristic.workspace_limit(problem, options)
    candidates = {repr(each): each for each in heuristic.candidates(problem, target, options)}

    def had_tighter_filters(winner: Winner) -> bool:
        return winner.workspace_limit < limit or winner.deterministic > options.deterministic

    def favourite(filters: Options) -> Algorithm | None:
        ranked = shortlist.ranked_candidates(problem, target, filters)
        return next((each.algorithm for each in ranked), None)

    def missed_the_favourite(winner: Winner) -> bool:
        """A search without the cost model's favourite does not show its winner to be faster."""
        then = options._replace(
            deterministic=winner.deterministic, workspace_limit=winner.workspace_limit
        )
        return favourite(options) != favourite(then)

    for winner in sorted(winners, key=had_tighter_filters):
        algorithm = candidates.get(winner.algorithm)
        if algorithm is None or (had_tighter_filters(winner) and missed_the_favourite(winner)):
            continue
        program = heuristic.build(algorithm, problem, target)
        if program.workspace_bytes <= limit and records.sources_of(program) == winner.sources:
            return algorithm, program
    return None
