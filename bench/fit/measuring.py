"""Times the likeliest algorithms of each case, while other processes compile the next."""

import re
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from pathlib import Path

from bench.fit import timings
from bench.fit.timings import Case
from bench.planning import Task
from bench.precompile import compile_source, sources_of
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.program import Program
from convkern.runtime.driver import DriverError
from convkern.tuning import heuristic, shortlist
from convkern.tuning.gpu import Gpu
from convkern.tuning.progress import silent
from convkern.tuning.search import Round, search
from convkern.tuning.shortlist import Candidate

ROUNDS = (Round(None, (3, 5), 5e-4),)


def measure(
    cases: Sequence[Case], more: int, seconds: float, path: Path, gpu: Gpu, pool: Executor
) -> Iterator[Case]:
    """Adds what the file lacks, and yields each case that is done. None starts too late."""
    deadline, known = time.monotonic() + seconds, timings.load(path)
    ready = [pool.submit(prepared, case, known.get(case, {}), more, gpu.target) for case in cases]
    try:
        for case, algorithms in zip(cases, map(Future.result, ready), strict=True):
            if time.monotonic() >= deadline:
                return
            if algorithms and (times := _times(case, algorithms, gpu)):
                timings.append(path, case, times)
            yield case
    finally:
        for each in ready:
            each.cancel()


def prepared(case: Case, timed: Collection[str], more: int, target: Target) -> list[Algorithm]:
    """The algorithms that are still to be timed. Their kernels are then in the disk cache."""
    missing = [each for each in worth_timing(case.task(target), more) if repr(each) not in timed]
    for source in sources_of(partial(_programs, case, missing), target) if missing else ():
        compile_source(source, target.architecture)
    return missing


def worth_timing(task: Task, more: int) -> list[Algorithm]:
    """The untuned choice, the best of each family that has a hope, and the best `more` others."""
    every = [*shortlist.ranked_candidates(*task)]
    bound = shortlist.HOPELESS * every[0].estimate
    ranked = [each.algorithm for each in every if each.estimate <= bound]
    leaders = {family(each): each for each in reversed(ranked)}
    certain = dict.fromkeys([heuristic.choose(*task)[0], *leaders.values()])
    return [*certain, *[each for each in ranked if each not in certain][:more]]


def family(algorithm: Algorithm) -> str:
    """Its name, and those of any algorithms that it is made of."""
    return " ".join(dict.fromkeys(re.findall(r"<(\w+)", repr(algorithm))))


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
