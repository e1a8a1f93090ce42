"""Timed algorithms, and the device time that the cost model expects of them."""

import re
from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.fit.constants import Constant, Values, set_to
from bench.fit.timings import Case, Timings
from bench.planning import Task
from convkern.arch.target import H100
from convkern.ir.algorithm import Algorithm
from convkern.ir.problem import Problem
from convkern.kernels.in_parts import StridedDgrad
from convkern.tuning import heuristic

Vector = NDArray[np.float64]

NO_HOST = {Constant("cost", "HOST_LAUNCH"): 0.0}
"""With this, an estimate is the device time."""


class Sample(NamedTuple):
    case: Case
    problem: Problem
    algorithm: Algorithm
    seconds: float

    def estimate(self) -> float:
        return self.algorithm.estimate(self.problem, H100)

    def log_error(self) -> float:
        """The logarithm of the expected device time over the measured one, under `NO_HOST`."""
        return log(self.estimate() / self.seconds)


def samples_of(timings: Timings) -> Iterator[Sample]:
    """Algorithms that are no longer candidates are left out."""
    for case, times in timings.items():
        task = case.task(H100)
        offered = _offered(task)
        for printed, seconds in times.items():
            if algorithm := offered.get(printed) or _from_parts(printed, task):
                yield Sample(case, task.problem, algorithm, seconds)


def log_errors(samples: Sequence[Sample], values: Values) -> Vector:
    with set_to({**values, **NO_HOST}):
        return np.array([sample.log_error() for sample in samples])


def _offered(task: Task) -> dict[str, Algorithm]:
    return {repr(each): each for each in heuristic.candidates(*task)}


def _from_parts(printed: str, task: Task) -> Algorithm | None:
    """Which parts a strided dgrad combines depends on the constants that it was listed under."""
    names, problems = re.findall(r"<[^<>]*>", printed), getattr(task.problem, "parts", ())
    if not printed.startswith(f"<{StridedDgrad.name} ") or len(names) != len(problems):
        return None
    offers = (_offered(task._replace(problem=part)) for part in problems)
    parts = [offered[name] for name, offered in zip(names, offers, strict=True) if name in offered]
    return StridedDgrad(tuple(parts)) if len(parts) == len(names) else None
