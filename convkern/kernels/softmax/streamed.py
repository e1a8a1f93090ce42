"""Lines of any length, which are read twice (see `templates/softmax/streamed.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import dynamic_like
from convkern.ir.program import Program
from convkern.ir.softmax import SoftmaxProblem
from convkern.kernels.cost import memory_bound
from convkern.kernels.softmax import cost
from convkern.kernels.softmax.bundles import Bundles
from convkern.kernels.softmax.grid import SLOT_BYTES, Grid

BLOCKS = ((256, 16), (256, 32), (512, 32), (1024, 16))
"""The threads, and the words that each loads at once. The first fits any problem."""
FILLS = (1024, 4096)
"""The threads for each SM that splitting the lines may aim at."""


@dataclass(frozen=True, repr=False)
class Streamed(Algorithm):
    vector: int
    threads: int
    steps: int
    lanes: int = 1
    fill: int = 0
    """The blocks for each SM that lines are split to reach. Splits take workspace."""

    name = "streamed"

    def grid(self, problem: SoftmaxProblem, target: Target) -> Grid:
        layout, workers = Bundles(problem, self.vector), self.threads // self.lanes
        whole = Grid(target, layout, self.lanes, workers, self.threads, self.steps, is_held=False)
        if not self.fill:
            return whole
        wanted = self.fill * target.multiprocessors // max(whole.blocks, 1)
        splits = max(min(wanted, whole.chunks), 1)
        return whole._replace(splits=dynamic_like(splits, whole.blocks, whole.chunks))

    def build(self, problem: SoftmaxProblem, target: Target) -> Program:
        grid = self.grid(problem, target)
        if not self.fill:
            return Program((grid.launch(reduces=True, writes=True),))
        passes = (
            grid.launch("partials", reduces=first, writes=not first) for first in (True, False)
        )
        size = grid.blocks * grid.lanes * grid.layout.bundle * SLOT_BYTES
        return Program(tuple(passes), {"partials": size})

    def estimate(self, problem: SoftmaxProblem, target: Target) -> float:
        model = cost.of_two_launches if self.fill else cost.of_two_passes
        return model(self.grid(problem, target))


def candidates(
    problem: SoftmaxProblem, target: Target, precision: str | None
) -> Iterator[Algorithm]:
    layout = Bundles.choices(problem)[-1]
    for lanes, (threads, words) in product(layout.lane_counts()[-3:], BLOCKS):
        whole = Streamed(layout.vector, threads, max(words // layout.words, 1), lanes)
        grid = whole.grid(problem, target)
        if (threads, words) == BLOCKS[0] or (grid.fits and grid.chunks > 1):
            yield whole
            split = (replace(whole, fill=fill // threads) for fill in FILLS)
            yield from (each for each in split if each.grid(problem, target).splits > 1)


FAMILY = KernelFamily(candidates, memory_bound)
