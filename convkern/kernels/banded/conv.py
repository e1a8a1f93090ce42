"""Depthwise fprop and dgrad with large filters (see `templates/banded/banded_conv.cu`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dim import ceil_div, dynamic_like
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.banded import mainloop
from convkern.kernels.banded.box import AXES
from convkern.kernels.banded.mainloop import STRIPS, Correlation, Mainloop, Patch
from convkern.kernels.direct.segments import shortlist
from convkern.kernels.epilogue import cost as epilogue_cost
from convkern.kernels.epilogue.output import Output

MOST_WARPS = 8
SHARED_PATCH, SHARED_CHANNELS = (4, 32), 8


@dataclass(frozen=True, repr=False)
class Banded(Algorithm):
    patch: Patch
    channels: int
    transposed: bool = False

    name = "banded"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        return _ConvKernel(problem, target, self).program()

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        """Neither the patch nor the channels of a block affect the rounding."""
        usual = replace(self, patch=SHARED_PATCH, channels=SHARED_CHANNELS)
        kernels = (_ConvKernel(varying, target, each) for each in (usual, self))
        return next((kernel.program() for kernel in kernels if kernel.resident), None)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        kernel = _ConvKernel(problem, target, self)
        piece = kernel.results.piece
        atomics = epilogue_cost.atomics(problem.implicit_gemm, int(piece.row * piece.column))
        seconds = max(kernel.seconds(problem, int(kernel.blocks), 1), atomics)
        return cost.as_the_caller_sees(seconds + cost.LAUNCH, 1)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Algorithm]:
    c = problem.implicit_gemm
    if not mainloop.serves(c, target):
        return
    choices = product(mainloop.PATCHES, mainloop.CHANNELS, mainloop.orientations(c))
    every = (Banded(*choice) for choice in choices)
    fitting = (each for each in every if _ConvKernel(problem, target, each).resident)
    yield from shortlist(fitting, problem, target)


@cost.remembered
class _ConvKernel(Mainloop):
    def __init__(self, problem: GemmProblem, target: Target, algorithm: Banded) -> None:
        c, patch, channels = problem.implicit_gemm, algorithm.patch, algorithm.channels
        correlation = Correlation(c, algorithm.transposed)
        results = correlation.array(c.out, correlation.result_axes)
        # The strips that a short image leaves over go to further images.
        needed = ceil_div(int(results.sizes.row), patch[0])
        strips = dynamic_like(min(1 << (needed - 1).bit_length(), STRIPS), *results.sizes)
        taps, warps = correlation.taps.sizes._replace(channel=channels), min(channels, MOST_WARPS)
        super().__init__(target, correlation, results, patch, strips, taps, warps)
        self.blocks = prod(self.results.counts)

    def program(self) -> Program:
        axes, piece = dict(zip(AXES, self.correlation.result_axes, strict=True)), self.results.piece
        run = ("g", piece.channel) if piece.channel > 1 else (axes["column"], piece.column)
        output = Output(self.correlation.c, (run[0], int(run[1])))
        moves = {name: [form[axis] for form in output.forms] for name, axis in axes.items()}
        constants = dict(output=output, start=[form.start for form in output.forms], moves=moves)
        launch = self.launch("banded/banded_conv.cu", constants, output.arrays, self.blocks, 1, ())
        return Program((replace(launch, scalars=output.scalars),))


FAMILY = KernelFamily(candidates, mainloop.lower_bound)
