"""A copy in another type (see `templates/common/cast.cu`). One kernel serves all sizes."""

from convkern.kernels.program import Launch, Program
from convkern.problems.dtypes import DType
from convkern.problems.sizes import RunTime, ceil_div

THREADS, ITEMS = 256, 4


def cast(source: DType, target: DType, count: int) -> Program:
    """From the array "x" to "out", both with no gaps."""
    if not count:
        return Program()
    constants = dict(source=source, target=target, count=RunTime(count), items=ITEMS)
    arrays, blocks = {"x": "x", "out": "out"}, ceil_div(count, THREADS * ITEMS)
    launch = Launch("common/cast.cu", constants, arrays, blocks, THREADS, wide=True, early=True)
    return Program((launch,))
