"""Channels-last depthwise layers and small groups (see `templates/direct/staged_conv.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import lcm, prod

from convkern.arch.features import LINE_BYTES, WARP
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div, static
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels import cost
from convkern.kernels.direct import conv, segments
from convkern.kernels.direct.conv import Direct
from convkern.kernels.load import halo
from convkern.kernels.load.halo import MOST_THREADS, Halo, Pair

# The slowdown of the whole, and the seconds of both kernels on no data, fitted on an H100:
MARGIN = 1.15
LAUNCHES = 2.59e-6


@dataclass(frozen=True, repr=False)
class Staged(Algorithm):
    patch: Pair
    vector: int

    name = "staged"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        return _kernels(problem, target, self)[0].program()

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        return conv.shared(varying, target, self.vector, skips_padding=False)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        seconds = _kernels(problem, target, self)[0].seconds
        return cost.as_the_caller_sees(MARGIN * seconds + LAUNCHES, 2)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    if not conv.serves(problem):
        return
    if (c := conv.form(problem)).fixed("g") == 1 or not segments.can_stage(c, target):
        return
    choices = product(halo.PATCHES, segments.lane_vectors(c))
    every = (Staged(*choice) for choice in choices)
    fitting = (each for each in every if _kernels(problem, target, each))
    yield from segments.shortlist(fitting, problem, target)


@cost.remembered
def _kernels(problem: GemmProblem, target: Target, algorithm: Staged) -> "list[_ConvKernel]":
    """A kernel for each tiling that fits, the fastest first."""
    thread = conv.Thread(problem, Direct(algorithm.patch, algorithm.vector), staged=True)
    c, itemsize = thread.c, problem.dtype.itemsize
    channels = c.fixed(c.k_axes[-1])
    multiple = lcm(VECTOR_BYTES // itemsize, channels * thread.groups)
    block_c = halo.block_channels(c.fixed("g") * channels, multiple, LINE_BYTES // itemsize)
    if not (block_c and thread.fits):
        return []
    tilings = halo.tilings(c, algorithm.patch, MOST_THREADS * channels * thread.groups // block_c)
    kernels = (_ConvKernel(problem, target, thread, block_c, tiling) for tiling in tilings)
    return sorted((each for each in kernels if each.resident > 1), key=lambda each: each.seconds)


class _ConvKernel:
    def __init__(
        self, problem: GemmProblem, target: Target, thread: conv.Thread, block_c: int, tiling: Pair
    ) -> None:
        self.target, self.thread, self.patches, c = target, thread, tiling, thread.c
        groups = block_c // c.fixed(c.k_axes[-1])
        self.threads = groups // thread.groups * prod(self.patches)
        tile = thread.patch[0] * self.patches[0], thread.patch[1] * self.patches[1]
        self.halo = Halo.under(c, block_c, tile)
        self.planes = c.fixed(*segments.outer_taps(c))
        self.shared_bytes = self.planes * static(self.halo.nbytes)
        registers = thread.registers + 16
        self.resident = halo.resident(self.threads, registers, self.shared_bytes, target)
        self.order = (
            ("batch", c.count(c.batch) // groups, groups),
            ("across", ceil_div(c.sizes["q"], tile[1]), tile[1]),
            ("down", ceil_div(c.sizes["p"], tile[0]), tile[0]),
            ("plane", c.count(segments.planes(c)), 1),
            ("image", c.sizes["n"], 1),
        )
        self.blocks = static(prod(count for _, count, _ in self.order))
        each = thread.instructions + self.planes * self.halo.instructions(self.threads)
        warps, staged = ceil_div(self.threads, WARP), self.blocks * self.shared_bytes
        has_sharers = c.epilogue.channels and self.threads % WARP == 0
        self.sharers = conv.lanes_apart(groups // thread.groups) if has_sharers else 0
        seconds = cost.of_staged_blocks(
            problem, target, self.blocks, warps, self.resident - 1, each, staged
        )
        self.seconds = max(seconds, thread.atomics(self.sharers))

    def program(self) -> Program:
        thread, template = self.thread, "direct/staged_conv.cu"
        constants = dict(kernel=self, skips_padding=False, sharers=self.sharers)
        launch = thread.launch(template, constants, self.blocks, self.threads, self.target)
        return thread.prepass + Program((replace(launch, shared_bytes=self.shared_bytes),))


FAMILY = KernelFamily(candidates, cost.fma_bound)
