"""What the profiler has found out about one call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from convkern.arch.target import Pipe
from convkern.ir.algorithm import Algorithm
from convkern.profiler.peaks import Peak


class Losses(NamedTuple):
    partial_tiles: float
    """The share of the multiply-adds that fall outside the problem."""
    last_wave: float
    """The share of the mainloop's time for which a multiprocessor has no work."""
    other_passes: float
    """The share of the time that goes to pre-passes and split-K reductions."""


class PeerResult(NamedTuple):
    name: str
    math: str
    seconds: float | None = None
    failure: str | None = None
    """Why there is no time."""
    tf32_seconds: float | None = None
    """The time with TF32 on, where `seconds` is with it off."""

    @property
    def tf32_math(self) -> str:
        return self.math.replace("TF32 off", "TF32 on")


@dataclass(frozen=True)
class Report:
    """`seconds`, `flops_per_second`, `efficiency` and `peer_seconds` are public. Print the rest."""

    algorithm: Algorithm
    seconds: float
    """How long one call keeps the device busy."""
    spread: float
    flops: int
    """The operations of the direct algorithm."""
    bytes: int
    """The size of the arrays, each read or written once."""
    pipe: Pipe
    products: int
    """The pipe's products for each of the problem's: 3 under FP16x3."""
    peak: Peak
    bandwidth: Peak
    losses: Losses
    kernels: Mapping[str, float]
    """The seconds of each kernel on its own."""
    fell_back: bool
    """Whether any part of a sum was done again on the FMA pipe."""
    error: float | None
    """The relative L2 error against float64. None in float64, or with no room for it."""
    peer: PeerResult

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds

    @property
    def bytes_per_second(self) -> float:
        return self.bytes / self.seconds

    @property
    def efficiency(self) -> float:
        """The share of the peak of the pipe that the call really uses."""
        return self.flops_per_second / self.compute_roof

    @property
    def peer_seconds(self) -> float | None:
        """The time of cuDNN or cuBLAS on the same data, or None if that could not be run."""
        return self.peer.seconds

    @property
    def speedup(self) -> float | None:
        return self.peer.seconds and self.peer.seconds / self.seconds

    @property
    def tf32_speedup(self) -> float | None:
        return self.peer.tf32_seconds and self.peer.tf32_seconds / self.seconds

    @property
    def intensity(self) -> float:
        return self.flops / self.bytes

    @property
    def compute_roof(self) -> float:
        return self.peak.per_second / self.products

    @property
    def roof(self) -> float:
        """The most operations a second that the pipe and the memory allow."""
        return min(self.compute_roof, self.intensity * self.bandwidth.per_second)

    @property
    def share_of_roof(self) -> float:
        return self.flops_per_second / self.roof

    @property
    def bound(self) -> str:
        return "compute" if self.roof == self.compute_roof else "memory"

    @property
    def pipe_label(self) -> str:
        return self.pipe.value + f", {self.products} products" * (self.products > 1)

    def __str__(self) -> str:
        tiles, wave, passes = self.losses
        kernels = (f"{name} {seconds * 1e6:.1f} us" for name, seconds in self.kernels.items())
        lines = {
            "Algorithm": f"{self.algorithm}" + ", which fell back to FMA in part" * self.fell_back,
            "Time": f"{self.seconds * 1e6:.1f} us, with a spread of {self.spread:.1%}",
            "Kernels": ", ".join(kernels),
            "Rate": f"{self.flops_per_second / 1e12:.2f} TFLOP/s, "
            f"{self.bytes_per_second / 1e9:.0f} GB/s",
            "Peak": f"{self.efficiency:.1%} of {self.compute_roof / 1e12:.1f} TFLOP/s "
            f"{self.peak.basis} ({self.pipe_label})",
            "Roofline": f"{self.share_of_roof:.1%} of the {self.bound} roof, "
            f"at {self.intensity:.1f} FLOP a byte",
            "Lost": f"{tiles:.1%} to partial tiles, {wave:.1%} to the last wave, "
            f"{passes:.1%} to other passes",
            "Error": "not measured" if self.error is None else f"{self.error:.1e} against float64",
            "Peer": f"{self.peer.name}, {self.peer.math}: {self._against(self.peer.seconds)}",
        }
        if seconds := self.peer.tf32_seconds:
            lines[""] = f"{self.peer.name}, {self.peer.tf32_math}: {self._against(seconds)}"
        return "\n".join(f"{label:<11}{text}" for label, text in lines.items())

    def _against(self, seconds: float | None) -> str:
        if seconds is None:
            return str(self.peer.failure)
        return f"{seconds * 1e6:.1f} us, so convkern is {seconds / self.seconds:.2f}x as fast"
