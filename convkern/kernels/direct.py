"""Depthwise layers, small groups and few filters (see `templates/conv/direct.cu`)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.kernels import cost, segments
from convkern.kernels.addressing import needs_64_bits, vector_length
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.output import Output
from convkern.kernels.pack import pack
from convkern.kernels.program import Launch, Program, Work
from convkern.kernels.segments import LONGEST_SEGMENT, Segment
from convkern.problems import Problem
from convkern.problems.contraction import Contraction
from convkern.problems.sizes import ceil_div
from convkern.problems.target import REGISTERS, Pipe, Target

THREADS = 128
PATCHES = tuple(product((1, 2, 4), (1, 4, 7, 8, 14)))
SHARED_PATCHES = ((2, 4), (1, 1))
LONGEST_SUM = 2048
TALLEST_WINDOW = 128
"""A thread goes through all rows of its windows, those between the taps too."""
LONGEST_LOOP = 3200
"""In multiply-adds, beyond which the image rows are not unrolled."""
MOST_CANDIDATES = 8


@dataclass(frozen=True, repr=False)
class Direct(Algorithm):
    patch: tuple[int, int]
    vector: int = 1

    def build(self, problem: Problem, target: Target) -> Program:
        thread = Thread(problem, self)
        return _program(thread, target, skips_padding=not thread.unrolled)

    def _share(self, problem: Problem, varying: Problem, target: Target) -> Program | None:
        return shared(varying, target, self.vector, not Thread(problem, self).unrolled)

    def estimate(self, problem: Problem, target: Target) -> float:
        """Few warps fit beside many registers, and then hide little of the loads' latency."""
        thread = Thread(problem, self)
        launches = 1 + len(thread.prepass.launches)
        seconds = cost.of_threads(problem, target, thread.count, thread.instructions)
        seconds *= 1 + thread.registers / (500 if thread.channels_last else 2000)
        return cost.as_the_caller_sees(seconds + launches * cost.LAUNCH, launches)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Direct]:
    c = problem.statement
    if not serves(c):
        return
    vectors = [*segments.lane_vectors(form(problem))][:2]
    every = (Direct(patch, vector) for patch, vector in product(PATCHES, vectors))
    fitting = [each for each in every if Thread(problem, each).fits]
    yield from sorted(fitting, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def shared(varying: Problem, target: Target, vector: int, skips_padding: bool) -> Program | None:
    """The patch has no say in the order of a sum, and neither has a vector of groups."""
    vectors = [*segments.lane_vectors(form(varying))]
    if segments.lane_axis(form(varying)) != "g" and vector in vectors:
        vectors = [vector]
    for patch, length in product(SHARED_PATCHES, vectors):
        if (thread := Thread(varying, Direct(patch, length))).fits:
            return _program(thread, target, skips_padding)
    return None


def _program(thread: "Thread", target: Target, skips_padding: bool) -> Program:
    resident = min(REGISTERS // (THREADS * (thread.registers + 24)), 6)
    constants = dict(order=thread.order, resident=resident, skips_padding=skips_padding)
    blocks = ceil_div(thread.count, THREADS)
    launch = thread.launch("conv/direct.cu", constants, blocks, THREADS, target)
    return thread.prepass + Program((launch,))


def serves(c: Contraction) -> bool:
    if c.sums_pixels or not segments.has_few_filters(c) or c.count(c.depth) > LONGEST_SUM:
        return False
    height = (c.sizes["r"] - 1) * c.a.bounds[0].coordinate["r"]
    return segments.window_positions(c, 1)[-1] < LONGEST_SEGMENT and height < TALLEST_WINDOW


@remembered
def form(problem: Problem) -> Contraction:
    """Only a group's filters are columns, and the groups are the innermost of the batch."""
    c = problem.statement
    others = tuple(axis for axis in c.batch + c.columns[:-1] if axis != "g")
    return replace(c, batch=(*others, "g"), columns=c.columns[-1:])


@remembered
class Thread:
    """The work on one patch (see `templates/conv/patch.cuh`)."""

    def __init__(self, problem: Problem, algorithm: Direct, staged: bool = False) -> None:
        c, self.patch, self.prepass = form(problem), algorithm.patch, Program()
        self.channels_last = segments.is_channels_last(c)
        if self.channels_last:  # Neighbouring threads must find their weights side by side.
            self.prepass, c = pack(c, "b", ("g", c.depth[-1]))
        self.c = c
        self.groups = algorithm.vector if segments.lane_axis(c) == "g" else 1
        spacing = self.patch[1] * c.a.bounds[-1].coordinate["q"]
        positions = segments.window_positions(c, self.patch[1])
        self.segment = Segment.of(c, c.a, positions, algorithm.vector, spacing)
        self.sums = prod(self.patch) * c.count(c.columns) * self.groups
        words = problem.dtype.accumulator.itemsize // 4
        self.registers = words * (self.sums + len(positions) * algorithm.vector) + 48
        self.staged, self.unrolled = staged, self._unrolls(staged)
        if staged and self.unrolled:  # A filter row is held until each row of the patch has had it.
            held = min(self.patch[0], c.sizes["r"]) * c.count(("s", *c.columns)) * algorithm.vector
            self.registers = self.sums + held + len(positions) * algorithm.vector + 16

        batch = ("batch", c.count(c.batch) // self.groups, self.groups)
        down, across = (
            (name, ceil_div(c.sizes[axis], size), size)
            for name, axis, size in zip(("down", "across"), "pq", self.patch, strict=True)
        )
        inner = (batch, across, down) if self.channels_last else (across, down, batch)
        self.order = (*inner, ("image", c.sizes["n"], 1))
        """Of the threads, fastest first: the index of a corner, its count and its step."""
        self.count = prod(count for _, count, _ in self.order)

    @property
    def fits(self) -> bool:
        down = self.c.a.bounds[0].coordinate
        dense = (down["r"] <= 2 and down["p"] <= 4) or self.patch[0] == 1
        return dense and self.registers <= 200 and self.segment.length <= LONGEST_SEGMENT

    @property
    def instructions(self) -> float:
        c, vector = self.c, self.segment.vector
        down = c.a.bounds[0].coordinate
        rows = (self.patch[0] - 1) * down["p"] + (c.sizes["r"] - 1) * down["r"] + 1
        weights = c.count(("r", "s", *c.columns)) * (1 if self.unrolled else self.patch[0])
        tests = 2 * len(self.segment.loads) + 6
        loading = rows * (self.segment.instructions + 6 - tests * self.staged) + weights * (
            2 + vector / 2
        )
        rounds = c.sizes[c.depth[-1]] * self.groups / vector
        return self.sums * c.count(c.depth) + rounds * loading + 2 * self.sums + 80

    def launch(
        self, template: str, own: Mapping[str, object], blocks: int, threads: int, target: Target
    ) -> Launch:
        c, output, channel = self.c, Output(self.c), self.c.depth[-1:]
        pixels = dict(batch=c.batch, image="n", down="p", across="q")
        taps = dict(tap_down="r", tap_across="s", filter=c.columns)
        constants = dict(
            c=c,
            output=output,
            pixels=self.segment,
            images=segments.walks(c.a.forms, c, **pixels, channel=channel),
            filters=segments.walks(c.b.forms, c, batch=c.batch, channel=channel, **taps),
            results=segments.walks(output.forms, c, **pixels, filter=c.columns, group="g"),
            patch=self.patch,
            groups=self.groups,
            stored=self._stored_vectors(),
            unrolled=self.unrolled,
        )
        each = threads * self.sums * c.count(c.depth)
        return Launch(
            template,
            {**constants, **own},
            {"a": c.a.name, "b": c.b.name} | output.arrays,
            blocks=blocks,
            threads=threads,
            wide=needs_64_bits(c),
            work=Work.of_blocks(Pipe.plain(c.a.dtype), blocks, each, target),
            # Rows of padding add only zeros, unless a weight is not finite.
            summation=("direct", self.segment.vector // self.groups, own["skips_padding"]),
        )

    def _unrolls(self, staged: bool) -> bool:
        c = self.c
        weights = c.count(("r", "s", *c.columns)) * self.segment.vector
        small = weights * prod(self.patch) <= LONGEST_LOOP and (
            staged or self.registers + weights <= 170
        )
        return small and c.a.bounds[0].coordinate["r"] <= 2

    def _stored_vectors(self) -> dict[str, int]:
        c = self.c
        sizes = {axis: c.sizes[axis] for axis in c.batch + c.rows + c.columns if c.sizes[axis] > 1}
        held = {"q": self.patch[1], c.columns[0]: c.count(c.columns), "g": self.groups}
        lengths = [
            vector_length(c.out, sizes, axis, count & -count) if axis in sizes else 1
            for axis, count in held.items()
        ]
        return dict(zip("qkg", lengths, strict=True))
