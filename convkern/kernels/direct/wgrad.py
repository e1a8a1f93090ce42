"""Direct wgrad for groups of few filters (see `templates/direct/direct_wgrad.cu`)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.arch.features import WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Axes, Contraction, Linear, Operand
from convkern.ir.dim import Dim, ceil_div, divides, dynamic_like, static
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program, Work
from convkern.kernels import cost, reduce
from convkern.kernels.addressing import (
    Walk,
    distance,
    lines_touched,
    needs_64_bits,
    places_of_a_warp,
    vector_length,
)
from convkern.kernels.direct import segments
from convkern.kernels.direct.segments import LONGEST_SEGMENT, Segment

THREADS = 128
RUNS = (1, 4, 7, 8, 14)
MOST_K_PER_THREAD = 1024
"""The most terms that one accumulator takes, beyond which K is split further."""
PARTIALS = "partials of the weights"

# The cost model, fitted to timings on an H100. A thread's instructions:
LOAD = 1.39
RUN = 39.3
ACCUMULATOR_REDUCTION = 57.5
# The share that each register adds, and the slowdown where each load brings one pixel:
REGISTER = 0.00407
CHANNELS_LAST = 1.28
FURTHER_PASS = 0.218
"""The share of the arrays that each further group of tap rows reads from memory again."""
LAUNCHES = 3.16e-6
"""The seconds of both kernels on no data."""


@dataclass(frozen=True, repr=False)
class DirectWgrad(Algorithm):
    tap_rows: int
    run: int
    vector: int = 1

    name = "direct_wgrad"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        return _WgradKernel(problem, target, self).program(target)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        kernel = _WgradKernel(varying, target, self)
        is_aligned = self.vector in segments.lane_vectors(kernel.c)
        return kernel.program(target) if is_aligned and kernel.fits else None

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        kernel = _WgradKernel(problem, target, self)
        threads, resident = int(kernel.blocks) * THREADS, kernel.resident * THREADS
        seconds = cost.of_threads(problem, target, threads, resident, kernel.work)
        seconds *= CHANNELS_LAST if segments.is_channels_last(kernel.c) else 1
        return cost.as_the_caller_sees(seconds + LAUNCHES, 2)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    c = problem.implicit_gemm
    if not (c.is_wgrad and segments.has_few_filters(c)):
        return
    choices = dict.fromkeys((c.fixed("r"), 1)), RUNS, segments.lane_vectors(c)
    every = (DirectWgrad(*choice) for choice in product(*choices))
    fitting = (each for each in every if _WgradKernel(problem, target, each).fits)
    yield from segments.shortlist(fitting, problem, target)


def out_axes(c: Contraction) -> Axes:
    """The order of the weights within one split's partials."""
    return "g", "k", "c", *c.window[:-1]


def with_reduction(launch: Launch, c: Contraction, split_k: Dim) -> Program:
    """A launch that writes `PARTIALS`, followed by their split-K reduction into the output."""
    weights = c.count(out_axes(c))
    launch = replace(launch, wide=needs_64_bits(c) or split_k * weights >= 2**31)
    to = reduce.Destination.of(c.out, c.sizes, out_axes(c), c.epilogue.rounding)
    return Program((launch,)) + reduce.of_partials(PARTIALS, c.accumulator, split_k, weights, to)


def _partials(c: Contraction) -> Operand:
    axes = out_axes(c)
    steps = {axis: c.count(axes[i + 1 :]) for i, axis in enumerate(axes)}
    return Operand(PARTIALS, c.accumulator, Linear(steps))


