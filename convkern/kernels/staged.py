"""Channels-last depthwise layers and small groups (see `templates/conv/staged.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import lcm, prod

from convkern.kernels import blocks, cost, direct, segments
from convkern.kernels.algorithm import Algorithm, remembered
from convkern.kernels.blocks import MOST_THREADS, Block
from convkern.kernels.direct import Direct
from convkern.kernels.gather import LINE_BYTES, WARP
from convkern.kernels.program import Program
from convkern.problems import Problem
from convkern.problems.convolution import Pair
from convkern.problems.sizes import ceil_div
from convkern.problems.target import Target
from convkern.problems.tensor import VECTOR_BYTES

MOST_CANDIDATES = 8


@dataclass(frozen=True, repr=False)
class Staged(Algorithm):
    patch: Pair
    vector: int

    def build(self, problem: Problem, target: Target) -> Program:
        return _kernels(problem, target, self)[0].program()

    def _share(self, problem: Problem, varying: Problem, target: Target) -> Program | None:
        return direct.shared(varying, target, self.vector, skips_padding=False)

    def estimate(self, problem: Problem, target: Target) -> float:
        seconds = _kernels(problem, target, self)[0].seconds
        return cost.as_the_caller_sees(seconds + 2 * cost.LAUNCH, 2)


def candidates(problem: Problem, target: Target, precision: str) -> Iterator[Staged]:
    c = problem.statement
    if not (direct.serves(c) and c.sizes["g"] > 1 and blocks.can_stage(c, target)):
        return
    vectors = [*segments.lane_vectors(direct.form(problem))]
    every = (Staged(*choice) for choice in product(blocks.PATCHES, vectors))
    fitting = [each for each in every if _kernels(problem, target, each)]
    yield from sorted(fitting, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


@remembered
def _kernels(problem: Problem, target: Target, algorithm: Staged) -> "list[_Kernel]":
    """One for each tiling that fits, the fastest first."""
    thread = direct.Thread(problem, Direct(algorithm.patch, algorithm.vector), True)
    c, itemsize = thread.c, problem.dtype.itemsize
    channels = c.sizes[c.depth[-1]]
    multiple = lcm(VECTOR_BYTES // itemsize, channels * thread.groups)
    slab = blocks.slab(c.sizes["g"] * channels, multiple, LINE_BYTES // itemsize)
    if not (slab and thread.fits):
        return []
    tilings = blocks.tilings(c, algorithm.patch, MOST_THREADS * channels * thread.groups // slab)
    kernels = (_Kernel(problem, target, thread, slab, tiling) for tiling in tilings)
    return sorted((each for each in kernels if each.resident > 1), key=lambda each: each.seconds)


class _Kernel:
    def __init__(
        self, problem: Problem, target: Target, thread: direct.Thread, slab: int, tiling: Pair
    ) -> None:
        self.target, self.thread, self.patches, c = target, thread, tiling, thread.c
        groups = slab // c.sizes[c.depth[-1]]
        self.threads = groups // thread.groups * prod(self.patches)
        tile = thread.patch[0] * self.patches[0], thread.patch[1] * self.patches[1]
        self.block = Block.under(c, slab, tile)
        self.resident = blocks.resident(
            self.threads, thread.registers + 16, self.block.nbytes, target
        )
        self.order = (
            ("batch", c.count(c.batch) // groups, groups),
            ("across", ceil_div(c.sizes["q"], tile[1]), tile[1]),
            ("down", ceil_div(c.sizes["p"], tile[0]), tile[0]),
            ("image", c.sizes["n"], 1),
        )
        self.blocks = prod(count for _, count, _ in self.order)
        each = thread.instructions + self.block.instructions(self.threads)
        warps, staged = ceil_div(self.threads, WARP), self.blocks * self.block.nbytes
        self.seconds = cost.of_staged_blocks(
            problem, target, self.blocks, warps, self.resident - 1, each, staged
        )

    def program(self) -> Program:
        thread = self.thread
        constants = dict(
            staged=self.block,
            patches=self.patches,
            positions=thread.segment.positions,
            order=self.order,
            resident=self.resident,
            skips_padding=False,
        )
        launch = thread.launch("conv/staged.cu", constants, self.blocks, self.threads, self.target)
        return thread.prepass + Program((replace(launch, shared_bytes=self.block.nbytes),))
