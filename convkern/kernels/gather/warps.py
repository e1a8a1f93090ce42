"""The roles of a block's warps, and their shares of the registers."""

from typing import NamedTuple

from convkern.arch.features import WARP
from convkern.arch.occupancy import REGISTERS
from convkern.ir.dim import round_up

CONSUMERS, WARPGROUP = 8, 4
UPKEEP = 32
"""The registers of a thread that hold no operand and no accumulator."""
FEWEST, FEWEST_TO_LOAD = 40, 64
"""The registers of a producer that only starts copies, and of one that loads values."""
THIRD, HALF = REGISTERS // 3 // 8 * 8, REGISTERS // 2


class Warps(NamedTuple):
    producers: int
    """Their warpgroups."""
    producer_registers: int
    consumer_registers: int

    @staticmethod
    def with_moved_registers(held: int, widest: int, are_busy: bool, loads: bool) -> "Warps":
        """For sm_90. Producers that are busy come in two warpgroups, if those get enough registers.

        A consumer has `held` registers of operands and accumulators, and `widest` in one wgmma,
        which must fit among those that a thread starts with.
        """
        needed = round_up(held + UPKEEP, 8)
        fewest = FEWEST_TO_LOAD if loads else FEWEST
        if are_busy and needed + fewest <= HALF and widest + UPKEEP <= HALF // 2:
            own = max(needed, HALF // 2) if loads else HALF - fewest
            return Warps(2, HALF - own, own)
        own = max(needed + 8, THIRD) if loads else max(needed, (3 * THIRD - fewest) // 2)
        return Warps(1, 3 * THIRD - 2 * own, own)

    @staticmethod
    def with_even_registers(held: int) -> "Warps":
        """mma.sync also needs registers for B."""
        return Warps(1, THIRD if held + 2 * UPKEEP <= THIRD else 0, THIRD)

    @property
    def fit(self) -> bool:
        return self.producer_registers >= FEWEST

    @property
    def threads(self) -> int:
        return WARP * (CONSUMERS + WARPGROUP * self.producers)

    @property
    def moves_registers(self) -> bool:
        return self.consumer_registers > self.producer_registers
