"""Lines that fit in registers, and so are read once (see `templates/softmax/held.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from convkern.arch.features import SECTOR_BYTES, WARP
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div, is_static, round_up
from convkern.ir.program import Program
from convkern.ir.softmax import SoftmaxProblem
from convkern.kernels.cost import memory_bound
from convkern.kernels.softmax import cost
from convkern.kernels.softmax.bundles import Bundles
from convkern.kernels.softmax.grid import MOST_THREADS, Grid

FEWEST_THREADS = 128
MAX_CLUSTER = 8
MOST_REGISTERS = 160
FEWEST_WORDS, AMPLE_WORDS = 4, 16
"""The registers of terms that a thread must load at once to keep the memory busy."""


@dataclass(frozen=True, repr=False)
class Held(Algorithm):
    """The single-pass softmax, whose fields are those of a `Grid`."""

    vector: int
    workers: int
    steps: int
    lanes: int = 1
    turns: int = 1
    cluster: int = 1

    name = "held"

    def grid(self, layout: Bundles, target: Target) -> Grid:
        threads = max(self.lanes * self.workers, FEWEST_THREADS)
        return Grid(
            target, layout, self.lanes, self.workers, threads, self.steps, self.turns, self.cluster
        )

    def build(self, problem: SoftmaxProblem, target: Target) -> Program:
        return Program((self.grid(Bundles(problem, self.vector), target).launch(),))

    def _share(
        self, problem: SoftmaxProblem, varying: SoftmaxProblem, target: Target
    ) -> Program | None:
        """Steps past the end of a line add nothing, so there need be only two in each octave."""
        is_free = self.cluster == 1 and not is_static(varying.length)
        grain = 1 << max(self.steps.bit_length() - 2, 0) if is_free else 1
        coarse = replace(self, steps=round_up(self.steps, grain))
        grid = coarse.grid(Bundles(varying, self.vector), target)
        return Program((grid.launch(),)) if grid.fits else None

    def estimate(self, problem: SoftmaxProblem, target: Target) -> float:
        return cost.of_one_pass(self.grid(Bundles(problem, self.vector), target))


def candidates(problem: SoftmaxProblem, target: Target, precision: str | None) -> Iterator[Held]:
    clusters = _powers_of_two(MAX_CLUSTER if target.features.clusters else 1)
    for layout in Bundles.choices(problem):
        most = min(2 * max(int(layout.vectors), 1) - 1, MOST_THREADS * MAX_CLUSTER)
        for lanes, count in product(layout.lane_counts(), _powers_of_two(most)):
            steps = max(ceil_div(int(layout.vectors), count), 1)
            if lanes * count <= WARP:
                ways = [Held(layout.vector, count, steps, lanes, turns=n) for n in (1, 2, 4)]
            else:
                sizes = (n for n in clusters if n == 1 or lanes * count // n > FEWEST_THREADS)
                ways = [Held(layout.vector, count // n, steps, lanes, cluster=n) for n in sizes]
            for each in ways:
                grid = each.grid(layout, target)
                if grid.fits and grid.workers >= layout.fewest_workers and _is_promising(grid):
                    yield each


def _is_promising(grid: Grid) -> bool:
    layout = grid.layout
    if layout.problem.is_inner:  # A warp of narrow teams does just what one of wide teams does.
        is_narrow = grid.team < WARP and grid.lanes < layout.lane_counts()[-1]
    else:
        is_narrow = grid.workers * layout.vector_bytes < SECTOR_BYTES and grid.steps > 3
    return (
        not is_narrow
        and grid.registers <= MOST_REGISTERS
        and grid.words >= (FEWEST_WORDS if grid.cluster == 1 else AMPLE_WORDS)
        and (grid.turns == 1 or grid.words <= AMPLE_WORDS)
    )


def _powers_of_two(most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length())]


FAMILY = KernelFamily(candidates, memory_bound)
