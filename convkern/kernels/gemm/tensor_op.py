"""What the two tensor-core families share: math modes, pre-passes and the epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from convkern.arch.target import Target
from convkern.ir.contraction import Contraction
from convkern.ir.dim import Dim
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program, Work
from convkern.kernels import cost
from convkern.kernels.cost import remembered
from convkern.kernels.emulation import fp16x3, fp16x3_wgrad
from convkern.kernels.emulation.fp16x3_wgrad import ChannelScales
from convkern.kernels.epilogue import Output, output_is_m_major
from convkern.kernels.gemm import simt
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.split_k import reduction

SLICE_BYTES = 32
"""The bytes of K in one MMA instruction."""
SUBTILE_LINE_BYTES = 128
FEWEST_FP16X3_CHANNELS = 12


def math_modes(problem: GemmProblem, precision: str | None) -> list[str]:
    """The modes to try: "16bit" for 16-bit types; "tf32", "fp16x3" or "3xtf32" for float32."""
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
        channels = min(stated.sizes[stated.channel(role)] for role in "ab")
    else:
        # The guard answers for a row as a whole, so a row must not hold several pixels.
        one_pixel = not stated.a.bounds or stated.count(stated.n_axes[:-1]) == 1
        plain = plain_form(problem)
        channels = plain.sizes[plain.k_axes[-1]] if one_pixel else 0
    has_fp16x3 = channels >= FEWEST_FP16X3_CHANNELS
    has_3xtf32 = stated.is_wgrad and precision == "auto"
    return ["tf32"] * (precision == "tf32") + ["fp16x3"] * has_fp16x3 + ["3xtf32"] * has_3xtf32


def plain_form(problem: GemmProblem) -> Contraction:
    """The contraction whose innermost K axis, the channels, a pre-pass can make contiguous."""
    return problem.implicit_gemm if problem.implicit_gemm.slides else problem.contraction


@dataclass(frozen=True)
class Operands:
    """What a mainloop multiplies, and the pre-passes that make it so."""

    contraction: Contraction
    prepasses: Program = field(default_factory=Program)
    scales: fp16x3.Scales | ChannelScales | None = None
    unfolded: Contraction | None = None
    """The contraction that the output follows, if a pre-pass has changed the M axes."""
    is_3xtf32: bool = False
    """Whether the mainloop splits float32 itself (see `templates/emulation/tf32x3.cuh`)."""

    @property
    def in_runs(self) -> bool:
        """Whether it is FP16x3 or 3xTF32, whose accumulators are promoted after every k-tile."""
        return self.is_3xtf32 or self.scales is not None

    @property
    def is_guarded_by_tile(self) -> bool:
        """Whether each warp weighs its own results, so that the tile has a say in a fallback."""
        return isinstance(self.scales, fp16x3.Scales)

    @property
    def arrays(self) -> dict[str, str]:
        return self.scales.arrays if self.scales else {}

    def products(self, width: int) -> Sequence[tuple[int, int]]:
        """The pairs of slices to multiply in a stage with `width` bytes of K."""
        return fp16x3.PRODUCTS if self.scales else [(i, i) for i in range(width // SLICE_BYTES)]

    def work(self, schedule: Schedule, slices: int, target: Target) -> Work:
        """The load on the tensor cores, if a k-tile multiplies so many pairs of slices."""
        dtype = self.contraction.a.dtype
        tile_k = slices * SLICE_BYTES // dtype.itemsize * (3 if self.is_3xtf32 else 1)
        return schedule.work(dtype.tensor_pipe, tile_k, target, 3 if self.in_runs else 1)

    def epilogue(
        self, c: Contraction, schedule: Schedule, target: Target
    ) -> tuple[dict[str, object], Output]:
        """The template's constants for all that follows the MMAs, and the output among them."""
        output = Output(schedule.contraction)
        constants: dict[str, object] = dict(output=output, schedule=schedule, scales=self.scales)
        constants |= dict(transposed=output_is_m_major(c), matrix_stores=target.features.stmatrix)
        return constants, output

    def program(
        self, problem: GemmProblem, target: Target, mainloop: Launch, schedule: Schedule
    ) -> Program:
        program = self.prepasses + Program((mainloop,)) + reduction(schedule)
        if isinstance(self.scales, ChannelScales):
            program += fp16x3_wgrad.guard(self.scales.stated, target)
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


def oriented_schedule(c: Contraction, tile: TileShape, k_tiles: Dim, wave: int) -> Schedule:
    """The schedule whose N is contiguous in the output, even if that is the mainloop's M."""
    if output_is_m_major(c):
        return Schedule(c.transposed(), tile[1], tile[0], k_tiles, wave)
    return Schedule(c, *tile, k_tiles, wave)
