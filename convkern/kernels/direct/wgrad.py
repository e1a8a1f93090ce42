"""The weight gradient for few filters a group (see `templates/direct/direct_wgrad.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction, Linear
from convkern.ir.dim import Dim, ceil_div, divides, dynamic_like, static
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program, Work
from convkern.kernels import cost, reduce
from convkern.kernels.addressing import Walk, needs_64_bits, vector_length
from convkern.kernels.cost import remembered
from convkern.kernels.direct import segments
from convkern.kernels.direct.segments import LONGEST_SEGMENT, Segment

THREADS = 128
RUNS = (1, 4, 7, 8, 14)
LONGEST_SUM = 1024
"""Of one thread."""
MOST_CANDIDATES = 8
PARTS = "parts of the weights"
OUT_AXES = ("g", "k", "c", "r", "s")
"""The order of the weights within a part."""


@dataclass(frozen=True, repr=False)
class DirectWgrad(Algorithm):
    tap_rows: int
    run: int
    vector: int = 1

    name = "direct_wgrad"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        return _Kernel(problem, target, self).program(target)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        kernel = _Kernel(varying, target, self)
        is_aligned = self.vector in segments.lane_vectors(kernel.c)
        return kernel.program(target) if is_aligned and kernel.fits else None

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        kernel = _Kernel(problem, target, self)
        seconds = cost.of_threads(
            problem, target, int(kernel.blocks) * THREADS, kernel.instructions
        )
        seconds *= 1.5 if segments.is_channels_last(kernel.c) else 1  # Each load is one pixel.
        return cost.as_the_caller_sees(seconds + 3 * cost.LAUNCH, 2)


def candidates(
    problem: GemmProblem, target: Target, precision: str | None
) -> Iterator[DirectWgrad]:
    c = problem.implicit_gemm
    if not (c.is_wgrad and segments.has_few_filters(c)):
        return
    if segments.window_positions(c, 1)[-1] >= LONGEST_SEGMENT:
        return
    choices = dict.fromkeys((c.fixed("r"), 1)), RUNS, segments.lane_vectors(c)
    every = (DirectWgrad(*choice) for choice in product(*choices))
    fitting = [each for each in every if _Kernel(problem, target, each).fits]
    yield from sorted(fitting, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def sum_of_parts(c: Contraction, split_k: Dim) -> Program:
    """Adds up the buffer `PARTS` into the result."""
    results = reduce.results_in(c.out, c.sizes, OUT_AXES)._replace(rounding=c.epilogue.rounding)
    return reduce.of_parts(PARTS, c.accumulator, split_k, c.count(OUT_AXES), results)


@remembered
class _Kernel:
    def __init__(self, problem: GemmProblem, target: Target, algorithm: DirectWgrad) -> None:
        c, run, vector = problem.implicit_gemm, algorithm.run, algorithm.vector
        self.tap_rows = algorithm.tap_rows
        self.c, self.lane_axis = c, segments.lane_axis(c)
        groups = vector if self.lane_axis == "g" else 1
        positions = segments.window_positions(c, run)
        self.segment = Segment.of(
            c, c.a, positions, vector, run * static(c.a.bounds[-1].coordinate["q"])
        )
        self.run = Segment.of(c, c.b, range(run), groups, run)
        self.sums = self.tap_rows * c.fixed("s", "k") * vector
        held = self.sums + len(positions) * vector + run * groups * c.fixed("k")
        self.registers = held * problem.accumulator.itemsize // 4 + 40
        self.resident = min(max(occupancy(target, THREADS, self.registers + 24).blocks, 1), 6)

        self.jumps = {"r": self.tap_rows, self.lane_axis: vector}
        self.line_counts = {axis: c.fixed(axis) // self.jumps.get(axis, 1) for axis in "rgc"}
        self.lines = prod(self.line_counts.values())
        side_by_side = self.lines // self.line_counts["r"] if segments.is_channels_last(c) else 1
        self.lanes = min(1 << (side_by_side - 1).bit_length(), 32)
        self.runs_across = ceil_div(c.sizes["q"], run)
        self.runs = c.count(("n", "p")) * self.runs_across

        workers, teams = THREADS // self.lanes, ceil_div(self.lines, self.lanes)
        filling = min(
            2 * target.multiprocessors * self.resident // teams, self.runs // workers // 4
        )
        split_k = max(filling, ceil_div(self.runs * run, workers * LONGEST_SUM))
        self.split_k = dynamic_like(split_k, self.runs)
        self.share = ceil_div(self.runs, self.split_k)
        self.blocks = teams * self.split_k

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
            self.tap_rows * self.segment.instructions + self.c.fixed("k") * self.run.instructions
        )
        busy = self._runs_a_thread * (self.sums * self.run.length + loading + 40) + 25 * self.sums
        return busy * (1 + self.registers / 1000)

    def program(self, target: Target) -> Program:
        c, dtype = self.c, self.c.accumulator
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
        shown = "tap_rows", "resident", "split_k", "lines", "runs", "runs_across", "share"
        each = THREADS * self._runs_a_thread * self.sums * self.run.length
        launch = Launch(
            "direct/direct_wgrad.cu",
            constants | {name: getattr(self, name) for name in shown},
            {"a": c.a.name, "b": c.b.name, "parts": PARTS},
            blocks=self.blocks,
            threads=THREADS,
            shared_bytes=THREADS * dtype.itemsize,
            wide=needs_64_bits(c) or self.split_k * c.count(OUT_AXES) >= 2**31,
            work=Work.of_blocks(dtype.fma_pipe, self.blocks, each, target),
            summation=("direct_wgrad", self.run.length, self.lanes, self.split_k),
        )
        return Program((launch,)) + sum_of_parts(c, self.split_k)

    @property
    def _runs_a_thread(self) -> int:
        return ceil_div(int(self.share), THREADS // self.lanes)

    def _walks(self, forms: tuple[Linear, ...], **groups: str) -> dict[str, Walk]:
        """Along the lines, and along each named group of axes."""
        found = segments.walks(forms, self.c, line="", **groups)
        line = Walk.over(forms, self.line_counts, tuple(self.line_counts), self.jumps)
        return found | {"line": replace(line, start=found["line"].start)}


FAMILY = KernelFamily(candidates, cost.fma_bound)
