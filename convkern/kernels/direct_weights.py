"""The weight gradient for few filters a group (see `templates/conv/direct_weights.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.kernels import cost, reduce, segments
from convkern.kernels.addressing import Walk, needs_64_bits, vector_length
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.program import Launch, Program, Work
from convkern.kernels.segments import LONGEST_SEGMENT, Segment
from convkern.problems import Problem
from convkern.problems.contraction import Contraction, Linear
from convkern.problems.sizes import ceil_div, divides, like
from convkern.problems.target import REGISTERS, Pipe, Target

THREADS = 128
RUNS = (1, 4, 7, 8, 14)
LONGEST_SUM = 1024
"""Of one thread."""
MOST_CANDIDATES = 8
PARTS = "parts of the weights"
OUT_AXES = ("g", "k", "c", "r", "s")
"""The order of the weights within a part."""


@dataclass(frozen=True, repr=False)
class DirectWeights(Algorithm):
    tap_rows: int
    run: int
    vector: int = 1

    def build(self, problem: Problem, target: Target) -> Program:
        return _Kernel(problem, target, self).program(target)

    def _share(self, problem: Problem, varying: Problem, target: Target) -> Program | None:
        kernel = _Kernel(varying, target, self)
        is_aligned = self.vector in segments.lane_vectors(kernel.c)
        return kernel.program(target) if is_aligned and kernel.fits else None

    def estimate(self, problem: Problem, target: Target) -> float:
        kernel = _Kernel(problem, target, self)
        seconds = cost.of_threads(problem, target, kernel.blocks * THREADS, kernel.instructions)
        seconds *= 1.5 if segments.is_channels_last(kernel.c) else 1  # Each load is one pixel.
        return cost.as_the_caller_sees(seconds + 3 * cost.LAUNCH, 2)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[DirectWeights]:
    c = problem.statement
    if not (c.sums_pixels and segments.has_few_filters(c)):
        return
    if segments.window_positions(c, 1)[-1] >= LONGEST_SEGMENT:
        return
    choices = dict.fromkeys((c.sizes["r"], 1)), RUNS, segments.lane_vectors(c)
    every = (DirectWeights(*choice) for choice in product(*choices))
    fitting = [each for each in every if _Kernel(problem, target, each).fits]
    yield from sorted(fitting, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def sum_of_parts(c: Contraction, cuts: int) -> Program:
    """Adds up the buffer `PARTS` into the result."""
    places = segments.walks(c.out.forms, c, line=OUT_AXES)["line"]
    return reduce.of_parts(PARTS, cuts, c.count(OUT_AXES), c.out, places)


@remembered
class _Kernel:
    def __init__(self, problem: Problem, target: Target, algorithm: DirectWeights) -> None:
        c, run, vector = problem.statement, algorithm.run, algorithm.vector
        self.tap_rows = algorithm.tap_rows
        self.c, self.lane_axis = c, segments.lane_axis(c)
        groups = vector if self.lane_axis == "g" else 1
        positions = segments.window_positions(c, run)
        self.segment = Segment.of(c, c.a, positions, vector, run * c.a.bounds[-1].coordinate["q"])
        self.run = Segment.of(c, c.b, range(run), groups, run)
        self.sums = self.tap_rows * c.count(("s", "k")) * vector
        held = self.sums + len(positions) * vector + run * groups * c.sizes["k"]
        self.registers = held * problem.dtype.accumulator.itemsize // 4 + 40
        self.resident = min(max(REGISTERS // (THREADS * (self.registers + 24)), 1), 6)

        self.jumps = {"r": self.tap_rows, self.lane_axis: vector}
        self.line_counts = {axis: c.sizes[axis] // self.jumps.get(axis, 1) for axis in "rgc"}
        self.lines = prod(self.line_counts.values())
        side_by_side = self.lines // self.line_counts["r"] if segments.is_channels_last(c) else 1
        self.lanes = min(1 << (side_by_side - 1).bit_length(), 32)
        self.runs_across = ceil_div(c.sizes["q"], run)
        self.runs = c.count(("n", "p")) * self.runs_across

        workers, teams = THREADS // self.lanes, ceil_div(self.lines, self.lanes)
        filling = min(
            2 * target.multiprocessors * self.resident // teams, self.runs // workers // 4
        )
        cuts = max(filling, ceil_div(self.runs * run, workers * LONGEST_SUM))
        self.cuts = like(cuts, self.runs)
        self.share = ceil_div(self.runs, self.cuts)
        self.blocks = teams * self.cuts

    @property
    def fits(self) -> bool:
        c, groups = self.c, self.run.vector
        sizes = {axis: size for axis, size in c.sizes.items() if size > 1}
        in_vectors = groups == 1 or vector_length(c.b, sizes, "g", groups) == groups
        return in_vectors and self.registers <= 210 and self.segment.length <= LONGEST_SEGMENT

    @property
    def instructions(self) -> float:
        """Of one thread."""
        loading = (
            self.tap_rows * self.segment.instructions + self.c.sizes["k"] * self.run.instructions
        )
        busy = self._runs_a_thread * (self.sums * self.run.length + loading + 40) + 25 * self.sums
        return busy * (1 + self.registers / 1000)

    def program(self, target: Target) -> Program:
        c, dtype = self.c, self.c.out.dtype.accumulator
        dense = Linear({axis: c.count(OUT_AXES[i + 1 :]) for i, axis in enumerate(OUT_AXES)})
        pixels = dict(row="np", across="q")
        constants = dict(
            c=c,
            pixels=self.segment,
            gradients=self.run,
            images=self._walks(c.a.forms, **pixels, tap_down="r"),
            gradient_walks=self._walks(c.b.forms, **pixels, filter="k"),
            parts=self._walks((dense,), tap="rs", filter="k", lane=self.lane_axis),
            ragged=not divides(self.run.length, c.sizes["q"]),
            lanes=self.lanes,
            workers=THREADS // self.lanes,
        )
        shown = "tap_rows", "resident", "cuts", "lines", "runs", "runs_across", "share"
        each = THREADS * self._runs_a_thread * self.sums * self.run.length
        launch = Launch(
            "conv/direct_weights.cu",
            constants | {name: getattr(self, name) for name in shown},
            {"a": c.a.name, "b": c.b.name, "parts": PARTS},
            blocks=self.blocks,
            threads=THREADS,
            shared_bytes=THREADS * dtype.itemsize,
            wide=needs_64_bits(c) or self.cuts * c.count(OUT_AXES) >= 2**31,
            work=Work.of_blocks(Pipe.plain(dtype), self.blocks, each, target),
            summation=("direct_weights", self.run.length, self.lanes, self.cuts),
        )
        return Program((launch,)) + sum_of_parts(c, self.cuts)

    @property
    def _runs_a_thread(self) -> int:
        return ceil_div(self.share, THREADS // self.lanes)

    def _walks(self, forms: tuple[Linear, ...], **groups: str) -> dict[str, Walk]:
        """Along the lines, and along each named group of axes."""
        found = segments.walks(forms, self.c, line="", **groups)
        line = Walk.over(forms, self.line_counts, tuple(self.line_counts), self.jumps)
        return found | {"line": replace(line, start=found["line"].start)}
