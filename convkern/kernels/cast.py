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


def fused(program: Program, source: DType, target: DType) -> Program | None:
    """A gradient's program, with its values stored in the type that they are summed in.

    There is one only where the last pass alone stores them.
    """
    users = [launch for launch in program.launches if "out" in launch.arrays.values()]
    if target is not source.accumulator or not users or users[-1] is not program.launches[-1]:
        return None
    last, changes = users[-1], dict[str, object](rounding=source)
    match last.name, len(users), last.constants.get("schedule"):
        case "reduce", 1, _:
            changes["result"] = target
        case "finish", 2, Schedule(whole_tiles=0, contraction=c):  # Its core writes only pieces.
            changes["output"] = Output(replace(c, out=replace(c.out, dtype=target)))
        case _:
            return None
    last = replace(last, constants={**last.constants, **changes})
    return replace(program, launches=(*program.launches[:-1], last))
