"""Lines of any length, which are read twice (see `templates/softmax/streamed.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass

from convkern.kernels import cost
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.program import Launch, Program
from convkern.kernels.softmax.layout import SLOT_BYTES, Layout
from convkern.problems.sizes import ceil_div, like
from convkern.problems.softmax import Softmax
from convkern.problems.target import Target


@dataclass(frozen=True, repr=False)
class Streamed(Algorithm):
    vector: int
    threads: int
    steps: int
    """The vectors that a thread loads at once."""
    lanes: int = 1
    fill: int = 0
    """Lines are cut until each multiprocessor has this many blocks. Cuts take workspace."""

    def pieces(self, layout: Layout) -> int:
        return ceil_div(layout.vectors, self.threads // self.lanes * self.steps)

    def cuts(self, layout: Layout, target: Target) -> int:
        wanted = self.fill * target.multiprocessors // max(layout.teams(self.lanes), 1)
        return max(min(wanted, self.pieces(layout)), 1)

    def build(self, problem: Softmax, target: Target) -> Program:
        layout = Layout(problem, self.vector)
        teams = layout.teams(self.lanes)
        cuts = like(self.cuts(layout, target), teams, problem.length) if self.fill else 1

        def launch(*buffers: str, sums: bool, writes: bool) -> Launch:
            return layout.launch(
                "streamed",
                dict(steps=self.steps, pieces=self.pieces(layout), cuts=cuts)
                | dict(sums=sums, writes=writes, long_sums=True),
                lanes=self.lanes,
                workers=self.threads // self.lanes,
                threads=self.threads,
                registers=layout.registers(self.steps) + 16,
                blocks=teams * cuts,
                buffers=buffers,
            )

        if not self.fill:
            return Program((launch(sums=True, writes=True),))
        passes = launch("parts", sums=True, writes=False), launch("parts", sums=False, writes=True)
        return Program(passes, {"parts": teams * self.lanes * layout.bundle * cuts * SLOT_BYTES})

    def estimate(self, problem: Softmax, target: Target) -> float:
        moved = sum(each.stored_bytes for each in (*problem.tensors, *problem.inputs))
        layout = Layout(problem, self.vector)
        blocks = layout.teams(self.lanes) * self.cuts(layout, target)
        busy = min(max(blocks, 1) * self.threads / 1024 / target.multiprocessors, 1)
        return cost.extra_pass(moved / busy, target) + cost.LAUNCH * bool(self.fill)


def candidates(problem: Softmax, target: Target) -> Iterator[Streamed]:
    layout = Layout.choices(problem)[-1]
    counts = layout.lane_counts()
    for lanes in [n for n in counts if n >= min(8, counts[-1])]:
        for threads in (256, 512, 1024):
            for words in (16, 32):
                steps = max(words // layout.words(1), 1)
                if threads * (layout.registers(steps) + 16) > 65536:
                    continue
                whole = Streamed(layout.vector, threads, steps, lanes)
                if whole.pieces(layout) > 1 or (threads, words) == (256, 16):
                    yield whole
                for fill in (1024 // threads, 2048 // threads, 4096 // threads):
                    cut = Streamed(layout.vector, threads, steps, lanes, fill)
                    if cut.cuts(layout, target) > 1:
                        yield cut
