"""Lines that fit in registers, and so are read once (see `templates/softmax/held.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass

from convkern.kernels import cost
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.gather import WARP
from convkern.kernels.program import Program
from convkern.kernels.softmax.layout import SECTOR_BYTES, Layout
from convkern.problems.sizes import ceil_div, known
from convkern.problems.softmax import Softmax
from convkern.problems.target import REGISTERS, Target

FEWEST_THREADS, MOST_THREADS = 128, 1024
FEWEST_WORDS = 4
"""That a thread holds."""
MOST_REGISTERS = 160


@dataclass(frozen=True, repr=False)
class Held(Algorithm):
    vector: int
    workers: int
    """The threads of a block that share a line."""
    steps: int
    """The vectors of each."""
    lanes: int = 1
    turns: int = 1
    cluster: int = 1

    @property
    def threads(self) -> int:
        return max(self.lanes * self.workers, FEWEST_THREADS)

    def blocks(self, layout: Layout) -> int:
        at_once = self.threads // self.workers * self.turns
        return ceil_div(layout.bundles, at_once) * self.cluster

    def build(self, problem: Softmax, target: Target) -> Program:
        layout = Layout(problem, self.vector)
        launch = layout.launch(
            "held",
            dict(steps=self.steps, turns=self.turns, long_sums=False),
            lanes=self.lanes,
            workers=self.workers,
            threads=self.threads,
            registers=layout.registers(self.steps * self.turns),
            blocks=self.blocks(layout),
            cluster=self.cluster,
        )
        return Program((launch,))

    def estimate(self, problem: Softmax, target: Target) -> float:
        words = Layout(problem, self.vector).words(self.steps * self.turns)
        moved = sum(each.stored_bytes for each in problem.tensors)
        return cost.extra_pass(moved, target) * (1 + abs(words - 32) / 200 + self.cluster / 50)


def candidates(problem: Softmax, target: Target) -> Iterator[Held]:
    for layout in Layout.choices(problem):
        for lanes in layout.lane_counts():
            for sharers in (1 << i for i in range(14)):
                if layout.fewest_workers <= sharers < 2 * max(layout.vectors, 1):
                    yield from _shared_among(sharers, lanes, layout, target)


def _shared_among(sharers: int, lanes: int, layout: Layout, target: Target) -> Iterator[Held]:
    """The ways in which so many threads can hold a bundle."""
    steps = _steps(layout.vectors, sharers)
    words, team = layout.words(steps), lanes * sharers
    if layout.registers(steps) > MOST_REGISTERS:
        return
    if team < WARP and lanes < layout.lane_counts()[-1]:
        return  # More lanes give a warp the same work.
    if not layout.problem.is_inner and sharers * layout.vector_bytes < SECTOR_BYTES and steps > 3:
        return
    if team <= WARP:
        for turns in (1, 2, 4):
            if words * turns >= FEWEST_WORDS and (turns == 1 or words * turns <= 16):
                yield Held(layout.vector, sharers, steps, lanes, turns)
        return
    for cluster in (1, 2, 4, 8) if target.capability in (90, 100) else (1,):
        threads = team // cluster
        fits = threads <= MOST_THREADS and threads * layout.registers(steps) <= REGISTERS
        worthwhile = words >= FEWEST_WORDS if cluster == 1 else words >= 16 and threads >= 256
        if fits and worthwhile:
            yield Held(layout.vector, sharers // cluster, steps, lanes, cluster=cluster)


def _steps(vectors: int, sharers: int) -> int:
    """Lengths that share kernels are rounded up to one of two in each octave."""
    steps = max(int(ceil_div(vectors, sharers)), 1)
    grain = 1 if known(vectors) else 1 << max(steps.bit_length() - 2, 0)
    return ceil_div(steps, grain) * grain
