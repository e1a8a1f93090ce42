"""How one launch shares out the lines of a softmax (see `templates/softmax/team.cuh`)."""

from typing import NamedTuple

from convkern.arch.features import WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.dim import Dim, ceil_div, is_static, round_up, static
from convkern.ir.program import Launch
from convkern.kernels.softmax.bundles import Bundles

SLOT_BYTES = 16
"""The room for one line's total."""
MOST_THREADS = 1024
MOST_SHARED_BYTES = 64 << 10
"""What a block may have on every GPU."""


class Grid(NamedTuple):
    target: Target
    layout: Bundles
    lanes: int
    """The bundles that a team takes side by side."""
    workers: int
    """The threads of a block that share a bundle."""
    threads: int
    steps: int
    """The vectors of a bundle that a thread loads from each input at once."""
    turns: int = 1
    """The bundles of a thread."""
    splits: Dim = 1
    """The blocks that share a bundle."""
    is_held: bool = True
    """Whether a bundle's blocks are a cluster, and all its terms stay in registers."""

    @property
    def team(self) -> int:
        return self.lanes * self.workers

    @property
    def cluster(self) -> int:
        return static(self.splits) if self.is_held else 1

    @property
    def blocks(self) -> Dim:
        per_block = self.threads // self.workers * self.turns
        return ceil_div(self.layout.bundles, per_block) * self.splits

    @property
    def chunks(self) -> Dim:
        """The chunks of a bundle, each of which a team loads at once."""
        return ceil_div(self.layout.vectors, self.workers * self.steps)

    @property
    def words(self) -> int:
        """The registers that a thread's terms take."""
        return self.layout.words * self.steps * self.turns

    @property
    def registers(self) -> int:
        """The registers that a thread needs in all, so as not to spill."""
        problem = self.layout.problem
        totals = (20 + 4 * self.layout.bundle) * problem.accumulator.itemsize // 4
        addresses = 8 * (not is_static(problem.out.dim_strides[-1])) + 16 * (not self.is_held)
        return round_up(self.words + totals + addresses, 8)

    @property
    def shared_bytes(self) -> int:
        slots = self.threads // WARP * self.layout.bundle * self.lanes
        return slots * SLOT_BYTES if self.team > WARP else 0

    @property
    def fits(self) -> bool:
        is_legal = self.threads <= MOST_THREADS and self.shared_bytes <= MOST_SHARED_BYTES
        return is_legal and self.resident > 0

    @property
    def resident(self) -> int:
        return occupancy(self.target, self.threads, self.registers).blocks

    def launch(self, *buffers: str, **constants: bool) -> Launch:
        layout, problem = self.layout, self.layout.problem
        resident = min(self.resident, MOST_THREADS // self.threads)
        return Launch(
            "softmax/held.cu" if self.is_held else "softmax/streamed.cu",
            dict(problem=problem, layout=layout, grid=self, resident=resident) | constants,
            {name: name for name in (*(tensor.name for tensor in problem.tensors), *buffers)},
            self.blocks,
            self.threads,
            shared_bytes=self.shared_bytes,
            wide=layout.wide,
            cluster=self.cluster,
            pdl=True,
            summation=(
                (self.is_held, layout.vector, layout.ragged, self.lanes, self.workers, self.splits),
                self.chunks > 1 and self.steps,
            ),
        )
