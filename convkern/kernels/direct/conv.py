"""Depthwise layers, small groups and few filters (see `templates/direct/direct_conv.cu`)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import ceil, gcd, prod

from convkern.arch.features import SECTOR_BYTES, WARP
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction, Operand, merge_axes
from convkern.ir.dim import Dim, ceil_div, static
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program, Work
from convkern.kernels import cost
from convkern.kernels.addressing import (
    distance,
    lines_touched,
    needs_64_bits,
    places_of_a_warp,
    vector_length,
)
from convkern.kernels.direct import segments
from convkern.kernels.direct.segments import LONGEST_SEGMENT, Segment
from convkern.kernels.epilogue import cost as epilogue_cost
from convkern.kernels.epilogue.function import Function
from convkern.kernels.epilogue.output import Output
from convkern.kernels.prepass.pack import pack

THREADS = 128
PATCHES = tuple(product((1, 2, 4), (1, 2, 4, 7, 8, 14)))
SHARED_PATCHES = ((2, 4), (1, 1))
MOST_K, SHORT_K = 2048, 32
FILTER_BLOCKS = 8, 16, 32
MOST_RESULTS = 32
"""The most results of one group at one place: its filters, times the phases of a strided dgrad."""
TALLEST_WINDOW = 128
"""The most image rows under a filter. A thread visits all, those between dilated taps too."""
LONGEST_LOOP = 3200
"""The most FMAs in a loop over image rows that is unrolled."""

# The cost model, fitted to timings on an H100. A thread's instructions:
THREAD = 17.9
ROW = 41.5
WEIGHT = 1.33
RESULT = 2.4
# The share that each register adds, as fewer warps then hide the loads' latency:
REGISTER = 0.00158
CHANNELS_LAST_REGISTER = 0.00365
SCATTERED_STORE = 0.946
"""The cost of a sector that a store fills only in part, against one that passes through memory."""
BLOCK_START = 1.22e-9
"""The seconds from one block's start to the next's, which bound a kernel of very short threads."""
LAUNCH = 1.1e-6
"""The seconds of each kernel on no data."""


@dataclass(frozen=True, repr=False)
class Direct(Algorithm):
    patch: tuple[int, int]
    vector: int = 1
    filters: int = 0
    """If not 0, a thread takes only so many of a group's filters."""

    name = "direct"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        thread = Thread(problem, self)
        return _program(thread, target, skips_padding=not thread.unrolled)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        return shared(
            varying, target, self.vector, not Thread(problem, self).unrolled, self.filters
        )

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        thread = Thread(problem, self)
        launches = 1 + len(thread.prepass.launches)
        resident = THREADS * _resident(thread, target)
        seconds = cost.of_threads(problem, target, int(thread.count), resident, thread.work)
        register = CHANNELS_LAST_REGISTER if thread.channels_last else REGISTER
        seconds *= 1 + register * thread.registers
        if thread.scatter > 1:
            sectors = SCATTERED_STORE * thread.scatter * problem.result.stored_bytes
            seconds = cost.overlapped(seconds, cost.streaming(sectors, target))
        seconds = max(
            seconds, BLOCK_START * int(thread.count) / THREADS, thread.atomics(thread.sharers)
        )
        return cost.as_the_caller_sees(seconds + launches * LAUNCH, launches)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    if not serves(problem):
        return
    c = form(problem)
    blocks = (0,) if segments.has_few_filters(c) else [n for n in FILTER_BLOCKS if n <= c.n]
    choices = product(PATCHES, segments.lane_vectors(c), blocks)
    every = (Direct(*choice) for choice in choices)
    fitting = (each for each in every if Thread(problem, each).fits)
    yield from segments.shortlist(fitting, problem, target)


def shared(
    varying: GemmProblem, target: Target, vector: int, skips_padding: bool, filters: int = 0
) -> Program | None:
    """A kernel for dynamic sizes. Neither the patch nor a vector of groups affects the rounding."""
    vectors = [*segments.lane_vectors(form(varying))]
    if segments.lane_axis(form(varying)) != "g" and vector in vectors:
        vectors = [vector]
    for patch, length in product(SHARED_PATCHES, vectors):
        if (thread := Thread(varying, Direct(patch, length, filters))).fits:
            return _program(thread, target, skips_padding)
    return None


def _program(thread: "Thread", target: Target, skips_padding: bool) -> Program:
    resident = _resident(thread, target)
    constants = dict(order=thread.order, resident=resident, skips_padding=skips_padding)
    constants |= dict(sharers=thread.sharers)
    blocks = ceil_div(thread.count, THREADS)
    launch = thread.launch("direct/direct_conv.cu", constants, blocks, THREADS, target)
    return thread.prepass + Program((launch,))


def _resident(thread: "Thread", target: Target) -> int:
    return min(occupancy(target, THREADS, thread.registers + 24).blocks, 6)


