"""What the two tensor-core families share: math modes, pre-passes and the epilogue."""

from dataclasses import dataclass, field

from convkern.arch.features import SECTOR_BYTES
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction
from convkern.ir.dim import Dim
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Program, Work
from convkern.kernels import cost
from convkern.kernels.epilogue.output import Output, output_is_m_major, with_columns_contiguous
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.split_k import reduction

SLICE_BYTES = 32
"""The bytes of K in one MMA instruction."""
COPY_LAUNCH = 1.61e-6
COPY_TRAFFIC = 1.95
"""The bytes that a pre-pass moves, against those that it writes."""
SCATTERED_BYTE = 0.809
"""The bytes that it costs to leave out one between two results."""
FEW_CHANNELS = 1.23
"""How much slower a mainloop is on a copy whose pixels are a vector or less."""


def math_modes(problem: GemmProblem, precision: str | None) -> list[str]:
    """The modes to try: "16bit" for 16-bit types, "tf32" or "3xtf32" for float32, or "fp64"."""
    c, stated = problem.contraction, problem.implicit_gemm
    if not (c.m_axes and c.n_axes and c.k_axes and c.k and all(t.size for t in problem.inputs)):
        return []
    if problem.dtype.is_half:
        return ["16bit"]
    if problem.dtype is DType.FLOAT64:
        return ["fp64"]
    if precision == "tf32":
        return ["tf32"]
    return ["3xtf32"] if stated.is_wgrad and precision == "auto" else []


def plain_form(problem: GemmProblem) -> Contraction:
    """The contraction whose innermost K axis, the channels, a pre-pass can make contiguous."""
    return problem.implicit_gemm if problem.implicit_gemm.slides else problem.contraction


@dataclass(frozen=True)
class Operands:
    """What a mainloop multiplies, and the pre-passes that make it so."""

    contraction: Contraction
    prepasses: Program = field(default_factory=Program)
    unfolded: Contraction | None = None
    """The contraction that the output follows, if a pre-pass has changed the M axes."""
    is_3xtf32: bool = False
    """Whether the mainloop splits float32 itself (see `templates/emulation/tf32x3.cuh`)."""
    has_few_channels: bool = False

    def work(self, schedule: Schedule, slices: int, target: Target) -> Work:
        """The load on the tensor cores, if a k-tile has so many slices."""
        dtype, products = self.contraction.a.dtype, 3 if self.is_3xtf32 else 1
        tile_k = slices * SLICE_BYTES // dtype.itemsize
        return schedule.work(dtype.tensor_pipe, products * tile_k, target, products)

    def epilogue(
        self, c: Contraction, schedule: Schedule, target: Target
    ) -> tuple[dict[str, object], Output]:
        """The template's constants for all that follows the MMAs, and the output among them."""
        output = Output(schedule.contraction)
        constants: dict[str, object] = dict(output=output, schedule=schedule)
        constants |= dict(transposed=output_is_m_major(c), matrix_stores=target.features.stmatrix)
        return constants, output

    def program(self, mainloop: Launch, schedule: Schedule) -> Program:
        return self.prepasses + Program((mainloop,)) + reduction(schedule)

    def seconds(self, target: Target, main_pass: float, schedule: Schedule) -> float:
        passes = len(self.prepasses.launches)
        copies = cost.streaming(COPY_TRAFFIC * self.prepasses.workspace_bytes, target)
        device = passes * COPY_LAUNCH + copies + main_pass * FEW_CHANNELS**self.has_few_channels
        device += cost.streaming(_scattered_bytes(schedule.contraction), target)
        return cost.as_the_caller_sees(device, passes + 1 + schedule.needs_reduction)


def _scattered_bytes(c: Contraction) -> float:
    """The traffic of results that lie apart, as those of one tap do in channels-first filters."""
    gap = (abs(int(c.out.offset[c.n_axes[-1]])) - 1) * c.out.dtype.itemsize
    return SCATTERED_BYTE * int(c.count(c.batch) * c.m * c.n) * min(max(gap, 0), 2 * SECTOR_BYTES)


def oriented_schedule(
    c: Contraction, tile: TileShape, k_tiles: Dim, wave: int, turn: int = 0
) -> Schedule:
    """The schedule whose N is contiguous in the output, even if that is the mainloop's M."""
    if output_is_m_major(c):
        return Schedule(c.transposed(), tile[1], tile[0], k_tiles, wave, turn=turn)
    return Schedule(c, *tile, k_tiles, wave, turn=turn)


def output_of(c: Contraction) -> Output:
    """The output as the schedule of a contraction has it."""
    return Output(with_columns_contiguous(c))


def takes_turns(c: Contraction) -> bool:
    """Whether splits should: in a volume's wgrad, taps meet the same pixels a whole plane apart."""
    return c.is_wgrad and len(c.pixels) > 3
