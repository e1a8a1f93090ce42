"""Winograd's algorithm: the layers that it suits, and its cost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div, round_up
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.gather.cost import device_seconds
from convkern.kernels.gather.forms import DEPTHS, Form
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.split_k import useful_splits
from convkern.kernels.winograd.mainloop import WinogradMainloop
from convkern.kernels.winograd.slabs import Slabs, has_three_rows_of_taps

FEWEST_CHANNELS = 128
"""With fewer, the transforms cost more than they save, and the guard has too few results."""
WIDTHS = 96, 128, 160
FEWEST_COLUMNS = 48
"""Of the last tile. A row of fewer results may be small by chance, and so cause a fallback."""
SLOWDOWN = 1.03
"""Against the same k-tiles in the gather GEMM."""
CHECKS = 4.29e-6
"""The seconds that the checks of the operands take on no data."""


@dataclass(frozen=True, repr=False)
class Winograd(Algorithm):
    math: str
    tile: TileShape
    split_k: int = 1

    name = "winograd"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.program(schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        mainloop, schedule = self._mainloop(problem, target)
        checks = cost.extra_pass(problem.inputs[1].stored_bytes, target) + CHECKS
        device = SLOWDOWN * device_seconds(problem, mainloop, schedule) + checks
        return cost.as_the_caller_sees(device, 5 + schedule.needs_reduction)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        own, model = self._mainloop(problem, target)
        twin = replace(own, arrangement=replace(own.arrangement, problem=varying), model=own)
        return twin.program(twin.schedule.following(model)) if twin.is_legal else None

    def _mainloop(self, problem: GemmProblem, target: Target) -> tuple[WinogradMainloop, Schedule]:
        mainloop = _unsplit(problem, target, self.tile)
        return mainloop, mainloop.schedule.split(self.split_k)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Winograd]:
    is_emulated = problem.dtype is DType.FLOAT32 and precision not in ("ieee", "tf32")
    if not (is_emulated and target.features.wgmma_lanes and len(problem.parts) == 1):
        return
    c = problem.implicit_gemm
    n, is_empty = int(c.n), not all(tensor.size for tensor in problem.tensors)
    if is_empty or not has_three_rows_of_taps(c) or c.sizes[c.pixels[-2]] < 4:
        return
    if min(n, c.sizes[c.window[-1]]) < FEWEST_CHANNELS:
        return
    for width in sorted({round_up(ceil_div(n, ceil_div(n, most)), 16) for most in WIDTHS}):
        mainloop = _unsplit(problem, target, (128, width))
        if (n - 1) % width >= FEWEST_COLUMNS - 1 and mainloop.is_legal:
            splits = useful_splits(mainloop.schedule, target, mainloop.sweeps)
            yield from (Winograd("fp16x3", mainloop.tile, split_k) for split_k in splits)


@cost.remembered
def _unsplit(problem: GemmProblem, target: Target, tile: TileShape) -> WinogradMainloop:
    c = problem.implicit_gemm
    form = Form(DEPTHS[0], in_blocks=True, halo=int(c.sizes[c.window[-2]] > 1))
    return WinogradMainloop(Slabs(problem, (), form), target, True, tile, "ab")


def lower_bound(problem: GemmProblem, target: Target) -> float:
    return 2 * cost.tensor_bound(problem, target, target.features.wgmma_lanes)


FAMILY = KernelFamily(candidates, lower_bound)
