"""A copy in another type: as a kernel (see `templates/common/cast.cu`), or within another."""

from dataclasses import replace

from convkern.kernels.output import Output
from convkern.kernels.program import Launch, Program
from convkern.kernels.schedule import Schedule
from convkern.problems.dtypes import DType
from convkern.problems.sizes import RunTime, ceil_div

THREADS, ITEMS = 256, 4


def cast(source: DType, target: DType, count: int) -> Program:
    """From the array "x" to "out", both with no gaps. One kernel serves all sizes."""
    if not count:
        return Program()
    constants = dict(source=source, target=target, count=RunTime(count), items=ITEMS)
    arrays, blocks = {"x": "x", "out": "out"}, ceil_div(count, THREADS * ITEMS)
    launch = Launch("common/cast.cu", constants, arrays, blocks, THREADS, wide=True, early=True)
    return Program((launch,))


def fused(program: Program, target: DType) -> Program | None:
    """A 16-bit gradient's program with the same values in a float32 "out", if its last pass alone
    stores them."""
    users = [launch for launch in program.launches if "out" in launch.arrays.values()]
    if target is not DType.FLOAT32 or not users or users[-1] is not program.launches[-1]:
        return None
    last = users[-1]
    match last.name, len(users), last.constants.get("schedule"):
        case "reduce", 1, _:
            changes = dict(result=target, rounding=last.constants["result"])
        case "finish", 2, Schedule(whole_tiles=0, contraction=c):  # Its core writes only pieces.
            output = Output(replace(c, out=replace(c.out, dtype=target)))
            changes = dict(output=output, rounding=c.out.dtype)
        case _:
            return None
    last = replace(last, constants={**last.constants, **changes})
    return replace(program, launches=(*program.launches[:-1], last))
