"""What the two tensor-core families share: their math modes, and what surrounds their cores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from convkern.kernels import cost, fma, split, split_channels
from convkern.kernels.algorithm import remembered
from convkern.kernels.output import Output, rows_are_contiguous
from convkern.kernels.pack import pack
from convkern.kernels.program import Launch, Program, Work
from convkern.kernels.schedule import Schedule
from convkern.kernels.split_channels import ChannelScales
from convkern.problems import Problem
from convkern.problems.contraction import Contraction
from convkern.problems.dtypes import DType
from convkern.problems.product import Product
from convkern.problems.target import Pipe, Target
from convkern.problems.tensor import VECTOR_BYTES

SLICE_BYTES = 32
"""The depth of one instruction."""
SLAB_LINE_BYTES = 128
FEWEST_SPLIT_CHANNELS = 12


def math_modes(problem: Problem, precision: str) -> list[str]:
    """Of "half" for the 16-bit types, and of "tf32", "split" and "triple" for float32."""
    c, stated = problem.contraction, problem.statement
    if not (
        c.rows
        and c.columns
        and c.depth
        and c.count(c.depth)
        and all(t.size for t in problem.inputs)
    ):
        return []
    if problem.dtype.itemsize == 2:
        return ["half"]
    if problem.dtype is DType.FLOAT64 or precision == "ieee":
        return []
    if stated.sums_pixels:
        splits = min(stated.sizes[stated.channel(role)] for role in "ab") >= FEWEST_SPLIT_CHANNELS
    else:
        # The guard answers for a row as a whole, so a row must not hold several pixels.
        one_pixel = isinstance(problem, Product) or stated.count(stated.columns[:-1]) == 1
        plain = plain_form(problem)
        splits = one_pixel and plain.sizes[plain.depth[-1]] >= FEWEST_SPLIT_CHANNELS
    triples = stated.sums_pixels and precision == "auto"
    return ["tf32"] * (precision == "tf32") + ["split"] * splits + ["triple"] * triples


def plain_form(problem: Problem) -> Contraction:
    """The contraction whose innermost depth axis, the channels, a pre-pass can make contiguous."""
    return problem.statement if problem.statement.slides else problem.contraction


@dataclass(frozen=True)
class Operands:
    """What a core multiplies, and the pre-passes that make it so."""

    contraction: Contraction
    prepasses: Program = field(default_factory=Program)
    scales: split.Scales | ChannelScales | None = None
    unfolded: Contraction | None = None
    """Where a pre-pass has changed the axes of the rows: those by which the output goes."""
    triple: bool = False
    """Whether the core splits float32 itself (see `templates/gemm/triple.cuh`)."""

    @property
    def in_runs(self) -> bool:
        """Whether a product is made of three, whose sums move to ordinary registers every step."""
        return self.triple or self.scales is not None

    @property
    def is_guarded_by_tile(self) -> bool:
        """Whether each warp weighs its own results, so that the tile has a say in a fallback."""
        return isinstance(self.scales, split.Scales)

    def packed(self, role: str, line_bytes: int = VECTOR_BYTES) -> "Operands":
        prepass, c = pack(self.contraction, role, (self.contraction.channel(role),), line_bytes)
        return replace(self, contraction=c, prepasses=self.prepasses + prepass)

    def products(self, width: int) -> Sequence[tuple[int, int]]:
        """The pairs of slices to multiply in a stage that is `width` bytes deep."""
        return split.PRODUCTS if self.scales else [(i, i) for i in range(width // SLICE_BYTES)]

    def work(self, schedule: Schedule, slices: int, target: Target) -> Work:
        """For steps that each multiply so many pairs of slices."""
        dtype = self.contraction.a.dtype
        depth = slices * SLICE_BYTES // dtype.itemsize * (3 if self.triple else 1)
        return schedule.work(Pipe.tensor(dtype), depth, target, 3 if self.in_runs else 1)

    def program(
        self, problem: Problem, target: Target, core: Launch, schedule: Schedule
    ) -> Program:
        program = self.prepasses + Program((core,)) + schedule.finish()
        if isinstance(self.scales, ChannelScales):
            program += split_channels.guard(problem.statement)
        return program + fma.fallback(problem, target, split.FLAG) if self.scales else program

    def seconds(self, target: Target, main_pass: float, schedule: Schedule) -> float:
        passes = len(self.prepasses.launches) + bool(self.scales)
        trips = 3.3 if isinstance(self.scales, ChannelScales) else 2.2
        copies = cost.streaming(trips * self.prepasses.workspace_bytes, target)
        device = passes * cost.LAUNCH + copies + main_pass
        return cost.as_the_caller_sees(device, passes + 1 + schedule.needs_finish)


@remembered
def split_operands(problem: Problem, target: Target) -> Operands:
    if problem.statement.sums_pixels:
        prepasses, halved, channels = split_channels.split(problem.statement, target)
        return Operands(halved, prepasses, channels, channels.contraction)
    prepasses, scales = split.split(plain_form(problem))
    return Operands(scales.contraction, prepasses, scales)


def oriented_schedule(c: Contraction, tile: tuple[int, int], steps: int, wave: int) -> Schedule:
    """Its columns are those that are contiguous in the output, which may be the core's rows."""
    if rows_are_contiguous(c):
        return Schedule(c.transposed(), tile[1], tile[0], steps, wave)
    return Schedule(c, *tile, steps, wave)


def epilogue_parts(
    c: Contraction, operands: Operands, schedule: Schedule, target: Target
) -> tuple[dict[str, object], dict[str, str], tuple[str, ...]]:
    """The constants, arrays and scalars of all that follows a core's products."""
    output, scales = Output(schedule.contraction), operands.scales
    constants = dict(
        output=output,
        schedule=schedule,
        scales=scales,
        transposed=rows_are_contiguous(c),
        matrix_stores=target.capability >= 90,
    )
    arrays = output.arrays | schedule.arrays | (scales.arrays if scales else {})
    return constants, arrays, output.scalars
