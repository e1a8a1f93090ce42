"""What the factorisations' kernels share: how they find a matrix, and how their time adds up."""

from dataclasses import dataclass

from convkern.arch.target import Target
from convkern.ir.contraction import Linear, merge_axes
from convkern.ir.dim import Dim, ceil_div, dynamic
from convkern.ir.linalg import EighProblem, Factorisation
from convkern.kernels import cost
from convkern.kernels.addressing import Leg, Walk, may_overflow


@dataclass(frozen=True)
class Batch:
    """Where the matrices are. Only their shape and dense strides are static, so kernels are few."""

    count: Dim
    starts: Walk
    row_stride: Dim
    column_stride: Dim
    wide: bool

    @staticmethod
    def of(problem: Factorisation) -> "Batch":
        a = problem.lower if isinstance(problem, EighProblem) else problem.a
        sizes: dict[str, Dim] = {f"axis {i}": size for i, size in enumerate(a.shape)}
        offset = Linear(dict(zip(sizes, a.strides, strict=True)))
        wide = may_overflow([offset], sizes, [tensor.size for tensor in problem.outputs])

        axes = merge_axes(tuple(sizes)[:-2], sizes, [offset])
        legs = Walk.over([offset], sizes, axes).legs or (Leg("batch", 1, (0,)),)
        varying = (Leg("batch", dynamic(leg.size), (dynamic(leg.move[0]),)) for leg in legs)
        strides: tuple[Dim, ...] = a.strides[-2:]
        if strides not in ((problem.columns, 1), (1, problem.rows)):
            strides = tuple(stride if stride == 1 else dynamic(stride) for stride in strides)
        row_stride, column_stride = strides
        starts = Walk((0,), tuple(varying))
        return Batch(dynamic(problem.count), starts, row_stride, column_stride, wide)


def arrays_of(problem: Factorisation) -> dict[str, str]:
    return {tensor.name: tensor.name for tensor in problem.tensors}


def seconds(
    problem: Factorisation, target: Target, blocks: int, resident: int, alone: float, busy: float
) -> float:
    """The time of blocks that each take `alone` cycles on an idle SM, and keep its busiest unit
    at work for `busy` cycles."""
    queue = ceil_div(blocks, target.multiprocessors)
    cycles = cost.overlapped(ceil_div(queue, resident) * alone, queue * busy)
    memory = cost.streaming(problem.moved_bytes, target)
    return cost.LAUNCH + cost.overlapped(cycles / target.clock_hz, memory)
