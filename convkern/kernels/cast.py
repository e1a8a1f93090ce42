"""A copy in another type (see `templates/common/cast.cu`). One kernel serves all sizes."""

from convkern.kernels.program import Launch, Program
from convkern.problems.dtypes import DType
from convkern.problems.sizes import RunTime, ceil_div

THREADS = 256


def cast(source: DType, target: DType, count: int) -> Program:
    """From the array "x" to "out", both with no gaps."""
    constants = dict(source=source, target=target, count=RunTime(count))
    arrays, blocks = {"x": "x", "out": "out"}, ceil_div(count, THREADS)
    return Program((Launch("common/cast.cu", constants, arrays, blocks, THREADS, wide=True),))
