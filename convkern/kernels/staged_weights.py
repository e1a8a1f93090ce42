"""The channels-last weight gradient of few filters (see `templates/conv/staged_weights.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import lcm, prod

from convkern.kernels import blocks, cost, segments
from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.blocks import MOST_THREADS, Block
from convkern.kernels.direct_weights import LONGEST_SUM, OUT_AXES, PARTS, sum_of_parts
from convkern.kernels.gather import LINE_BYTES, WARP
from convkern.kernels.pack import pack
from convkern.kernels.program import Launch, Program, Work
from convkern.problems import Problem
from convkern.problems.contraction import Contraction
from convkern.problems.convolution import Pair
from convkern.problems.sizes import RunTime, ceil_div, divides, known, round_up
from convkern.problems.target import Pipe, Target
from convkern.problems.tensor import VECTOR_BYTES

LONGEST_PATCH = 3000
"""In multiply-adds."""
MOST_CANDIDATES = 8


@dataclass(frozen=True, repr=False)
class StagedWeights(Algorithm):
    patch: Pair
    vector: int
    tap_rows: int

    def build(self, problem: Problem, target: Target) -> Program:
        return _kernels(problem, target, self)[0].program()

    def _share(self, problem: Problem, varying: Problem, target: Target) -> Program | None:
        """The patch decides the order of a sum, but the vector and the rows of taps do not."""
        own, taps = _kernels(problem, target, self)[0], problem.statement.sizes["r"]
        for algorithm in (*(replace(self, vector=n, tap_rows=taps) for n in (4, 2, 1)), self):
            team = _Team(varying, algorithm)
            if (team.fits or algorithm is self) and team.owners * own.workers <= MOST_THREADS:
                return _Kernel(varying, target, team, own.tiling, own).program()
        return None

    def estimate(self, problem: Problem, target: Target) -> float:
        kernel = _kernels(problem, target, self)[0]
        launches = 2 + len(kernel.prepass.launches)
        return cost.as_the_caller_sees(kernel.seconds + launches * cost.LAUNCH, launches)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[StagedWeights]:
    c = problem.statement
    if not (c.sums_pixels and segments.has_few_filters(c) and blocks.can_stage(c, target)):
        return
    choices = product(blocks.PATCHES, (1, 2, 4), dict.fromkeys((c.sizes["r"], 1)))
    every = (StagedWeights(*choice) for choice in choices)
    fitting = [each for each in every if _kernels(problem, target, each)]
    yield from sorted(fitting, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


@remembered
def _kernels(problem: Problem, target: Target, algorithm: StagedWeights) -> "list[_Kernel]":
    """One for each tiling that fits, the fastest first."""
    team = _Team(problem, algorithm)
    if not team.fits:
        return []
    tilings = blocks.tilings(team.c, algorithm.patch, max(2 * MOST_THREADS // team.owners, 8))
    kernels = (_Kernel(problem, target, team, tiling) for tiling in tilings)
    return sorted((each for each in kernels if each.resident), key=lambda each: each.seconds)


@remembered
def _with_gradients_in_vectors(problem: Problem) -> tuple[Program, Contraction]:
    c = problem.statement
    return (Program(), c) if blocks.lies_in_vectors(c, "b") else pack(c, "b", ("g", "k"))


class _Team:
    """The threads that own the sums of one slab of channels between them."""

    def __init__(self, problem: Problem, algorithm: StagedWeights) -> None:
        self.algorithm, patch, vector = algorithm, algorithm.patch, algorithm.vector
        self.prepass, self.c = _with_gradients_in_vectors(problem)
        c, itemsize = self.c, problem.dtype.itemsize
        groups, channels, filters = (c.sizes[axis] for axis in "gck")
        whole, tap_groups = VECTOR_BYTES // itemsize, c.sizes["r"] // algorithm.tap_rows
        multiple = (
            whole if groups == 1 else lcm(whole, channels * whole // min(filters & -filters, whole))
        )
        most = min(LINE_BYTES // itemsize, MOST_THREADS // tap_groups * vector)
        self.slab = blocks.slab(groups * channels, multiple, most)
        self.owners = self.slab // vector * tap_groups
        used = ceil_div(vector, channels) * filters
        self.loaded_gradients = 1 << (used - 1).bit_length()
        self.gradients = (
            round_up(filters, whole) if groups == 1 else self.slab // channels * filters
        )
        self.sums = algorithm.tap_rows * c.count(("s", "k")) * vector
        self.registers = self.sums + min(patch[0], algorithm.tap_rows) * patch[1] * used + 44
        # A patch that may run past the image tests each product, which doubles its code.
        self.ragged = [not divides(n, c.sizes[axis]) for axis, n in zip("pq", patch, strict=True)]
        ragged = any(self.ragged)
        self.fits = (
            self.slab > 0
            and vector * itemsize >= 4
            and (channels % vector == 0 or vector % channels == 0)
            and (groups == 1 or used == self.loaded_gradients)
            and self.loaded_gradients <= whole
            and self.registers <= 220
            and self.sums * prod(patch) * (1 + ragged) <= LONGEST_PATCH
            and self._loads <= 200
        )
        widening = (self._loads * vector + prod(patch) * used) * (itemsize == 2)
        products = self.sums * prod(patch) * (1 + ragged)
        self.instructions = products + self._loads + prod(patch) + widening + 25
        """Of one patch."""

    @property
    def _loads(self) -> int:
        c, (down, across) = self.c, self.algorithm.patch
        skipped = (c.sizes["r"] - self.algorithm.tap_rows) * c.a.bounds[0].coordinate["r"]
        return (blocks.span(c, 0, down) - skipped) * blocks.span(c, 1, across)


class _Kernel:
    def __init__(
        self,
        problem: Problem,
        target: Target,
        team: _Team,
        tiling: Pair,
        model: "_Kernel | None" = None,
    ) -> None:
        """A kernel that is shared among sizes repeats the cuts of a `model`."""
        self.tiling = tiling = (RunTime(tiling[0]), RunTime(tiling[1])) if model else tiling
        self.target, self.team, self.prepass, c = target, team, team.prepass, team.c
        (down, across), patches = team.algorithm.patch, prod(tiling)
        tile = down * tiling[0], across * tiling[1]
        turns = ceil_div(patches, MOST_THREADS // team.owners)
        self.workers: int = RunTime(model.workers) if model else ceil_div(patches, turns)
        self.threads = team.owners * self.workers
        self.pixels = Block.under(c, team.slab, tile)
        strides, sizes = (c.b.offset["p"], c.b.offset["q"]), (c.sizes["p"], c.sizes["q"])
        self.gradients = Block(c.b, team.gradients, *tile, strides, sizes)
        stage_bytes = self.pixels.nbytes + self.gradients.nbytes
        self.shared_bytes = max(2 * stage_bytes, 4 * team.sums * self.threads)
        self.resident = blocks.resident(self.threads, team.registers, self.shared_bytes, target)

        self.slabs = c.count(("g", "c")) // team.slab
        self.tiles = [*map(ceil_div, sizes, tile)]
        tiles = c.sizes["n"] * prod(self.tiles)
        filling = max(target.multiprocessors * self.resident // self.slabs, 1)
        waves = ceil_div(ceil_div(tiles, filling) * turns * down * across, 2 * LONGEST_SUM)
        self.cuts: int = RunTime(model.cuts) if model else min(filling * waves, tiles)
        self.patches = ceil_div(tiles, self.cuts) * turns
        """Of one thread."""
        copying = sum(each.instructions(self.threads) for each in (self.pixels, self.gradients))
        each = self.patches * (team.instructions + (copying + 60) / turns) + 12 * team.sums
        staged = tiles * self.slabs * stage_bytes
        warps = ceil_div(self.threads, WARP)
        self.seconds = cost.of_staged_blocks(
            problem, target, self.cuts * self.slabs, warps, self.resident, each, staged
        )

    def program(self) -> Program:
        c, algorithm = self.team.c, self.team.algorithm
        places = dict(image="n", down="p", across="q")
        count = self.cuts * self.slabs
        each = self.threads * self.patches * prod(algorithm.patch) * self.team.sums
        launch = Launch(
            "conv/staged_weights.cu",
            dict(
                c=c,
                images=segments.walks(c.a.forms, c, **places),
                outputs=segments.walks(c.b.forms, c, **places),
                loaded_gradients=self.team.loaded_gradients,
                patch=algorithm.patch,
                vector=algorithm.vector,
                tap_rows=algorithm.tap_rows,
                pixels=self.pixels,
                gradients=self.gradients,
                cuts=self.cuts,
                workers=self.workers,
                owners=self.team.owners,
                tiles=self.tiles,
                tiling=self.tiling,
                ragged=self.team.ragged,
                most_threads=self.threads if known(self.threads) else MOST_THREADS,
                resident=self.resident if known(self.threads) else 1,
            ),
            {"a": c.a.name, "b": c.b.name, "parts": PARTS},
            blocks=count,
            threads=self.threads,
            shared_bytes=self.shared_bytes,
            wide=needs_64_bits(c) or self.cuts * c.count(OUT_AXES) >= 2**31,
            work=Work.of_blocks(Pipe.FLOAT32, count, each, self.target),
            summation=("staged_weights", algorithm.patch, self.tiling, self.workers, self.cuts),
        )
        return self.prepass + Program((launch,)) + sum_of_parts(c, self.cuts)
