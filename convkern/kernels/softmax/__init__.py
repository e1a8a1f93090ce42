"""The kernels of softmax and its gradient (see `templates/softmax/`)."""

from collections.abc import Iterator

from convkern.kernels.algorithm import Algorithm
from convkern.kernels.softmax import held, streamed
from convkern.problems.softmax import Softmax
from convkern.problems.target import Target


def candidates(problem: Softmax, target: Target) -> Iterator[Algorithm]:
    yield from held.candidates(problem, target)
    yield from streamed.candidates(problem, target)
