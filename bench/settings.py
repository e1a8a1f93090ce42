"""How a layer is run in an experiment."""

from dataclasses import dataclass

TOLERANCES = {"ieee": 2e-5, "auto": 5e-6, "tf32": 2e-3}
TOLERANCES |= {"float16": 1e-3, "bfloat16": 4e-3, "float64": 1e-13}
"""The relative L2 error beyond which a result is wrong, by float32's precision or by type."""


@dataclass(frozen=True)
class Settings:
    dtype: str = "float32"
    layout: str = "NCHW"
    """The order in memory, by its 2-D name at every rank: "NCHW" or "NHWC"."""
    precision: str | None = None
    peer_tf32: bool = False
    tuned: bool = False
    direction: str = "forward"
    portable: bool = False
    """Whether to keep to the `mma.sync` kernels."""

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.precision or self.dtype]
