"""What the two tensor-core families share: their math modes, and what surrounds their cores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from convkern.arch.target import Target
from convkern.ir.contraction import Contraction
from convkern.ir.dim import Dim
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program, Work
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels import cost
from convkern.kernels.cost import remembered
from convkern.kernels.emulation import fp16x3, fp16x3_wgrad
from convkern.kernels.emulation.fp16x3_wgrad import ChannelScales
from convkern.kernels.epilogue import Output, rows_are_contiguous
from convkern.kernels.gemm import simt
from convkern.kernels.gemm.scheduler import Schedule
from convkern.kernels.gemm.split_k import reduction
from convkern.kernels.prepass.pack import pack

SLICE_BYTES = 32
"""The depth of one instruction."""
SUBTILE_LINE_BYTES = 128
FEWEST_FP16X3_CHANNELS = 12


def math_modes(problem: GemmProblem, precision: str | None) -> list[str]:
    """Of "16bit" for the 16-bit types, and of "tf32", "fp16x3" and "3xtf32" for float32."""
    c, stated = problem.contraction, problem.implicit_gemm
    if not (c.m_axes and c.n_axes and c.k_axes and c.k and all(t.size for t in problem.inputs)):
        return []
    if len(stated.a.bounds) > 2:  # Their loads and pre-passes know windows of two axes.
        return []
    if problem.dtype.is_half:
        return ["16bit"]
    if problem.dtype is DType.FLOAT64 or precision == "ieee":
        return []
    if stated.is_wgrad:
        splits = min(stated.sizes[stated.channel(role)] for role in "ab") >= FEWEST_FP16X3_CHANNELS
    else:
        # The guard answers for a row as a whole, so a row must not hold several pixels.
        one_pixel = not stated.a.bounds or stated.count(stated.n_axes[:-1]) == 1
        plain = plain_form(problem)
        splits = one_pixel and plain.sizes[plain.k_axes[-1]] >= FEWEST_FP16X3_CHANNELS
    triples = stated.is_wgrad and precision == "auto"
    return ["tf32"] * (precision == "tf32") + ["fp16x3"] * splits + ["3xtf32"] * triples


def plain_form(problem: GemmProblem) -> Contraction:
    """The contraction whose innermost depth axis, the channels, a pre-pass can make contiguous."""
    return problem.implicit_gemm if problem.implicit_gemm.slides else problem.contraction


@dataclass(frozen=True)
class Operands:
    """What a core multiplies, and the pre-passes that make it so."""

    contraction: Contraction
    prepasses: Program = field(default_factory=Program)
    scales: fp16x3.Scales | ChannelScales | None = None
    unfolded: Contraction | None = None
    """Where a pre-pass has changed the axes of the rows: those by which the output goes."""
    is_3xtf32: bool = False
    """Whether the core splits float32 itself (see `templates/emulation/tf32x3.cuh`)."""

    @property
    def in_runs(self) -> bool:
        """Whether a product is made of three, whose sums move to ordinary registers every step."""
        return self.is_3xtf32 or self.scales is not None

    @property
    def is_guarded_by_tile(self) -> bool:
        """Whether each warp weighs its own results, so that the tile has a say in a fallback."""
        return isinstance(self.scales, fp16x3.Scales)

    def packed(self, role: str, line_bytes: int = VECTOR_BYTES) -> "Operands":
        prepass, c = pack(self.contraction, role, (self.contraction.channel(role),), line_bytes)
        return replace(self, contraction=c, prepasses=self.prepasses + prepass)

    def products(self, width: int) -> Sequence[tuple[int, int]]:
        """The pairs of slices to multiply in a stage that is `width` bytes deep."""
        return fp16x3.PRODUCTS if self.scales else [(i, i) for i in range(width // SLICE_BYTES)]

    def work(self, schedule: Schedule, slices: int, target: Target) -> Work:
        """For steps that each multiply so many pairs of slices."""
        dtype = self.contraction.a.dtype
        depth = slices * SLICE_BYTES // dtype.itemsize * (3 if self.is_3xtf32 else 1)
        return schedule.work(dtype.tensor_pipe, depth, target, 3 if self.in_runs else 1)

    def program(
        self, problem: GemmProblem, target: Target, mainloop: Launch, schedule: Schedule
    ) -> Program:
        program = self.prepasses + Program((mainloop,)) + reduction(schedule)
        if isinstance(self.scales, ChannelScales):
            program += fp16x3_wgrad.guard(problem.implicit_gemm)
        return program + simt.fallback(problem, target, fp16x3.FLAG) if self.scales else program

    def seconds(self, target: Target, main_pass: float, schedule: Schedule) -> float:
        passes = len(self.prepasses.launches) + bool(self.scales)
        trips = 3.3 if isinstance(self.scales, ChannelScales) else 2.2
        copies = cost.streaming(trips * self.prepasses.workspace_bytes, target)
        device = passes * cost.LAUNCH + copies + main_pass
        return cost.as_the_caller_sees(device, passes + 1 + schedule.needs_reduction)


@remembered
def fp16x3_operands(problem: GemmProblem, target: Target) -> Operands:
    if problem.implicit_gemm.is_wgrad:
        prepasses, halved, channels = fp16x3_wgrad.split(problem.implicit_gemm, target)
        return Operands(halved, prepasses, channels, channels.contraction)
    prepasses, scales = fp16x3.split(plain_form(problem))
    return Operands(scales.contraction, prepasses, scales)


def oriented_schedule(c: Contraction, tile: tuple[int, int], k_tiles: Dim, wave: int) -> Schedule:
    """Its columns are those that are contiguous in the output, which may be the core's rows."""
    if rows_are_contiguous(c):
        return Schedule(c.transposed(), tile[1], tile[0], k_tiles, wave)
    return Schedule(c, *tile, k_tiles, wave)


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
        matrix_stores=target.features.stmatrix,
    )
    arrays = output.arrays | schedule.arrays | (scales.arrays if scales else {})
    return constants, arrays, output.scalars
