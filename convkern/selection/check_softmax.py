"""The kernel that checks a softmax in a search (see `templates/search/check_softmax.cu`)."""

from convkern.kernels.program import Launch
from convkern.kernels.softmax.layout import Layout
from convkern.problems.dtypes import DType
from convkern.problems.sizes import ceil_div
from convkern.problems.softmax import Softmax
from convkern.problems.target import Target
from convkern.selection.tolerance import Tolerance

THREADS = 512
SHARE = 64
"""The elements of a line for each of its threads, until they are a whole block."""


def check_softmax(problem: Softmax, target: Target) -> Launch:
    layout = Layout(problem)
    workers = min(1 << (problem.length // SHARE).bit_length(), THREADS)
    # No kernel adds more than a few dozen terms in a row in the accumulator's type.
    tolerance = Tolerance.of(problem.dtype, None, depth=min(problem.length, 1 << 16))
    return Launch(
        "search/check_softmax.cu",
        dict(problem=problem, lines=layout.walk, lanes=1, workers=workers, tolerance=tolerance),
        {tensor.name: tensor.name for tensor in problem.tensors} | {"verdict": "verdict"},
        blocks=min(ceil_div(problem.lines * workers, THREADS), 4 * target.multiprocessors),
        threads=THREADS,
        shared_bytes=THREADS * DType.FLOAT64.itemsize,
        wide=layout.wide,
    )
