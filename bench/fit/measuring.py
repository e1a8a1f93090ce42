"""Times the likeliest algorithms of each case, a batch of cases at a time."""

import re
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from bench.fit import timings
from bench.fit.timings import Case
from bench.planning import Task
from bench.precompile import precompile
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.program import Program
from convkern.runtime.driver import DriverError
from convkern.tuning import heuristic, shortlist
from convkern.tuning.gpu import Gpu
from convkern.tuning.progress import silent
from convkern.tuning.search import Round, search
from convkern.tuning.shortlist import Candidate

BATCH = 24
"""Enough cases to keep all cores compiling, and few enough to end soon after the time is up."""
ROUNDS = (Round(None, (3, 5), 5e-4),)


def measure(
    cases: Sequence[Case], more: int, seconds: float, path: Path, gpu: Gpu, pool: Executor
) -> Iterator[Case]:
    """Adds what the file lacks, and yields each case that is done. No batch starts too late."""
    deadline, known, target = time.monotonic() + seconds, timings.load(path), gpu.target
    for start in range(0, len(cases), BATCH):
        if time.monotonic() >= deadline:
            return
        batch = cases[start : start + BATCH]
        timed = (known.get(case, {}) for case in batch)
        listed = pool.map(partial(_missing, more=more, target=target), batch, timed)
        wanted = dict(zip(batch, listed, strict=True))
        precompile((partial(_programs, *each) for each in wanted.items() if each[1]), target, pool)
        for case, algorithms in wanted.items():
            if algorithms and (times := _times(case, algorithms, gpu)):
                timings.append(path, case, times)
            yield case


def worth_timing(task: Task, more: int) -> list[Algorithm]:
    """The untuned choice, the best estimate of each family, and the best `more` of the rest."""
    ranked = [each.algorithm for each in shortlist.ranked_candidates(*task)]
    leaders = {family(each): each for each in reversed(ranked)}
    certain = dict.fromkeys([heuristic.choose(*task)[0], *leaders.values()])
    return [*certain, *[each for each in ranked if each not in certain][:more]]


def family(algorithm: Algorithm) -> str:
    """Its name, and those of any algorithms that it is made of."""
    return " ".join(dict.fromkeys(re.findall(r"<(\w+)", repr(algorithm))))


def _missing(case: Case, timed: Collection[str], more: int, target: Target) -> list[Algorithm]:
    return [each for each in worth_timing(case.task(target), more) if repr(each) not in timed]


def _programs(case: Case, algorithms: Sequence[Algorithm], target: Target) -> list[Program]:
    task = case.task(target)
    return [task.check(), *(each.build(task.problem, target) for each in algorithms)]


def _times(case: Case, algorithms: Sequence[Algorithm], gpu: Gpu) -> dict[str, float]:
    """Those that fail to compile or fail their check are left out, with a warning."""
    problem, target, options = case.task(gpu.target)
    candidates = [
        Candidate(each, each.build(problem, target), each.estimate(problem, target))
        for each in algorithms
    ]
    try:
        timed = search(problem, options.precision, candidates, ROUNDS, gpu, silent)
    except DriverError:  # The context is lost.
        raise
    except (RuntimeError, MemoryError) as error:
        warnings.warn(f"{case} is left out: {error}", RuntimeWarning, stacklevel=2)
        return {}
    return {repr(each.candidate.algorithm): each.seconds for each in timed}
