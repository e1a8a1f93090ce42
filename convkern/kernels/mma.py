"""The portable tensor core (see `templates/gemm/mma_core.cu`), for sm_80 and later."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.kernels import cost, tensor_cores
from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.gather import WARP
from convkern.kernels.mma_staging import Staging, operands_of, staging
from convkern.kernels.program import Launch, Program
from convkern.kernels.schedule import Schedule, Tile, promising_tiles, shared_tile
from convkern.kernels.split import SALTS, Scales
from convkern.kernels.tensor_cores import SLAB_LINE_BYTES, SLICE_BYTES
from convkern.problems import Problem
from convkern.problems.target import KIB, REGISTERS, Target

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
}
SPLIT_WARP_TILES = {
    (128, 128): (32, 64),
    (128, 64): (32, 64),
    (64, 64): (32, 32),
    (128, 32): (32, 32),
}
"""A thread has two of each sum, so these are smaller."""
TRIPLE_WARP_TILES = SPLIT_WARP_TILES | {
    (64, 128): (32, 64),
    (128, 96): (32, 48),
    (192, 64): (48, 32),
    (160, 64): (80, 16),
    (32, 64): (32, 16),
}
SPLITTING = 9
"""The cycles in which a warp splits a value of each lane, under "triple"."""
CACHE_BYTES_A_CYCLE = 30
"""For each multiprocessor, while all of them read."""
PADDED_COPY = 1.6


@dataclass(frozen=True, repr=False)
class Mma(Algorithm):
    math: str
    tile: tuple[int, int]
    width: int = 128
    """The most bytes of depth in a step."""
    cuts: int = 1
    joined: bool = False

    takes_any_taps = True

    def build(self, problem: Problem, target: Target) -> Program:
        core, schedule = self._core(problem, target)
        return core.operands.program(problem, target, core.launch(schedule), schedule)

    def estimate(self, problem: Problem, target: Target) -> float:
        core, schedule = self._core(problem, target)
        main_pass = cost.main_pass(problem, schedule, target, core.wave_cycles)
        return core.operands.seconds(target, main_pass, schedule)

    def _share(self, problem: Problem, varying: Problem, target: Target) -> Program | None:
        own, model = self._core(problem, target)
        operands = operands_of(varying, target, self.math)
        if not (stepping := own.stepping.over(operands.contraction)):
            return None
        if operands.triple or operands.contraction.sums_pixels:
            stepping = stepping.with_any_box()
        tile = self.tile
        if not (model.has_tail or operands.is_guarded_by_tile):
            alike = [t for t, warp in _warp_tiles(self.math).items() if own.rounds_as(warp)]
            tile = shared_tile(varying.contraction, alike, target)
        core = _Core(Staging(operands, stepping), target, self.math, tile)
        schedule = core.schedule.following(model)
        return operands.program(problem, target, core.launch(schedule), schedule)

    def _core(self, problem: Problem, target: Target) -> "tuple[_Core, Schedule]":
        core = _uncut(problem, target, replace(self, cuts=1, joined=False))
        return core, replace(core.schedule, cuts=self.cuts, joined=self.joined)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Mma]:
    c = problem.contraction
    if target.capability < 80 or c.count(c.depth) < 16 or c.count(c.columns) < 8:
        return
    for math in tensor_cores.math_modes(problem, precision):
        tiles = promising_tiles(c, _warp_tiles(math), target, 5)
        for tile, width in product(tiles, (128, 64) if math in ("half", "tf32") else (128,)):
            core = _uncut(problem, target, algorithm := Mma(math, tile, width))
            is_new = width == 128 or staging(problem, target, math, 128).stepping != core.stepping
            if is_new and core.shared_bytes <= target.block_shared_bytes:
                cuts = core.schedule.useful_cuts(target)[:3]
                yield from (replace(algorithm, cuts=n) for n in cuts)
                joins = core.schedule.useful_joins(target)
                yield from (replace(algorithm, cuts=n, joined=True) for n in joins)


def _warp_tiles(math: str) -> dict[tuple[int, int], tuple[int, int]]:
    return {"split": SPLIT_WARP_TILES, "triple": TRIPLE_WARP_TILES}.get(math, WARP_TILES)


@remembered
def _uncut(problem: Problem, target: Target, algorithm: Mma) -> "_Core":
    staged = staging(problem, target, algorithm.math, algorithm.width)
    return _Core(staged, target, algorithm.math, algorithm.tile)


class _Core:
    """The main kernel for one problem, apart from how its last wave is cut."""

    def __init__(self, staged: Staging, target: Target, math: str, tile: Tile) -> None:
        self.target, self.math, self.tile = target, math, tile
        self.operands, self.stepping = staged.operands, staged.stepping
        self.warp = _warp_tiles(math)[tile]
        self.threads = WARP * prod(self.tile) // prod(self.warp)
        c = self.operands.contraction
        self.a, self.b = (
            staged.input(role)(self.stepping, *c.side(role), rows, self.threads, c.a.dtype, target)
            for role, rows in zip("ab", self.tile, strict=True)
        )
        sums = prod(self.warp) // WARP * (2 if self.operands.in_runs else 1)
        operands = sum(self.warp) // (1 if self.operands.triple else 2)
        by_registers = REGISTERS // (self.threads * min(sums + operands + 60, 255))
        stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        room = target.shared_bytes // by_registers - KIB
        self.stages = min(max(room // stage_bytes, 2), 4)
        slabs = self.threads // WARP * self.warp[0] * SLAB_LINE_BYTES
        self.shared_bytes = max(self.stages * stage_bytes, slabs)
        self.resident = max(min(by_registers, target.shared_bytes // (self.shared_bytes + KIB)), 1)
        wave = target.multiprocessors * self.resident
        self.stored = self.operands.unfolded or c
        steps = self.stepping.steps
        self.schedule = tensor_cores.oriented_schedule(self.stored, self.tile, steps, wave)
        self.products = self.operands.products(self.stepping.depth * c.a.dtype.itemsize)

    def rounds_as(self, warp: Tile) -> bool:
        """Under "triple", the shape of a warp's sums decides which operand is dithered."""
        return not self.operands.triple or (warp[0] > warp[1]) == (self.warp[0] > self.warp[1])

    def launch(self, schedule: Schedule) -> Launch:
        c = self.operands.contraction
        epilogue, arrays, scalars = tensor_cores.epilogue_parts(
            self.stored, self.operands, schedule, self.target
        )
        constants: dict[str, object] = dict(
            a=self.a,
            b=self.b,
            warp=self.warp,
            stages=self.stages,
            resident=self.resident,
            products=self.products,
            triple=self.operands.triple,
            salt=SALTS["a"],
        )
        if isinstance(scales := self.operands.scales, Scales):
            constants["runs"] = scales.runs(self.stepping.order, 1)
        return Launch(
            "gemm/mma_core.cu",
            constants | epilogue,
            {"a": c.a.name, "b": c.b.name} | arrays,
            blocks=schedule.pieces,
            threads=self.threads,
            shared_bytes=max(self.shared_bytes, schedule.joined_bytes),
            cluster=schedule.cluster,
            scalars=scalars,
            wide=needs_64_bits(c) or needs_64_bits(self.stored),
            early=schedule.joined,
            work=self.operands.work(schedule, len(self.products), self.target),
            summation=(
                ("mma", self.math, self.stepping.summation, schedule.summation),
                tuple(extent for extent in self.stepping.box.values() if extent > 1),
                self.operands.is_guarded_by_tile and (self.warp, schedule.numbering),
                self.rounds_as((1, 1)),
            ),
        )

    def wave_cycles(self, blocks: int, steps: int) -> float:
        """The tensor cores, shared memory at 128 bytes a cycle, and the L2 cache mostly overlap."""
        warps, slices = self.threads // WARP, len(self.products)
        multiplying = slices * 16 * prod(self.tile) / self.target.mma_lanes
        copying = warps * sum(i.cost(i.lanes) for i in (self.a, self.b)) / 2
        if self.operands.triple:  # Its other instructions hardly overlap the products.
            splitting = slices * warps * sum(self.warp) / 4 * SPLITTING / 4
            multiplying = 3 * multiplying + splitting + copying / 2
        reading = slices * warps * sum(self.warp) * SLICE_BYTES / 128
        fetching = sum(i.stage_bytes * (1 if i.swizzled else PADDED_COPY) for i in (self.a, self.b))
        step = cost.overlapped(multiplying, reading + copying, fetching / CACHE_BYTES_A_CYCLE)
        ends = 300 + prod(self.tile) / 16
        return float(blocks * (steps * step + ends) + (2500 + 150 * steps) / blocks)
