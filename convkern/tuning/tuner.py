"""From a search to a winner."""

import threading
import warnings
from dataclasses import dataclass
from typing import NamedTuple

from convkern.ir.algorithm import Algorithm
from convkern.ir.problem import Problem
from convkern.tuning import heuristic, shortlist, winners
from convkern.tuning.gpu import Gpu
from convkern.tuning.options import Options
from convkern.tuning.progress import Report, silent
from convkern.tuning.search import QUICK, THOROUGH, search

_lock = threading.RLock()
"""Searches take turns, or each would spoil the other's timings."""


@dataclass(frozen=True)
class Measurement:
    """An algorithm that has passed its check."""

    algorithm: Algorithm
    seconds: float
    """How long one call keeps the device busy."""


class Outcome(NamedTuple):
    ranking: list[Measurement]
    stored: bool
    """Whether the winner has reached the disk."""


def tune(
    problem: Problem, gpu: Gpu, options: Options, *, thorough: bool, report: Report = silent
) -> Outcome:
    """Searches all candidates, or else a shortlist, and makes the best one the winner."""
    target = gpu.target
    if problem.is_empty:
        return Outcome([Measurement(heuristic.choose(problem, target, options)[0], 0.0)], False)
    with _lock:
        if thorough:
            candidates = list(shortlist.ranked_candidates(problem, target, options))
        else:
            held = winners.recall(problem, target, options)
            candidates = shortlist.shortlist(problem, target, options, held[0] if held else None)
        rounds = THOROUGH if thorough else QUICK
        timed = search(problem, options.precision, candidates, rounds, gpu, report)
        ranking = [Measurement(each.candidate.algorithm, each.seconds) for each in timed]
        choice = ranking[0].algorithm, timed[0].candidate.program
        return Outcome(ranking, winners.store(choice, ranking[0].seconds, problem, target, options))


def tune_in_passing(problem: Problem, gpu: Gpu, options: Options) -> None:
    """For `tune=True`, whose call should go ahead even if a search has no room."""
    with _lock:
        if winners.catch_up(problem, gpu.target, options):
            return
        try:
            tune(problem, gpu, options, thorough=False)
        except MemoryError as error:
            warnings.warn(f"convkern leaves a call untuned: {error}", RuntimeWarning, stacklevel=2)
