"""The Hopper family: which tiles and arrangements of its core are worth trying."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from convkern.kernels import tensor_cores, wgmma_cost
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.layout import CHUNK
from convkern.kernels.program import Program
from convkern.kernels.schedule import Schedule, Tile, shared_tile
from convkern.kernels.wgmma_core import Core, Setup
from convkern.kernels.wgmma_operands import operands_of
from convkern.problems import Problem
from convkern.problems.sizes import ceil_div
from convkern.problems.target import Target

MOST_SUMS = 192
"""Of one thread."""
TILES = [
    (rows, columns)
    for rows, columns in product((128, 256, 512), range(16, 257, 16))
    if rows * columns <= 256 * MOST_SUMS
]
TILES_AN_ARRANGEMENT = 3
MOST_CANDIDATES = 20
FEWEST_CHANNEL_BYTES = 32


@dataclass(frozen=True, repr=False)
class Wgmma(Algorithm):
    math: str
    tile: tuple[int, int]
    swapped: bool = False
    """Whether the tile's rows are the problem's columns. Only its columns come in fine sizes."""
    strips: bool = False
    """Whether one copy of the pixels serves all taps of a filter row."""
    shared: str = ""
    """The operand of the core, "a" or "b", whose copies a pair of blocks share."""
    cuts: int = 1

    takes_any_taps = True

    def build(self, problem: Problem, target: Target) -> Program:
        core, schedule = self._core(problem, target)
        return core.setup.operands.program(problem, target, core.launch(schedule), schedule)

    def estimate(self, problem: Problem, target: Target) -> float:
        core, schedule = self._core(problem, target)
        main_pass = wgmma_cost.seconds(problem, core, schedule)
        return core.setup.operands.seconds(target, main_pass, schedule)

    def _share(self, problem: Problem, varying: Problem, target: Target) -> Program | None:
        _, model = self._core(problem, target)
        setup = _setup(varying, target, self.math, self.swapped and model.has_tail, self.strips)
        if not setup:
            return None
        tile = self.tile
        if not (model.has_tail or setup.operands.is_guarded_by_tile):
            tiles = [t for t in _possible_tiles(setup) if t[0] * t[1] <= 128 * 256]
            tile = shared_tile(setup.contraction, tiles, target)
        core = Core(setup, target, tile, self.shared if model.has_tail else "")
        if not core.is_legal:
            return None
        schedule = core.schedule.following(model)
        return setup.operands.program(problem, target, core.launch(schedule), schedule)

    def _core(self, problem: Problem, target: Target) -> tuple[Core, Schedule]:
        core = _uncut(problem, target, replace(self, cuts=1))
        return core, replace(core.schedule, cuts=self.cuts)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Wgmma]:
    if target.capability != 90:
        return
    for math in tensor_cores.math_modes(problem, precision):
        if math == "triple" or (math == "tf32" and tensor_cores.plain_form(problem).sums_pixels):
            continue  # wgmma transposes only 16-bit operands.
        every = variants(problem, target, math)
        yield from sorted(every, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def variants(problem: Problem, target: Target, math: str) -> Iterator[Wgmma]:
    """A pixel's scale applies to a row of sums, so a split is neither swapped nor in strips."""
    either = (False, True) if math != "split" else (False,)
    for swapped, strips in product(either, either):
        if not (setup := _setup(problem, target, math, swapped, strips)):
            continue
        for tile, shared in product(_tiles(setup, target), ("", "a", "b")):
            core = _uncut(problem, target, algorithm := Wgmma(math, tile, swapped, strips, shared))
            if core.is_legal and (not shared or _tile_counts(setup, tile)[shared == "a"] > 1):
                cuts = core.schedule.useful_cuts(core.target)
                yield from (replace(algorithm, cuts=n) for n in cuts[:3])


def _possible_tiles(setup: Setup) -> list[Tile]:
    a, b = setup.layouts
    return [
        (rows, columns)
        for rows, columns in TILES
        if not (setup.operands.scales and 2 * rows * columns > 256 * MOST_SUMS)
        and not (a.in_chunks and rows > 4 * CHUNK)
        and not (b.in_chunks and columns % CHUNK)
    ]


def _tiles(setup: Setup, target: Target) -> list[Tile]:
    """Those that waste the least, on padding, on the last wave and on copies."""
    c = setup.contraction

    def time(tile: Tile) -> float:
        down, across = _tile_counts(setup, tile)
        waves = c.count(c.batch) * down * across / target.multiprocessors
        if_cut = waves + 40 / setup.steps / setup.parts
        return min(-(-waves // 1), if_cut) * (tile[0] * tile[1] + 24 * sum(tile))

    return sorted(_possible_tiles(setup), key=time)[:TILES_AN_ARRANGEMENT]


def _tile_counts(setup: Setup, tile: Tile) -> tuple[int, int]:
    c = setup.contraction
    return ceil_div(c.count(c.rows), tile[0]), ceil_div(c.count(c.columns), tile[1])


@remembered
def _setup(
    problem: Problem, target: Target, math: str, swapped: bool, strips: bool
) -> Setup | None:
    operands = operands_of(problem, target, math)
    c = operands.contraction
    if c.sizes[c.channel("a")] * c.a.dtype.itemsize < FEWEST_CHANNEL_BYTES:
        return None
    return Setup.of(operands, swapped, strips)


@remembered
def _uncut(problem: Problem, target: Target, algorithm: Wgmma) -> Core:
    setup = _setup(problem, target, algorithm.math, algorithm.swapped, algorithm.strips)
    assert setup
    return Core(setup, target, algorithm.tile, algorithm.shared)
