"""Channels-last wgrad for groups of few filters (see `templates/direct/staged_wgrad.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import lcm, prod

from convkern.arch.features import LINE_BYTES, WARP
from convkern.arch.target import Pipe, Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.dim import Dim, ceil_div, divides, dynamic, is_static, round_up, static
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program, Work
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels import cost
from convkern.kernels.direct import segments
from convkern.kernels.direct.wgrad import MOST_K_PER_THREAD, PARTIALS, out_axes, with_reduction
from convkern.kernels.load import halo
from convkern.kernels.load.halo import MOST_THREADS, Halo, Pair
from convkern.kernels.prepass.pack import pack

LONGEST_PATCH = 3000
"""The most FMAs in the unrolled code of one patch."""

# The cost model, fitted to timings on an H100. A thread's instructions:
TILE = 125.0
ACCUMULATOR_REDUCTION = 28.9
# The slowdown of the whole, and the seconds of each kernel on no data:
MARGIN = 0.979
LAUNCH = 1.98e-6
PARTIAL_TRAFFIC = 4.28
"""The bytes that are moved, against those of the partials."""


@dataclass(frozen=True, repr=False)
class StagedWgrad(Algorithm):
    patch: Pair
    vector: int
    tap_rows: int

    name = "staged_wgrad"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        return _kernels(problem, target, self)[0].program()

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        """The patch decides the order of a sum, but the vector and the rows of taps do not."""
        own, taps = _kernels(problem, target, self)[0], problem.implicit_gemm.fixed("r")
        for algorithm in (*(replace(self, vector=n, tap_rows=taps) for n in (4, 2, 1)), self):
            team = _Team(varying, algorithm)
            if (team.fits or algorithm is self) and team.owners * own.workers <= MOST_THREADS:
                return _StagedKernel(varying, target, team, own.tiling, own).program()
        return None

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        kernel = _kernels(problem, target, self)[0]
        launches = 2 + len(kernel.team.prepass.launches)
        return cost.as_the_caller_sees(MARGIN * kernel.seconds + launches * LAUNCH, launches)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    c = problem.implicit_gemm
    if not (c.is_wgrad and segments.has_few_filters(c) and segments.can_stage(c, target)):
        return
    choices = product(halo.PATCHES, (1, 2, 4), dict.fromkeys((c.fixed("r"), 1)))
    every = (StagedWgrad(*choice) for choice in choices)
    fitting = (each for each in every if _kernels(problem, target, each))
    yield from segments.shortlist(fitting, problem, target)


@cost.remembered
def _kernels(problem: GemmProblem, target: Target, algorithm: StagedWgrad) -> "list[_StagedKernel]":
    """A kernel for each tiling that fits, the fastest first."""
    team = _Team(problem, algorithm)
    if not team.fits:
        return []
    tilings = halo.tilings(team.c, algorithm.patch, max(2 * MOST_THREADS // team.owners, 8))
    kernels = (_StagedKernel(problem, target, team, tiling) for tiling in tilings)
    return sorted((each for each in kernels if each.resident), key=lambda each: each.seconds)


@cost.remembered
def _with_gradients_in_vectors(problem: GemmProblem) -> tuple[Program, Contraction]:
    c = problem.implicit_gemm
    return (Program(), c) if halo.lies_in_vectors(c, "b") else pack(c, "b", ("g", "k"))


class _Team:
    """The threads that between them own the accumulators of one block of `block_c` channels."""

    def __init__(self, problem: GemmProblem, algorithm: StagedWgrad) -> None:
        self.algorithm, patch, vector = algorithm, algorithm.patch, algorithm.vector
        self.prepass, self.c = _with_gradients_in_vectors(problem)
        c, itemsize = self.c, problem.dtype.itemsize
        groups, channels, filters = map(c.fixed, "gck")
        whole, tap_groups = VECTOR_BYTES // itemsize, c.fixed("r") // algorithm.tap_rows
        grouped = lcm(whole, channels * whole // min(filters & -filters, whole))
        multiple = whole if groups == 1 else grouped
        most = min(LINE_BYTES // itemsize, MOST_THREADS // tap_groups * vector)
        self.block_c = halo.block_channels(groups * channels, multiple, most)
        self.owners = self.block_c // vector * tap_groups
        used = ceil_div(vector, channels) * filters
        self.loaded_gradients = 1 << (used - 1).bit_length()
        block_filters = self.block_c // channels * filters
        self.gradients = round_up(filters, whole) if groups == 1 else block_filters
        self.accumulators = algorithm.tap_rows * c.fixed("s", "k") * vector
        held_gradients = min(patch[0], algorithm.tap_rows) * patch[1] * used
        self.registers = self.accumulators + held_gradients + 44
        # A patch that may run past the image tests each product, which doubles its code.
        self.ragged = [not divides(n, c.sizes[axis]) for axis, n in zip("pq", patch, strict=True)]
        products = self.accumulators * prod(patch) * (1 + any(self.ragged))
        skipped = (c.fixed("r") - algorithm.tap_rows) * static(c.a.bounds[-2].coordinate["r"])
        loads = static((halo.span(c, 0, patch[0]) - skipped) * halo.span(c, 1, patch[1]))
        self.fits = (
            self.block_c > 0
            and vector * itemsize >= 4
            and (channels % vector == 0 or vector % channels == 0)
            and (groups == 1 or used == self.loaded_gradients)
            and self.loaded_gradients <= whole
            and self.registers <= 220
            and products <= LONGEST_PATCH
            and loads <= 200
        )
        widening = (loads * vector + prod(patch) * used) * problem.dtype.is_half
        self.instructions = products + loads + prod(patch) + widening + 25
        """The count of the instructions for one patch."""


class _StagedKernel:
    def __init__(
        self,
        problem: GemmProblem,
        target: Target,
        team: _Team,
        tiling: tuple[Dim, Dim],
        model: "_StagedKernel | None" = None,
    ) -> None:
        """A kernel for dynamic sizes repeats the tiling, workers and split-K of its `model`."""
        self.tiling = tiling = (dynamic(tiling[0]), dynamic(tiling[1])) if model else tiling
        self.target, self.team, c = target, team, team.c
        (down, across), patches = team.algorithm.patch, prod(tiling)
        tile = down * tiling[0], across * tiling[1]
        turns = ceil_div(patches, MOST_THREADS // team.owners)
        self.workers: Dim = dynamic(model.workers) if model else ceil_div(patches, turns)
        self.threads = team.owners * self.workers
        self.pixels = Halo.under(c, team.block_c, tile)
        strides, sizes = (c.b.offset["p"], c.b.offset["q"]), (c.sizes["p"], c.sizes["q"])
        self.gradients = Halo(c.b, team.gradients, *tile, strides, sizes)
        stage_bytes = self.pixels.nbytes + self.gradients.nbytes
        self.shared_bytes = max(2 * stage_bytes, 4 * team.accumulators * (self.threads + 1))
        self.resident = halo.resident(self.threads, team.registers, self.shared_bytes, target)

        self.c_blocks = c.fixed("g", "c", *segments.outer_taps(c)) // team.block_c
        self.tiles = [*map(ceil_div, sizes, tile)]
        tiles = c.count(c.pixels[:-2]) * prod(self.tiles)
        filling = max(target.multiprocessors * self.resident // self.c_blocks, 1)
        waves = ceil_div(ceil_div(tiles, filling) * turns * down * across, 2 * MOST_K_PER_THREAD)
        self.split_k: Dim = dynamic(model.split_k) if model else min(filling * waves, tiles)
        self.patches = ceil_div(tiles, self.split_k) * turns
        """The patches that one thread takes."""
        copying = sum(box.instructions(int(self.threads)) for box in (self.pixels, self.gradients))
        per_patch = team.instructions + (copying + TILE) / int(turns)
        each = int(self.patches) * per_patch + ACCUMULATOR_REDUCTION * team.accumulators
        blocks = int(self.split_k * self.c_blocks)
        staged = int(tiles * self.c_blocks * stage_bytes)
        warps = ceil_div(int(self.threads), WARP)
        self.seconds = cost.of_staged_blocks(
            problem, target, blocks, warps, self.resident, each, staged
        )
        partial_bytes = 4 * int(self.split_k * c.count(out_axes(c)))
        self.seconds += cost.streaming(PARTIAL_TRAFFIC * partial_bytes, target)

    def program(self) -> Program:
        c, algorithm = self.team.c, self.team.algorithm
        places = dict(image=c.pixels[:-2], down="p", across="q")
        count = self.split_k * self.c_blocks
        each = self.threads * self.patches * prod(algorithm.patch) * self.team.accumulators
        launch = Launch(
            "direct/staged_wgrad.cu",
            dict(
                c=c,
                images=segments.walks(c.a.forms, c, **places, tap=segments.outer_taps(c)),
                outputs=segments.walks(c.b.forms, c, **places),
                kernel=self,
                most_threads=self.threads if is_static(self.threads) else MOST_THREADS,
                resident=self.resident if is_static(self.threads) else 1,
            ),
            {"a": c.a.name, "b": c.b.name, "partials": PARTIALS},
            blocks=count,
            threads=self.threads,
            shared_bytes=self.shared_bytes,
            pdl=True,
            work=Work.of_blocks(Pipe.FLOAT32, count, each, self.target),
            summation=("staged_wgrad", algorithm.patch, self.tiling, self.workers, self.split_k),
        )
        return self.team.prepass + with_reduction(launch, c, self.split_k)


FAMILY = KernelFamily(candidates, cost.fma_bound)