@cost.remembered
class _WgradKernel:
    def __init__(self, problem: GemmProblem, target: Target, algorithm: DirectWgrad) -> None:
        self.stated = problem.implicit_gemm
        c = segments.with_short_rows(replace(self.stated, out=_partials(self.stated)))
        self.tap_rows, run, vector = algorithm.tap_rows, algorithm.run, algorithm.vector
        self.c, self.lane_axis = c, segments.lane_axis(c)
        groups = vector if self.lane_axis == "g" else 1
        positions = segments.window_positions(c, run)
        spacing = run * static(c.a.bounds[-1].coordinate["q"])
        self.segment = Segment.of(c, c.a, positions, vector, spacing)
        self.run = Segment.of(c, c.b, range(run), groups, run)
        self.accumulators = self.tap_rows * c.fixed("s", "k") * vector
        held = self.accumulators + len(positions) * vector + run * groups * c.fixed("k")
        self.registers = held * problem.accumulator.itemsize // 4 + 40
        self.resident = min(max(occupancy(target, THREADS, self.registers + 24).blocks, 1), 6)

        self.jumps = {"r": self.tap_rows, self.lane_axis: vector}
        # Outer taps read the same memory, so they run together unless the lanes need the channels.
        outer, is_last = segments.outer_taps(c), segments.is_channels_last(c)
        axes = (*outer, *"rgc") if is_last else (*"rgc", *outer)
        self.line_counts = {axis: c.fixed(axis) // self.jumps.get(axis, 1) for axis in axes}
        self.lines = prod(self.line_counts.values())
        side_by_side = self.line_counts["g"] * self.line_counts["c"] if is_last else 1
        self.lanes = min(1 << (side_by_side - 1).bit_length(), 32)
        self.runs_across = ceil_div(c.sizes["q"], run)
        self.runs = c.count(c.pixels[:-1]) * self.runs_across

        workers, teams = THREADS // self.lanes, ceil_div(self.lines, self.lanes)
        wanted = 2 * target.multiprocessors * self.resident // teams
        filling = min(wanted, self.runs // workers // 4)
        split_k = max(filling, ceil_div(self.runs * run, workers * MOST_K_PER_THREAD))
        self.split_k = dynamic_like(split_k, self.runs)
        self.share = ceil_div(self.runs, self.split_k)
        self.runs_per_thread = ceil_div(int(self.share), workers)
        self.blocks = teams * self.split_k

    @property
    def fits(self) -> bool:
        c, groups = self.c, self.run.vector
        sizes = {axis: size for axis, size in c.sizes.items() if size > 1}
        in_vectors = groups == 1 or vector_length(c.b, sizes, "g", groups) == groups
        return in_vectors and self.registers <= 210 and self.segment.length <= LONGEST_SEGMENT

    @property
    def instructions(self) -> float:
        """The count of one thread's instructions, weighted by its register pressure."""
        pixels = self.tap_rows * self.segment.instructions
        loading = pixels + self.c.fixed("k") * self.run.instructions
        per_run = self.accumulators * self.run.length + LOAD * loading + RUN
        busy = self.runs_per_thread * per_run + ACCUMULATOR_REDUCTION * self.accumulators
        return busy * (1 + REGISTER * self.registers)

    @property
    def work(self) -> cost.ThreadWork:
        c, touched = self.c, 0.0
        for segment, count in ((self.segment, self.tap_rows), (self.run, c.fixed("k"))):
            operand = segment.operand
            workers = WARP // self.lanes, self.run.length * distance(operand, "q")
            places = places_of_a_warp([workers, (self.lanes, segment.vector)])
            touched += count * len(segment.loads) * lines_touched(operand, places)
        runs, passes = self.runs_per_thread, 1 + FURTHER_PASS * (self.line_counts["r"] - 1)
        return cost.ThreadWork(self.instructions, runs * touched, runs, passes)

    def program(self, target: Target) -> Program:
        c, dtype = self.c, self.c.accumulator
        pixels = dict(row=c.pixels[:-1], across="q")
        constants = dict(
            c=c,
            kernel=self,
            images=self._walks(c.a.forms, **pixels, tap_down="r"),
            gradient_walks=self._walks(c.b.forms, **pixels, filter="k"),
            partials=self._walks(c.out.forms, tap="rs", filter="k", lane=self.lane_axis),
            weights=self.stated.count(out_axes(self.stated)),
            ragged=not divides(self.run.length, c.sizes["q"]),
            lanes=self.lanes,
            workers=THREADS // self.lanes,
        )
        each = THREADS * self.runs_per_thread * self.accumulators * self.run.length
        launch = Launch(
            "direct/direct_wgrad.cu",
            constants,
            {"a": c.a.name, "b": c.b.name, "partials": PARTIALS},
            blocks=self.blocks,
            threads=THREADS,
            shared_bytes=THREADS * dtype.itemsize,
            pdl=True,
            work=Work.of_blocks(dtype.fma_pipe, self.blocks, each, target),
            summation=("direct_wgrad", self.run.length, self.lanes, self.split_k),
        )
        return with_reduction(launch, self.stated, self.split_k)

    def _walks(self, forms: tuple[Linear, ...], **groups: Sequence[str]) -> dict[str, Walk]:
        """The walk along the lines, and one along each named group of axes."""
        found = segments.walks(forms, self.c, line="", **groups)
        line = Walk.over(forms, self.line_counts, tuple(self.line_counts), self.jumps)
        return found | {"line": replace(line, start=found["line"].start)}


FAMILY = KernelFamily(candidates, cost.fma_bound)