def serves(problem: GemmProblem) -> bool:
    c = problem.implicit_gemm
    if c.is_wgrad or not (len(problem.parts) == 1 or problem.whole_gemms):
        return False
    c = form(problem)
    is_narrow = segments.has_few_filters(c) and c.k <= MOST_K and c.n <= MOST_RESULTS
    if not (is_narrow or _has_one_channel(c)):
        return False
    return (c.fixed("r") - 1) * static(c.a.bounds[-2].coordinate["r"]) < TALLEST_WINDOW


def _has_one_channel(c: Contraction) -> bool:
    """Such a layer is all stores, and has too short a K for a GEMM's pipeline."""
    is_plain = bool(c.a.bounds) and all(c.sizes.values()) and c.count(c.batch + c.phases) == 1
    return is_plain and len(c.n_axes) == 1 and c.sizes[c.k_axes[-1]] == 1 and c.k <= SHORT_K


@cost.remembered
def form(problem: GemmProblem) -> Contraction:
    """The implicit GEMM with a group's filters in N, and the groups innermost in the batch.

    If the phases of a strided dgrad differ in their taps, N has all those of a plane, and so one
    launch does.
    """
    if len(problem.parts) > 1:
        c = next(c for pixels, c in problem.whole_gemms.items() if prod(pixels[:-2]) == 1)
        in_n = c.n_axes
    else:
        c = problem.implicit_gemm
        in_n = tuple(axis for axis in c.n_axes if axis not in c.phases)
    others = tuple(axis for axis in c.batch + c.n_axes if axis not in ("g", *in_n))
    return replace(c, batch=(*others, "g"), n_axes=in_n)


