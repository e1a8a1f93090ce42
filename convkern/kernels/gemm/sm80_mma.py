"""The mma.sync implicit GEMM (see `templates/gemm/sm80_mma_gemm.cu`), for sm_80 and later."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod

from convkern.arch.features import LINE_BYTES, WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program
from convkern.kernels import cost
from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.cost import remembered
from convkern.kernels.epilogue.cost import Fragments
from convkern.kernels.gemm import tensor_op
from convkern.kernels.gemm.multistage import stages_for
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.sm80_operands import k_tiling_of, load_type, operands_of
from convkern.kernels.gemm.split_k import gemm_seconds, split_options
from convkern.kernels.gemm.tensor_op import SLICE_BYTES, Operands
from convkern.kernels.gemm.tiles import promising_tiles, shared_tile
from convkern.kernels.load.k_tiling import KTiling

WARP_TILES = {
    (256, 128): (64, 64),
    (128, 256): (64, 64),
    (192, 128): (64, 64),
    (128, 128): (64, 64),
    (256, 64): (64, 64),
    (128, 96): (32, 96),
    (128, 64): (32, 64),
    (64, 128): (32, 64),
    (128, 48): (32, 48),
    (64, 64): (32, 32),
    (128, 32): (32, 32),
    (32, 64): (16, 32),
    (128, 16): (32, 16),
    (320, 32): (80, 32),
    (192, 64): (48, 64),
    (192, 96): (48, 96),
}
TF32X3_WARP_TILES = {
    (128, 128): (32, 64),
    (128, 64): (32, 64),
    (64, 64): (32, 32),
    (128, 32): (32, 32),
    (64, 128): (32, 64),
    (128, 96): (32, 48),
    (192, 64): (48, 32),
    (160, 64): (80, 16),
    (32, 64): (32, 16),
}
"""Smaller warp tiles, as a thread holds two sets of accumulators."""
FP64_WARP_TILES = {
    (128, 128): (64, 32),
    (256, 64): (64, 32),
    (128, 64): (64, 32),
    (64, 128): (32, 64),
    (128, 96): (32, 48),
    (192, 64): (48, 32),
    (160, 64): (80, 16),
    (64, 64): (32, 32),
    (128, 32): (32, 32),
    (32, 64): (16, 32),
    (128, 16): (32, 16),
    (32, 32): (16, 16),
}
"""Smaller too, as an accumulator takes two registers."""

# The cost model, fitted to timings on an H100.
TF32X3_SPLIT_CYCLES = 4.66
"""The cycles in which a warp splits a value of each lane, under 3xTF32."""
L2_BYTES_PER_CYCLE = 105.0
"""The L2 bandwidth of one multiprocessor, while all of them read."""
PADDED_COPY = 1.85
# In cycles:
MMA_CYCLE = 1.06
COPY = 1.16
LINE = 1.66
TILE = 307.0
TILE_PER_ELEMENT = 0.221
LATENCY = 243.0
LOAD_LATENCY = 465.0
K_TILE_LATENCY = 263.0
LATE_OPERANDS = 1.15
"""How much slower it is with full-size operands, which it stages only after the mainloop."""
RAGGED_WGRAD = 1.3
"""How much longer a k-tile takes if the channels under a tap end within a cache line."""

# What differs in float64. These follow from the hardware's rates, and are not fitted.
FP64_L2_BYTES_PER_CYCLE = 30.0
FP64_TILE_PER_ELEMENT = 0.4
FP64_K_TILE_LATENCY = 80.0
FP64_EXPOSED_ENDS = 0.3
"""The share of a further block's prologue and epilogue that the others' DMMAs do not hide."""


@dataclass(frozen=True, repr=False)
class Sm80Mma(Algorithm):
    math: str
    tile: TileShape
    width: int = 128
    """The most bytes of K in a k-tile."""
    split_k: int = 1
    cluster_reduction: bool = False

    name = "sm80_mma"
    takes_any_taps = True

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.operands.program(mainloop.launch(schedule), schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        mainloop, schedule = self._mainloop(problem, target)
        model = mainloop.fp64_wave_cycles if self.math == "fp64" else mainloop.wave_cycles
        wave_cycles = partial(model, mainloop.stages(schedule))
        main_pass = gemm_seconds(
            problem, schedule, target, wave_cycles, mainloop.epilogue.atomics()
        )
        main_pass *= LATE_OPERANDS ** bool(mainloop.output.subtile.staged)
        main_pass += mainloop.epilogue.exposed(target)
        return mainloop.operands.seconds(target, main_pass, schedule)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        own, model = self._mainloop(problem, target)
        operands = operands_of(varying, self.math)
        if not (k_tiling := own.k_tiling.over(operands.contraction)):
            return None
        if operands.is_3xtf32 or operands.contraction.is_wgrad:
            k_tiling = k_tiling.with_dynamic_box()
        tile = self.tile
        if not model.has_tail:
            alike = [t for t, warp in _warp_tiles(self.math).items() if own.rounds_as(warp)]
            tile = shared_tile(varying.contraction, alike, target)
        mainloop = _Mainloop(operands, k_tiling, target, self.math, tile)
        schedule = mainloop.schedule.following(model)
        return operands.program(mainloop.launch(schedule), schedule)

    def _mainloop(self, problem: GemmProblem, target: Target) -> "tuple[_Mainloop, Schedule]":
        mainloop = _unsplit(problem, target, replace(self, split_k=1, cluster_reduction=False))
        return mainloop, mainloop.schedule.split(self.split_k, self.cluster_reduction)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Sm80Mma]:
    c = problem.contraction
    if not _lanes(problem, target) or c.k < 16 or c.n < 8:
        return
    for math in tensor_op.math_modes(problem, precision):
        tiles = promising_tiles(c, _warp_tiles(math), target, 5)
        for tile, width in product(tiles, (128,) if math in ("3xtf32", "fp64") else (128, 64)):
            mainloop = _unsplit(problem, target, algorithm := Sm80Mma(math, tile, width))
            is_new = width == 128 or k_tiling_of(problem, math, 128) != mainloop.k_tiling
            fits = mainloop.shared_bytes(mainloop.fewest_stages) <= target.block_shared_bytes
            if is_new and fits:
                for split_k, in_cluster in split_options(mainloop.schedule, target, 3):
                    yield replace(algorithm, split_k=split_k, cluster_reduction=in_cluster)


def _warp_tiles(math: str) -> dict[TileShape, TileShape]:
    return {"3xtf32": TF32X3_WARP_TILES, "fp64": FP64_WARP_TILES}.get(math, WARP_TILES)


def _lanes(problem: GemmProblem, target: Target) -> int:
    features = target.features
    return features.dmma_lanes if problem.dtype is DType.FLOAT64 else features.mma_lanes


@remembered
def _unsplit(problem: GemmProblem, target: Target, algorithm: Sm80Mma) -> "_Mainloop":
    k_tiling = k_tiling_of(problem, math := algorithm.math, algorithm.width)
    return _Mainloop(operands_of(problem, math), k_tiling, target, math, algorithm.tile)


class _Mainloop:
    """The main kernel for one problem, whatever its split-K."""

    def __init__(
        self, operands: Operands, k_tiling: KTiling, target: Target, math: str, tile: TileShape
    ) -> None:
        self.target, self.math, self.tile = target, math, tile
        self.operands, self.k_tiling = operands, k_tiling
        self.warp = _warp_tiles(math)[tile]
        self.threads = WARP * prod(self.tile) // prod(self.warp)
        c = operands.contraction
        self.stored = operands.unfolded or c
        self.output = tensor_op.output_of(self.stored)
        self.epilogue = Fragments(self.stored, self.output, self.warp)
        self.a, self.b = (
            load_type(operands, role)(k_tiling, *c.side(role), mn, self.threads, c.a.dtype, target)
            for role, mn in zip("ab", tile, strict=True)
        )
        accumulators = prod(self.warp) // WARP * (2 if math in ("3xtf32", "fp64") else 1)
        fragments = sum(self.warp) // (1 if operands.is_3xtf32 else 2)
        registers = min(accumulators + fragments + (60 if accumulators > 16 else 56), 255)
        limits = partial(occupancy, target, self.threads, registers)
        self.stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        held = [limits(n * self.stage_bytes).blocks for n in range(5)]
        self.fewest_stages = max(held.count(held[0]) - 1, 2)
        self.resident = max(limits(self.shared_bytes(self.fewest_stages)).blocks, 1)
        wave = target.multiprocessors * self.resident
        turn = int(tensor_op.takes_turns(c))
        self.schedule = tensor_op.oriented_schedule(self.stored, tile, k_tiling.k_tiles, wave, turn)
        self.slices = k_tiling.tile_k * c.a.dtype.itemsize // SLICE_BYTES

    def stages(self, schedule: Schedule) -> int:
        return stages_for(schedule, self.target, self.fewest_stages, self.stage_bytes)

    def shared_bytes(self, stages: int) -> int:
        subtiles = self.threads // WARP * self.warp[0] * self.output.subtile.row_bytes
        return max(stages * self.stage_bytes, subtiles)

    def rounds_as(self, warp: TileShape) -> bool:
        """Whether that warp tile rounds alike. Under 3xTF32 it picks the operand to dither."""
        return not self.operands.is_3xtf32 or (warp[0] > warp[1]) == (self.warp[0] > self.warp[1])

    def launch(self, schedule: Schedule) -> Launch:
        c, stages = self.operands.contraction, self.stages(schedule)
        epilogue, output = self.operands.epilogue(self.stored, schedule, self.target)
        constants: dict[str, object] = dict(
            a=self.a,
            b=self.b,
            warp=self.warp,
            stages=stages,
            resident=self.resident,
            slices=self.slices,
            math=self.math,
            is_3xtf32=self.operands.is_3xtf32,
        )
        return Launch(
            "gemm/sm80_mma_gemm.cu",
            constants | epilogue,
            {"a": c.a.name, "b": c.b.name} | output.arrays | schedule.arrays,
            blocks=schedule.work_tiles,
            threads=self.threads,
            shared_bytes=max(self.shared_bytes(stages), schedule.cluster_bytes),
            cluster=schedule.cluster,
            scalars=output.scalars,
            wide=needs_64_bits(c) or needs_64_bits(self.stored),
            pdl=schedule.gains_by_pdl,
            partial_tile=schedule.partial_tile,
            work=self.operands.work(schedule, self.slices, self.target),
            summation=(
                ("mma", self.math, self.k_tiling.summation, schedule.summation),
                tuple(extent for extent in self.k_tiling.box.values() if extent > 1),
                self.rounds_as((1, 1)),
            ),
        )

    def wave_cycles(self, stages: int, blocks: int, k_tiles: int) -> float:
        """The cycles of `blocks` on one SM. MMAs, shared memory (128 B a cycle) and L2 overlap."""
        warps, slices = self.threads // WARP, self.slices
        multiplying = MMA_CYCLE * slices * 16 * prod(self.tile) / self.target.features.mma_lanes
        copying = COPY * warps * (self.a.instructions + self.b.instructions)
        if self.operands.is_3xtf32:  # Its other instructions hardly overlap the products.
            splitting = slices * warps * sum(self.warp) / 4 * TF32X3_SPLIT_CYCLES / 4
            multiplying = 3 * multiplying + splitting + copying / 2
        reading = slices * warps * sum(self.warp) * SLICE_BYTES / 128
        fetching = sum(i.stage_bytes * (1 if i.swizzled else PADDED_COPY) for i in (self.a, self.b))
        loads = (each.lanes.copies * warps * each.traffic[0] for each in (self.a, self.b))
        fetching = fetching / L2_BYTES_PER_CYCLE + LINE * sum(loads)
        k_tile = cost.overlapped(multiplying, reading + copying, fetching)
        k_tile *= RAGGED_WGRAD**self._is_ragged_wgrad
        turn = cost.overlapped(blocks * k_tile, LOAD_LATENCY / (stages - 1))
        ends = blocks * (TILE + TILE_PER_ELEMENT * prod(self.tile) + self.epilogue.cycles(warps))
        return float(k_tiles * turn + ends + (LATENCY + K_TILE_LATENCY * k_tiles) / blocks)

    def fp64_wave_cycles(self, stages: int, blocks: int, k_tiles: int) -> float:
        """The same in float64, where one block's DMMAs can fill the pipe while another stores."""
        warps, area = self.threads // WARP, prod(self.tile)
        multiplying = MMA_CYCLE * self.k_tiling.tile_k * area / self.target.features.dmma_lanes
        reading = self.slices * warps * sum(self.warp) * SLICE_BYTES / 128
        lines = sum(each.lanes.copies * warps * each.traffic[0] for each in (self.a, self.b))
        fetching = self.stage_bytes / FP64_L2_BYTES_PER_CYCLE
        k_tile = cost.overlapped(multiplying, reading + LINE * lines, fetching)
        turn = cost.overlapped(blocks * k_tile, LOAD_LATENCY / (stages - 1))
        ends = TILE + LOAD_LATENCY + FP64_TILE_PER_ELEMENT * area + self.epilogue.cycles(warps)
        ends *= 1 + FP64_EXPOSED_ENDS * (blocks - 1)
        return float(k_tiles * (turn + FP64_K_TILE_LATENCY / blocks) + ends)

    @property
    def _is_ragged_wgrad(self) -> bool:
        c = self.operands.contraction
        tap_bytes = int(c.sizes[c.channel("a")]) * c.a.dtype.itemsize
        return c.is_wgrad and c.slides and c.a.dtype.is_half and tap_bytes % LINE_BYTES > 0


def lower_bound(problem: GemmProblem, target: Target) -> float:
    return cost.tensor_bound(problem, target, _lanes(problem, target))


FAMILY = KernelFamily(candidates, lower_bound)
