"""The Hopper family: which tiles and arrangements of its core are worth trying."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from convkern.kernels import tensor_cores, wgmma_cost
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.fold import can_fold, fold, unfolded
from convkern.kernels.layout import CHUNK, Layout
from convkern.kernels.pack import pack
from convkern.kernels.program import Program
from convkern.kernels.schedule import Tile, promising_tiles
from convkern.kernels.tensor_cores import Operands
from convkern.kernels.wgmma_core import Core, Setup
from convkern.problems import Problem
from convkern.problems.contraction import Contraction, merge_axes
from convkern.problems.sizes import ceil_div, known, round_up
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

    def build(self, problem: Problem, target: Target) -> Program:
        core = _core(problem, target, replace(self, cuts=1))
        schedule = replace(core.schedule, cuts=self.cuts)
        return core.setup.operands.program(problem, target, core.launch(schedule), schedule)

    def estimate(self, problem: Problem, target: Target) -> float:
        core = _core(problem, target, replace(self, cuts=1))
        schedule = replace(core.schedule, cuts=self.cuts)
        main_pass = wgmma_cost.seconds(problem, core, schedule)
        return core.setup.operands.seconds(target, main_pass, schedule)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Wgmma]:
    if target.capability != 90:
        return
    for math in tensor_cores.math_modes(problem, precision):
        if math == "tf32" and tensor_cores.plain_form(problem).sums_pixels:
            continue  # wgmma transposes only 16-bit operands.
        every = variants(problem, target, math)
        yield from sorted(every, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def variants(problem: Problem, target: Target, math: str) -> Iterator[Wgmma]:
    """A pixel's scale applies to a row of sums, so a split is neither swapped nor in strips."""
    fixed = known(*problem.contraction.sizes.values())
    either = (False, True) if fixed and math != "split" else (False,)
    for swapped, strips in product(either, either):
        if not (setup := _setup(problem, target, math, swapped, strips)):
            continue
        for tile, shared in product(_tiles(setup, target), ("", "a", "b") if fixed else ("",)):
            core = _core(problem, target, algorithm := Wgmma(math, tile, swapped, strips, shared))
            if core.is_legal and (not shared or _tile_counts(setup, tile)[shared == "a"] > 1):
                cuts = core.schedule.useful_cuts(core.target)
                yield from (replace(algorithm, cuts=n) for n in cuts[:3])


def _tiles(setup: Setup, target: Target) -> list[Tile]:
    """Those that waste the least, on padding, on the last wave and on copies."""
    c, (a, b) = setup.contraction, setup.layouts
    tiles = [
        (rows, columns)
        for rows, columns in TILES
        if not (setup.operands.scales and 2 * rows * columns > 256 * MOST_SUMS)
        and not (a.in_chunks and rows > 4 * CHUNK)
        and not (b.in_chunks and columns % CHUNK)
    ]
    if not known(*c.sizes.values()):
        return promising_tiles(c, [t for t in tiles if t[0] * t[1] <= 128 * 256], target)

    def time(tile: Tile) -> float:
        down, across = _tile_counts(setup, tile)
        waves = c.count(c.batch) * down * across / target.multiprocessors
        if_cut = waves + 40 / setup.steps / setup.parts
        return min(-(-waves // 1), if_cut) * (tile[0] * tile[1] + 24 * sum(tile))

    return sorted(tiles, key=time)[:TILES_AN_ARRANGEMENT]


def _tile_counts(setup: Setup, tile: Tile) -> tuple[int, int]:
    c = setup.contraction
    return ceil_div(c.count(c.rows), tile[0]), ceil_div(c.count(c.columns), tile[1])


@remembered
def _operands(problem: Problem, target: Target, math: str) -> Operands:
    """An operand that the copy engine cannot read as it lies is packed."""
    if math == "split":
        return tensor_cores.split_operands(problem, target)
    c, stated = tensor_cores.plain_form(problem), problem.statement
    if _needs_im2col(c, stated) and (math == "half" or not stated.sums_pixels):
        c = stated
    operands, fixed = Operands(c), known(*c.sizes.values())
    if can_fold(c):
        prepasses, folded = fold(c)
        operands = Operands(folded, prepasses, None, unfolded(c, folded) if c.sums_pixels else None)
    elif fixed and len(c.depth) > 1 and not c.a.bounds and not all(Layout.of(c, r) for r in "ab"):
        operands = _with_one_depth_axis(c)
    for role in "ba":
        layout = Layout.of(operands.contraction, role)
        if not layout or (role == "b" and _is_mostly_padding(layout, operands.contraction)):
            operands = operands.packed(role)
    return operands


def _needs_im2col(c: Contraction, stated: Contraction) -> bool:
    """It goes from one axis of pixels to the next with no padding, where boxes cannot."""
    if stated.sums_pixels:
        in_boxes = len(c.depth) == 1
    else:
        in_boxes = len(c.rows) == 1 or bool((layout := Layout.of(c, "a")) and not layout.padded)
    return not in_boxes and bool(stated.a.bounds and Layout.of(stated, "a"))


def _with_one_depth_axis(c: Contraction) -> Operands:
    """Patches that do not overlap, copied into a plain matrix with no needless transpose."""
    prepasses = Program()
    for role in "ba":
        operand, rows = c.side(role)
        if len(merge_axes(c.depth, dict(c.sizes), [operand.offset])) > 1:
            across = operand.dtype.itemsize == 2 and operand.offset[rows[-1]] == 1
            prepass, c = pack(c, role, rows if across else c.depth)
            prepasses += prepass
    sizes = dict(c.sizes)
    depth = merge_axes(c.depth, sizes, [c.a.offset, c.b.offset]) or c.depth[-1:]
    sizes = {axis: sizes[axis] for axis in c.batch + c.rows + c.columns + depth}
    return Operands(replace(c, sizes=sizes, depth=depth), prepasses)


def _is_mostly_padding(layout: Layout, c: Contraction) -> bool:
    """Columns that lie side by side come in whole chunks. Once packed, they fit any tile."""
    columns = c.count(c.columns)
    small = known(columns) and 16 * columns <= c.count(c.rows) and not c.sums_pixels
    return layout.across and small and round_up(columns, CHUNK) > 1.4 * columns


@remembered
def _setup(
    problem: Problem, target: Target, math: str, swapped: bool, strips: bool
) -> Setup | None:
    operands = _operands(problem, target, math)
    c = operands.contraction
    if c.sizes[c.channel("a")] * c.a.dtype.itemsize < FEWEST_CHANNEL_BYTES:
        return None
    return Setup.of(operands, swapped, strips)


@remembered
def _core(problem: Problem, target: Target, algorithm: Wgmma) -> Core:
    setup = _setup(problem, target, algorithm.math, algorithm.swapped, algorithm.strips)
    assert setup
    return Core(setup, target, algorithm.tile, algorithm.shared)
