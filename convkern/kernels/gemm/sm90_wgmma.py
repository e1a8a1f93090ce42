"""The Hopper family: which tiles and arrangements of its core are worth trying."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div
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
"""Of one thread."""
TILES = [
    (rows, columns)
    for rows, columns in product((128, 256, 512), range(16, 257, 16))
    if rows * columns <= 256 * MOST_ACCUMULATORS
]
TILES_AN_ARRANGEMENT = 3
MOST_CANDIDATES = 20
FEWEST_CHANNEL_BYTES = 32


@dataclass(frozen=True, repr=False)
class Sm90Wgmma(Algorithm):
    math: str
    tile: tuple[int, int]
    swap_ab: bool = False
    """Whether the tile's rows are the problem's columns. Only its columns come in fine sizes."""
    strips: bool = False
    """Whether one copy of the pixels serves all taps of a filter row."""
    multicast: str = ""
    """The operand of the core, "a" or "b", whose copies a pair of blocks share."""
    split_k: int = 1

    name = "sm90_wgmma"
    takes_any_taps = True

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.setup.operands.program(problem, target, mainloop.launch(schedule), schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        mainloop, schedule = self._mainloop(problem, target)
        main_pass = sm90_cost.seconds(problem, mainloop, schedule)
        return mainloop.setup.operands.seconds(target, main_pass, schedule)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        _, model = self._mainloop(problem, target)
        setup = _setup(varying, target, self.math, self.swap_ab and model.has_tail, self.strips)
        if not setup:
            return None
        tile = self.tile
        if not (model.has_tail or setup.operands.is_guarded_by_tile):
            tiles = [t for t in _possible_tiles(setup) if t[0] * t[1] <= 128 * 256]
            tile = shared_tile(setup.contraction, tiles, target)
        mainloop = Mainloop(setup, target, tile, self.multicast if model.has_tail else "")
        if not mainloop.is_legal:
            return None
        schedule = mainloop.schedule.following(model)
        return setup.operands.program(problem, target, mainloop.launch(schedule), schedule)

    def _mainloop(self, problem: GemmProblem, target: Target) -> tuple[Mainloop, Schedule]:
        mainloop = _unsplit(problem, target, replace(self, split_k=1))
        return mainloop, replace(mainloop.schedule, split_k=self.split_k)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Sm90Wgmma]:
    if not target.features.wgmma_lanes:
        return
    for math in tensor_op.math_modes(problem, precision):
        if math == "3xtf32" or (math == "tf32" and tensor_op.plain_form(problem).is_wgrad):
            continue  # wgmma transposes only 16-bit operands.
        every = variants(problem, target, math)
        yield from sorted(every, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def variants(problem: GemmProblem, target: Target, math: str) -> Iterator[Sm90Wgmma]:
    """A pixel's scale applies to a row of sums, so a split is neither swapped nor in strips."""
    either = (False, True) if math != "fp16x3" else (False,)
    for swap_ab, strips in product(either, either):
        if not (setup := _setup(problem, target, math, swap_ab, strips)):
            continue
        for tile, multicast in product(_tiles(setup, target), ("", "a", "b")):
            mainloop = _unsplit(
                problem, target, algorithm := Sm90Wgmma(math, tile, swap_ab, strips, multicast)
            )
            if mainloop.is_legal and (
                not multicast or _tile_counts(setup, tile)[multicast == "a"] > 1
            ):
                split_k = useful_splits(mainloop.schedule, mainloop.target)
                yield from (replace(algorithm, split_k=n) for n in split_k[:3])


def _possible_tiles(setup: Setup) -> list[TileShape]:
    a, b = setup.layouts
    return [
        (rows, columns)
        for rows, columns in TILES
        if not (setup.operands.scales and 2 * rows * columns > 256 * MOST_ACCUMULATORS)
        and not (a.in_chunks and rows > 4 * CHUNK)
        and not (b.in_chunks and columns % CHUNK)
    ]


def _tiles(setup: Setup, target: Target) -> list[TileShape]:
    """Those that waste the least, on padding, on the last wave and on copies."""
    c = setup.contraction

    def time(tile: TileShape) -> float:
        down, across = _tile_counts(setup, tile)
        waves = int(c.count(c.batch)) * down * across / target.multiprocessors
        if_cut = waves + 40 / int(setup.k_tiles) / setup.parts
        return min(-(-waves // 1), if_cut) * (tile[0] * tile[1] + 24 * sum(tile))

    return sorted(_possible_tiles(setup), key=time)[:TILES_AN_ARRANGEMENT]


def _tile_counts(setup: Setup, tile: TileShape) -> tuple[int, int]:
    c = setup.contraction
    return ceil_div(int(c.m), tile[0]), ceil_div(int(c.n), tile[1])


@remembered
def _setup(
    problem: GemmProblem, target: Target, math: str, swap_ab: bool, strips: bool
) -> Setup | None:
    operands = operands_of(problem, target, math)
    c = operands.contraction
    if c.sizes[c.channel("a")] * c.a.dtype.itemsize < FEWEST_CHANNEL_BYTES:
        return None
    return Setup.of(operands, swap_ab, strips)


@remembered
def _unsplit(problem: GemmProblem, target: Target, algorithm: Sm90Wgmma) -> Mainloop:
    setup = _setup(problem, target, algorithm.math, algorithm.swap_ab, algorithm.strips)
    assert setup
    return Mainloop(setup, target, algorithm.tile, algorithm.multicast)


def lower_bound(problem: GemmProblem, target: Target) -> float:
    return cost.tensor_bound(problem, target, target.features.wgmma_lanes)


FAMILY = KernelFamily(candidates, lower_bound)
