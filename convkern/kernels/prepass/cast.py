"""A copy in another type (see `templates/prepass/cast.cu`)."""

from convkern.ir.dim import ceil_div, dynamic
from convkern.ir.dtype import DType
from convkern.ir.program import Launch, Program

THREADS, ITEMS = 256, 4


def cast(source: DType, target: DType, count: int) -> Program:
    """Casts the dense array "x" to the dense array "out". One kernel serves all sizes."""
    if not count:
        return Program()
    constants = dict(source=source, target=target, count=dynamic(count), items=ITEMS)
    arrays, blocks = {"x": "x", "out": "out"}, ceil_div(count, THREADS * ITEMS)
    launch = Launch("prepass/cast.cu", constants, arrays, blocks, THREADS, wide=True, pdl=True)
    return Program((launch,))
