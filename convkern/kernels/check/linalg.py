"""The check of a candidate's factors (see `templates/check/check_linalg.cu`)."""

from collections.abc import Iterator

import numpy as np

from convkern.arch.target import Target
from convkern.ir.linalg import Factorisation
from convkern.ir.problem import Check
from convkern.ir.program import Launch
from convkern.kernels.linalg.batch import Batch, arrays_of

THREADS = 256


def error_bound(problem: Factorisation) -> float:
    """The bound on the residual, relative to the matrix, and on the loss of orthogonality."""
    return 10 * max(problem.rows, problem.columns) * float(np.finfo(problem.dtype.label).eps)


def factor_checks(problem: Factorisation, target: Target, precision: str | None) -> Iterator[Check]:
    batch = Batch.of(problem)
    launch = Launch(
        "check/check_linalg.cu",
        dict(dtype=problem.dtype, batch=batch, problem=problem, bound=error_bound(problem)),
        arrays_of(problem) | {"verdict": "verdict"},
        blocks=min(problem.count, 4 * target.multiprocessors),
        threads=THREADS,
        wide=batch.wide,
    )
    yield Check(launch, sum(tensor.size for tensor in problem.outputs))
