"""The wgmma implicit GEMM, for sm_90: which of its tiles and configurations are worth trying."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.cost import remembered
from convkern.kernels.gemm import sm90_cost, tensor_op
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.sm90_mainloop import Mainloop, Setup
from convkern.kernels.gemm.sm90_operands import operands_of
from convkern.kernels.gemm.split_k import useful_splits
from convkern.kernels.gemm.tiles import shared_tile
from convkern.kernels.load.tma_layout import CHUNK

MOST_ACCUMULATORS = 192
"""The most accumulators of one consumer thread."""
TILES = list(product((128, 256, 512), range(16, 257, 16)))
TILES_PER_SETUP = 3
MOST_CANDIDATES = 20
FEWEST_CHANNEL_BYTES = 32


@dataclass(frozen=True, repr=False)
class Sm90Wgmma(Algorithm):
    math: str
    tile: TileShape
    swap_ab: bool = False
    """Whether wgmma's M is the problem's N. Only wgmma's N comes in fine sizes."""
    strips: bool = False
    """Whether one copy of the pixels serves all taps of a filter row."""
    multicast: str = ""
    """The operand of wgmma, "a" or "b", that TMA multicasts to a cluster of two blocks."""
    split_k: int = 1

    name = "sm90_wgmma"
    takes_any_taps = True

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.setup.operands.program(mainloop.launch(schedule), schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        mainloop, schedule = self._mainloop(problem, target)
        main_pass = sm90_cost.seconds(problem, mainloop, schedule)
        return mainloop.setup.operands.seconds(target, main_pass, schedule)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        own, model = self._mainloop(problem, target)
        keeps_tiles = model.has_tail or bool(own.live_taps)
        setup = _setup(varying, self.math, self.swap_ab and keeps_tiles, self.strips)
        if not setup:
            return None
        tile = self.tile
        if not keeps_tiles:
            tiles = [t for t in _possible_tiles(setup) if t[0] * t[1] <= 128 * 256]
            tile = shared_tile(setup.contraction, tiles, target)
        mainloop = Mainloop(setup, target, tile, self.multicast if keeps_tiles else "")
        if not mainloop.is_legal:
            return None
        schedule = mainloop.schedule.following(model)
        return setup.operands.program(mainloop.launch(schedule), schedule)

    def _mainloop(self, problem: GemmProblem, target: Target) -> tuple[Mainloop, Schedule]:
        mainloop = _unsplit(problem, target, replace(self, split_k=1))
        return mainloop, mainloop.schedule.split(self.split_k)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Sm90Wgmma]:
    if not target.features.wgmma_lanes or problem.dtype is DType.FLOAT64:
        return
    for math in tensor_op.math_modes(problem, precision):
        if math == "3xtf32" or (math == "tf32" and tensor_op.plain_form(problem).is_wgrad):
            continue  # wgmma transposes only 16-bit operands.
        every = _variants(problem, target, math)
        yield from sorted(every, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def _variants(problem: GemmProblem, target: Target, math: str) -> Iterator[Sm90Wgmma]:
    for swap_ab, strips in product((False, True), repeat=2):
        if not (setup := _setup(problem, math, swap_ab, strips)):
            continue
        for tile, multicast in product(_tiles(setup, target), ("", "a", "b")):
            algorithm = Sm90Wgmma(math, tile, swap_ab, strips, multicast)
            mainloop = _unsplit(problem, target, algorithm)
            has_neighbour = not multicast or _tile_counts(setup, tile)[multicast == "a"] > 1
            if mainloop.is_legal and has_neighbour:
                splits = useful_splits(mainloop.schedule, mainloop.target)
                yield from (replace(algorithm, split_k=split_k) for split_k in splits[:3])


def _possible_tiles(setup: Setup) -> list[TileShape]:
    a, b = setup.layouts
    return [
        (m, n)
        for m, n in TILES
        if m * n <= 256 * MOST_ACCUMULATORS
        and not (a.in_chunks and m > 4 * CHUNK)
        and not (b.in_chunks and n % CHUNK)
    ]


def _tiles(setup: Setup, target: Target) -> list[TileShape]:
    """The tiles that waste the least, on padding, on the last wave and on copies."""
    c = setup.contraction

    def time(tile: TileShape) -> float:
        tiles_m, tiles_n = _tile_counts(setup, tile)
        waves = int(c.count(c.batch)) * tiles_m * tiles_n / target.multiprocessors
        with_split_k = waves + 40 / int(setup.k_tiles) / setup.parts
        return min(-(-waves // 1), with_split_k) * (tile[0] * tile[1] + 24 * sum(tile))

    return sorted(_possible_tiles(setup), key=time)[:TILES_PER_SETUP]


def _tile_counts(setup: Setup, tile: TileShape) -> tuple[int, int]:
    c = setup.contraction
    return ceil_div(int(c.m), tile[0]), ceil_div(int(c.n), tile[1])


@remembered
def _setup(problem: GemmProblem, math: str, swap_ab: bool, strips: bool) -> Setup | None:
    operands = operands_of(problem, math)
    c = operands.contraction
    if c.sizes[c.channel("a")] * c.a.dtype.itemsize < FEWEST_CHANNEL_BYTES:
        return None
    return Setup.of(operands, swap_ab, strips)


@remembered
def _unsplit(problem: GemmProblem, target: Target, algorithm: Sm90Wgmma) -> Mainloop:
    setup = _setup(problem, algorithm.math, algorithm.swap_ab, algorithm.strips)
    assert setup
    return Mainloop(setup, target, algorithm.tile, algorithm.multicast)


def lower_bound(problem: GemmProblem, target: Target) -> float:
    return cost.tensor_bound(problem, target, target.features.wgmma_lanes)


FAMILY = KernelFamily(candidates, lower_bound)