@cost.remembered
class Thread:
    """One thread's work on its patch of the output (see `templates/direct/patch.cuh`)."""

    def __init__(self, problem: GemmProblem, algorithm: Direct, staged: bool = False) -> None:
        c, self.patch, self.prepass = form(problem), algorithm.patch, Program()
        self.channels_last = segments.is_channels_last(c)
        if self.channels_last:  # Neighbouring threads must find their weights side by side.
            self.prepass, c = pack(c, "b", ("g", c.k_axes[-1]))
        if algorithm.filters:
            c = c.split(c.n_axes[0], "blocks of filters", algorithm.filters)
            c = replace(c, batch=("blocks of filters", *c.batch))
        self.c = c = segments.with_short_rows(c)
        self.staged, self.channel_axes = staged, (*segments.outer_taps(c), c.k_axes[-1])
        self.groups = algorithm.vector if segments.lane_axis(c) == "g" else 1
        spacing = self.patch[1] * static(c.a.bounds[-1].coordinate["q"])
        positions = segments.window_positions(c, self.patch[1])
        self.segment = Segment.of(c, c.a, positions, algorithm.vector, spacing)
        self.accumulators = prod(self.patch) * c.fixed(*c.n_axes) * self.groups
        self.weights = _weights(c)
        self.products = prod(self.patch) * self.groups * self.weights * c.fixed(*self.channel_axes)
        words = problem.accumulator.itemsize // 4
        self.registers = words * (self.accumulators + len(positions) * algorithm.vector) + 48
        self.unrolled = self._unrolls()
        if staged and self.unrolled:  # A filter row is held until each row of the patch has had it.
            rows = min(self.patch[0], c.fixed("r"))
            held = rows * self.weights // c.fixed("r") * algorithm.vector
            self.registers = self.accumulators + held + len(positions) * algorithm.vector + 16

        batch = ("batch", c.count(c.batch) // self.groups, self.groups)
        down, across = (
            (name, ceil_div(c.sizes[axis], size), size)
            for name, axis, size in zip(("down", "across"), "pq", self.patch, strict=True)
        )
        pixels = across, down, ("plane", c.count(segments.planes(c)), 1)
        inner = (batch, *pixels) if self.channels_last else (*pixels, batch)
        self.order = (*inner, ("image", c.sizes["n"], 1))
        """The order of the threads, fastest first: each field of `Corner`, its count and step."""
        self.count = prod(count for _, count, _ in self.order)

    @property
    def fits(self) -> bool:
        down = self.c.a.bounds[-2].coordinate
        dense = (static(down["r"]) <= 2 and static(down["p"]) <= 4) or self.patch[0] == 1
        return dense and self.registers <= 200 and self.segment.length <= LONGEST_SEGMENT

    @property
    def instructions(self) -> float:
        vector = self.segment.vector
        tests = 2 * len(self.segment.loads) + 6
        per_row = self.segment.instructions + ROW - tests * self.staged
        loading = self._rows * per_row + self._weight_loads * (WEIGHT + vector / 2)
        result = RESULT + Function(self.c.epilogue, self.c.accumulator).instructions
        return self.products + self._rounds * loading + result * self.accumulators + THREAD

    def atomics(self, sharers: int) -> float:
        return epilogue_cost.atomics(self.c, prod(self.patch) << sharers.bit_count())

    @property
    def work(self) -> cost.ThreadWork:
        pixels = self._rows * len(self.segment.loads) * self._lines(self.c.a)
        lines = self._rounds * (pixels + self._weight_loads * self._lines(self.c.b))
        waits = self._rounds * (1 if self.unrolled else self._rows)
        return cost.ThreadWork(self.instructions, lines, waits)

    @property
    def scatter(self) -> float:
        """The sectors that a warp's store touches, for each sector of results."""
        across = self.patch[1] * distance(self.c.out, "q")
        stored = prod(self._stored_vectors().values())
        sector = SECTOR_BYTES // self.c.out.dtype.itemsize
        return 1 if self.channels_last else max(min(across, sector) / stored, 1)

    @property
    def sharers(self) -> int:
        """The bits of a lane in which threads of the same channels differ, for any reductions."""
        counts = [int(count) for _, count, _ in self.order]
        if not self.c.epilogue.channels:
            return 0
        return lanes_apart(counts[0]) if self.channels_last else gcd(prod(counts[:3]), WARP) - 1

    def launch(
        self, template: str, own: Mapping[str, object], blocks: Dim, threads: int, target: Target
    ) -> Launch:
        c, stored, channel = self.c, self._stored_vectors(), self.channel_axes
        runs = ("g", stored["g"]), (c.n_axes[-1], stored["k"]), ("q", stored["q"])
        output = Output(c, next((run for run in runs if run[1] > 1), runs[-1]))
        pixels = dict(batch=c.batch, image="n", plane=segments.planes(c), down="p", across="q")
        taps = dict(tap_down="r", tap_across="s", filter=c.n_axes)
        constants = dict(
            c=c,
            output=output,
            channel_axes=channel,
            pixels=self.segment,
            images=segments.walks(c.a.forms, c, **pixels, channel=channel),
            filters=segments.walks(c.b.forms, c, batch=c.batch, channel=channel, **taps),
            results=segments.walks(output.forms, c, **pixels, filter=c.n_axes, group="g"),
            patch=self.patch,
            groups=self.groups,
            stored=stored,
            unrolled=self.unrolled,
        )
        return Launch(
            template,
            {**constants, **own},
            {"a": c.a.name, "b": c.b.name} | output.arrays,
            blocks=blocks,
            threads=threads,
            scalars=output.scalars,
            wide=needs_64_bits(c),
            pdl=True,
            work=Work.of_blocks(c.a.dtype.fma_pipe, blocks, threads * self.products, target),
            # Rows of padding add only zeros, unless a weight is not finite.
            summation=("direct", self.segment.vector // self.groups, own["skips_padding"]),
        )

    @property
    def _rows(self) -> int:
        """Those of the image that a patch reads."""
        down, taps = self.c.a.bounds[-2].coordinate, self.c.fixed("r")
        return (self.patch[0] - 1) * static(down["p"]) + (taps - 1) * static(down["r"]) + 1

    @property
    def _weight_loads(self) -> int:
        return self.weights * (1 if self.unrolled else self.patch[0])

    def _lines(self, operand: Operand) -> int:
        """The cache lines that one load of a warp touches."""
        axes = dict(batch="g", down="p", across="q", plane="z", image="n")
        grid = [(n, step * distance(operand, axes[name])) for name, n, step in self.order[::-1]]
        return lines_touched(operand, places_of_a_warp(grid))

    @property
    def _rounds(self) -> float:
        """How often it reads them, each time for other channels or outer taps."""
        return self.c.fixed(*self.channel_axes) * self.groups / self.segment.vector

    def _unrolls(self) -> bool:
        c = self.c
        weights = self.weights * self.segment.vector
        small = weights * prod(self.patch) <= LONGEST_LOOP
        fits = self.staged or self.registers + weights <= 170
        return small and fits and static(c.a.bounds[-2].coordinate["r"]) <= 2

    def _stored_vectors(self) -> dict[str, int]:
        """Those along N run on to the next place, if the results do."""
        c, last = self.c, self.c.n_axes[-1]
        sizes = {axis: c.sizes[axis] for axis in c.batch + c.m_axes + c.n_axes if c.sizes[axis] > 1}

        def longest(axis: str, held: int) -> int:
            return vector_length(c.out, sizes, axis, held & -held) if axis in sizes else 1

        q, k, g = map(longest, ("q", last, "g"), (self.patch[1], c.fixed(last), self.groups))
        is_whole = k == c.sizes[last] > 1 and "q" in sizes
        if is_whole and merge_axes(("q", last), sizes, c.out.forms) == (last,):
            del sizes["q"]
            q = max(longest(last, self.patch[1] * k) // k, 1)
        return {"q": q, "k": k, "g": g}


def lanes_apart(period: int) -> int:
    """The bits of a lane that can change while its remainder by a period stays."""
    return WARP - period if period and WARP % period == 0 else 0


def _weights(c: Contraction) -> int:
    """How many weights one channel has in a group. Taps outside the filter are skipped."""
    bounds = (each for each in c.b.bounds if each.coordinate["r"] or each.coordinate["s"])
    shares = (min(static(each.limit) / c.fixed(*each.coordinate.steps), 1) for each in bounds)
    return ceil(round(c.fixed("r", "s", *c.n_axes) * prod(shares), 6))


FAMILY = KernelFamily(candidates, cost.fma_bound)
