"""The limits of a GPU."""

from dataclasses import dataclass
from enum import Enum

from convkern.problems.dtypes import DType

KIB = 1024
REGISTERS = 64 * KIB
"""Of a multiprocessor."""


class Pipe(Enum):
    """The units of a multiprocessor that multiply and add."""

    FLOAT32 = "float32 FMA"
    FLOAT64 = "float64 FMA"
    TF32 = "TF32 tensor"
    HALF = "16-bit tensor"

    @staticmethod
    def plain(dtype: DType) -> "Pipe":
        return Pipe.FLOAT64 if dtype is DType.FLOAT64 else Pipe.FLOAT32

    @staticmethod
    def tensor(dtype: DType) -> "Pipe":
        return Pipe.TF32 if dtype is DType.FLOAT32 else Pipe.HALF


@dataclass(frozen=True)
class Target:
    """What kernels need to know of the GPU that they are compiled for."""

    name: str
    capability: int
    """The compute capability as one number: 90 for 9.0."""
    multiprocessors: int
    clock_hz: float
    bytes_per_second: float
    """The device memory's bandwidth by its clock."""
    shared_bytes: int
    """The shared memory of one multiprocessor."""
    block_shared_bytes: int
    """The most shared memory that one block may have."""

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"

    @property
    def resident_threads(self) -> int:
        """How many a multiprocessor is sure to hold, if their registers allow."""
        return 2048 if self.capability in (80, 90, 100) else 1024

    @property
    def fma_lanes(self) -> int:
        """The float32 multiply-adds that a multiprocessor starts in a cycle."""
        return 64 if self.capability <= 80 else 128

    @property
    def mma_lanes(self) -> int:
        """The 16-bit multiply-adds of a multiprocessor's cycle that `mma.sync` can reach."""
        if "GeForce" in self.name:  # Their tensor cores run float32 sums at half the rate.
            return 256
        return {80: 1024, 90: 1300, 100: 2048}.get(self.capability, 512)

    @property
    def fma_flops_per_second(self) -> float:
        return 2 * self.fma_lanes * self.multiprocessors * self.clock_hz


TARGETS = {
    target.capability: target
    for target in (
        Target("T4", 75, 40, 1.59e9, 0.32e12, 64 * KIB, 64 * KIB),
        Target("A100", 80, 108, 1.41e9, 2.04e12, 164 * KIB, 163 * KIB),
        Target("A10", 86, 72, 1.70e9, 0.60e12, 100 * KIB, 99 * KIB),
        Target("L40S", 89, 142, 2.52e9, 0.86e12, 100 * KIB, 99 * KIB),
        Target("H100", 90, 132, 1.98e9, 3.35e12, 228 * KIB, 227 * KIB),
        Target("B200", 100, 148, 1.97e9, 7.70e12, 228 * KIB, 227 * KIB),
        Target("GeForce RTX 5090", 120, 170, 2.41e9, 1.79e12, 100 * KIB, 99 * KIB),
    )
}
"""A typical GPU of each architecture, to compile for where there is none to ask."""

H100 = TARGETS[90]
