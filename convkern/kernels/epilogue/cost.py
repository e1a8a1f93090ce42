"""What an epilogue adds to a kernel's time. The constants are from timings on Hopper."""

from math import prod

from convkern.arch.occupancy import SCHEDULERS
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction
from convkern.ir.dim import ceil_div
from convkern.kernels.epilogue.output import Output, output_is_m_major
from convkern.kernels.epilogue.totals import Totals

ATOMIC = 14e-12
"""The seconds of one, as all of them queue in the L2 cache."""
INSTRUCTION = 1.7
"""The cycles of one, as many run at half the rate and two warps hide little latency."""
EXPOSED = 0.15
"""The share of an epilogue's cycles that shows even where memory is the limit."""
# A thread's instructions, or as many as take as long:
COLUMN_LOAD = 4.0
JOINED_SUM = 9.0
"""For each channel whose pixels lie across eight lanes."""
ROUND, FLUSHED_SUM = 50.0, 40.0
MOST_KEPT = 2
"""The subtotals that a thread keeps from tile to tile."""


def atomics(c: Contraction, pixels: float) -> float:
    """The seconds of the reductions' atomics, if a channel's are for so many pixels at a time."""
    if not (totals := Totals.of(c.epilogue, c.accumulator)):
        return 0
    return ATOMIC * totals.atomics * int(c.count(c.batch) * c.m * c.n) / pixels


class Fragments:
    """The epilogue of a warp's accumulators (see `templates/epilogue/fragments.cuh`)."""

    def __init__(self, c: Contraction, output: Output, warp: tuple[int, int]) -> None:
        """`c` has the M and N of the MMA."""
        self._c, self._output, self._warp = c, output, warp
        self._is_transposed = output_is_m_major(c)
        self._channels_down = output.has_channels_on_rows != self._is_transposed
        self._rounds = warp[0] // 16 if self._channels_down else ceil_div(warp[1], 32)

    def cycles(self, warps: int) -> float:
        """Those of so many warps of one multiprocessor, beyond storing their results."""
        output, accumulators = self._output, prod(self._warp) / 32
        each: float = output.function.instructions + len(output.subtile.staged)
        for array in output.operands:
            down, across = (array.along_rows, array.along_columns)[
                :: -1 if self._is_transposed else 1
            ]
            each += (
                COLUMN_LOAD
                / (2 if down else 4)
                * across
                * (array.role not in output.subtile.staged)
            )
        instructions = each * accumulators
        if totals := output.totals:
            instructions += accumulators * sum(1 + 3 * term.has_variance for term in totals.terms)
            instructions += JOINED_SUM * totals.sums * self._warp[1] / 4 * (not self._channels_down)
            flushing = FLUSHED_SUM * totals.sums * (self._rounds > MOST_KEPT)
            instructions += self._rounds * (ROUND + flushing)
        return INSTRUCTION * instructions * warps / SCHEDULERS

    def exposed(self, target: Target) -> float:
        """The seconds that it adds to a whole kernel beyond what overlaps."""
        c, per_warp = self._c, self.cycles(1) / target.multiprocessors / target.clock_hz
        return EXPOSED * per_warp * int(c.count(c.batch) * c.m * c.n) / prod(self._warp)

    def atomics(self, keeps_channels: bool = False) -> float:
        if keeps_channels and self._rounds <= MOST_KEPT:
            return 0
        return atomics(self._c, self._warp[self._channels_down])
