"""Depthwise wgrad with large filters (see `templates/banded/banded_wgrad.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Linear, Operand
from convkern.ir.dim import Dim, ceil_div, dynamic, round_up
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.banded import mainloop
from convkern.kernels.banded.box import Cell
from convkern.kernels.banded.mainloop import BLOCK, STRIPS, Correlation, Mainloop
from convkern.kernels.direct.segments import shortlist
from convkern.kernels.direct.wgrad import PARTIALS, with_reduction

BOX_PIXELS = (512, 1024, 2048, 4096)
WIDEST_BOX = 128
LONGEST_SUM = 2048
"""The most `mma`s into one accumulator, each of which truncates. Beyond it, K is split further."""
SHARED_CHANNELS = 8


@dataclass(frozen=True, repr=False)
class BandedWgrad(Algorithm):
    box: tuple[int, int, int]
    """The images, rows and columns of `dy` that a block stages at a time."""
    channels: int
    transposed: bool = False

    name = "banded_wgrad"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        return _WgradKernel(problem, target, self).program()

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        """The box and split-K decide the order of a sum, but the channels of a block do not."""
        split_k = dynamic(_WgradKernel(problem, target, self).split_k)
        tries = replace(self, channels=SHARED_CHANNELS), self
        kernels = (_WgradKernel(varying, target, each, split_k) for each in tries)
        return next((kernel.program() for kernel in kernels if kernel.resident), None)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        kernel = _WgradKernel(problem, target, self)
        seconds = kernel.seconds(problem, int(kernel.blocks), int(kernel.turns))
        partials = 4 * int(kernel.split_k * prod(kernel.results.array.sizes))
        return cost.as_the_caller_sees(seconds + cost.LAUNCH + cost.extra_pass(partials, target), 2)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    c = problem.implicit_gemm
    if not mainloop.serves(c, target):
        return
    choices = product(BOX_PIXELS, mainloop.CHANNELS, mainloop.orientations(c))
    every = dict.fromkeys(
        BandedWgrad(_box(Correlation(c, transposed).taps.sizes, pixels), channels, transposed)
        for pixels, channels, transposed in choices
    )
    fitting = (each for each in every if _WgradKernel(problem, target, each).resident)
    yield from shortlist(fitting, problem, target)


def _box(sizes: Cell, pixels: int) -> tuple[int, int, int]:
    """A box of about so many pixels that cuts `dy` evenly. Columns are cut between blocks."""

    def evenly(size: int, most: int) -> int:
        return ceil_div(size, ceil_div(size, max(most, 1)))

    _, images, height, width = map(int, sizes)
    widest = max(WIDEST_BOX, pixels // height // BLOCK * BLOCK)
    columns = min(round_up(evenly(width, widest), BLOCK), width)
    rows = pixels // round_up(columns, BLOCK)
    return evenly(images, rows // height), evenly(height, rows), columns


@cost.remembered
class _WgradKernel(Mainloop):
    def __init__(
        self, problem: GemmProblem, target: Target, algorithm: BandedWgrad, split_k: Dim = 0
    ) -> None:
        """A kernel for dynamic sizes is given its `split_k`, and has a dynamic box."""
        c, channels = problem.implicit_gemm, algorithm.channels
        correlation = Correlation(c, algorithm.transposed)
        dense = Linear({"g": c.fixed("r", "s"), "r": c.fixed("s"), "s": 1})
        partials = Operand(PARTIALS, c.accumulator, dense)
        results = correlation.array(partials, correlation.result_axes)

        def work(patch: mainloop.Patch) -> int:
            rows, columns = map(int, results.sizes[2:])
            tiles = ceil_div(rows, STRIPS * patch[0]) * ceil_div(columns, patch[1])
            return tiles * (patch[0] * patch[1] + mainloop.ROW_INSTRUCTIONS * BLOCK)

        patch = min(mainloop.PATCHES, key=work)
        taps = Cell(channels, *(dynamic(n) if split_k else n for n in algorithm.box))
        super().__init__(target, correlation, results, patch, STRIPS, taps, channels)

        tiles, self.boxes = prod(self.results.counts), prod(self.taps.counts[1:])
        filling = max(target.multiprocessors * self.resident // tiles, 1)
        most_turns = max(LONGEST_SUM // (self.steps * taps.image * taps.row), 1)
        waves = ceil_div(self.boxes, filling * most_turns)
        self.split_k = split_k or ceil_div(self.boxes, ceil_div(self.boxes, filling * waves))
        self.turns = ceil_div(self.boxes, self.split_k)
        self.blocks, self._summation = tiles * self.split_k, (algorithm.box, self.split_k)

    def program(self) -> Program:
        template, arrays = "banded/banded_wgrad.cu", {"partials": PARTIALS}
        launch = self.launch(template, {}, arrays, self.blocks, self.turns, self._summation)
        return with_reduction(launch, self.correlation.c, self.split_k)


FAMILY = KernelFamily(candidates, mainloop.lower_bound)
