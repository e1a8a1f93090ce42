"""The check of a candidate's factors (see `templates/search/check_linalg.cu`)."""

import numpy as np

from convkern.kernels.linalg.batch import Batch, arrays_of
from convkern.kernels.program import Launch
from convkern.problems.linalg import Factorisation
from convkern.problems.target import Target

THREADS = 256


def error_bound(problem: Factorisation) -> float:
    """On the residual, relative to the matrix, and on the loss of orthogonality."""
    return 10 * max(problem.rows, problem.columns) * float(np.finfo(problem.dtype.label).eps)


def check_factors(problem: Factorisation, target: Target) -> Launch:
    batch = Batch.of(problem)
    return Launch(
        "search/check_linalg.cu",
        dict(dtype=problem.dtype, batch=batch, problem=problem, bound=error_bound(problem)),
        arrays_of(problem) | {"verdict": "verdict"},
        blocks=min(problem.count, 4 * target.multiprocessors),
        threads=THREADS,
        wide=batch.wide,
    )
