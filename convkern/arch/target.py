"""One GPU: its architecture, its size and its clocks."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from convkern.arch.features import FEATURES, KIB, Features


class Pipe(Enum):
    """The units of a multiprocessor that multiply and add."""

    FLOAT32 = "float32 FMA"
    FLOAT64 = "float64 FMA"
    TF32 = "TF32 tensor"
    HALF = "16-bit tensor"
    DMMA = "float64 tensor"


_PUBLISHED_LANES = {
    "T4": (64, 2, 0, 0, 0),
    "A100|A800": (64, 32, 512, 1024, 64),
    "H100|H200|GH200": (128, 64, 1024, 2048, 128),
}
"""A multiprocessor's multiply-adds a cycle in each `Pipe`. They go by the product's name, as
they differ within an architecture."""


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

    @cached_property
    def features(self) -> Features:
        features = FEATURES[max(each for each in FEATURES if each <= self.capability)]
        if "GeForce" in self.name:  # Their tensor cores accumulate in float32 at half the rate.
            return features._replace(mma_lanes=min(features.mma_lanes, 256))
        return features

    @property
    def architecture(self) -> str:
        return f"sm_{self.capability}" + ("a" if self.features.wgmma_lanes else "")

    def flops_per_second(self, lanes: int) -> float:
        return 2 * lanes * self.multiprocessors * self.clock_hz

    @property
    def fma_flops_per_second(self) -> float:
        return self.flops_per_second(self.features.fma_lanes)

    def published_peak(self, pipe: Pipe | None) -> float | None:
        """A pipe's operations a second, or with None the memory's bytes, if the GPU is known."""
        for names, lanes in _PUBLISHED_LANES.items():
            if re.search(rf"\b({names})\b", self.name):
                if pipe is None:
                    return self.bytes_per_second
                return self.flops_per_second(lanes[[*Pipe].index(pipe)])
        return None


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

ARCHITECTURES = {f"sm_{capability}": target for capability, target in TARGETS.items()}

H100 = TARGETS[90]
