"""The kernel that checks a softmax in a search (see `templates/check/check_softmax.cu`)."""

from convkern.arch.target import Target
from convkern.ir.dim import ceil_div
from convkern.ir.dtype import DType
from convkern.ir.program import Launch
from convkern.ir.softmax import SoftmaxProblem
from convkern.kernels.check.tolerance import Tolerance
from convkern.kernels.softmax.bundles import Bundles

THREADS = 512
SHARE = 64
"""The elements of a line for each of its threads, until they are a whole block."""


def check_softmax(problem: SoftmaxProblem, target: Target) -> Launch:
    layout = Bundles(problem)
    workers = min(1 << (problem.out.shape[-1] // SHARE).bit_length(), THREADS)
    # No kernel adds more than a few dozen terms in a row in the accumulator's type.
    tolerance = Tolerance.of(problem.dtype, None, k=min(problem.out.shape[-1], 1 << 16))
    return Launch(
        "check/check_softmax.cu",
        dict(problem=problem, lines=layout.walk, lanes=1, workers=workers, tolerance=tolerance),
        {tensor.name: tensor.name for tensor in problem.tensors} | {"verdict": "verdict"},
        blocks=min(ceil_div(problem.lines * workers, THREADS), 4 * target.multiprocessors),
        threads=THREADS,
        shared_bytes=THREADS * DType.FLOAT64.itemsize,
        wide=layout.wide,
    )
