"""What the profiler has found out about one call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from convkern.ir.algorithm import Algorithm
from convkern.profiler.rates import Rates, as_text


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
class Report(Rates):
    """`seconds`, `flops_per_second`, `efficiency` and `peer_seconds` are public. Print the rest."""

    algorithm: Algorithm
    losses: Losses
    kernels: Mapping[str, float]
    """The seconds of each kernel on its own."""
    fell_back: bool
    """Whether any part of a sum was done again on the FMA pipe."""
    error: float | None
    """The relative L2 error against float64. None in float64, or with no room for it."""
    peer: PeerResult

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

    def __str__(self) -> str:
        tiles, wave, passes = self.losses
        kernels = (f"{name} {seconds * 1e6:.1f} us" for name, seconds in self.kernels.items())
        fallback = ", which fell back to FMA in part" * self.fell_back
        lost = f"{tiles:.1%} to partial tiles, {wave:.1%} to the last wave"
        error = "not measured" if self.error is None else f"{self.error:.1e} against float64"
        lines = [
            ("Algorithm", f"{self.algorithm}{fallback}"),
            self.time_line(),
            ("Kernels", ", ".join(kernels)),
            *self.rate_lines(),
            ("Lost", f"{lost}, {passes:.1%} to other passes"),
            ("Error", error),
            ("Peer", f"{self.peer.name}, {self.peer.math}: {self._against(self.peer.seconds)}"),
        ]
        if seconds := self.peer.tf32_seconds:
            lines.append(("", f"{self.peer.name}, {self.peer.tf32_math}: {self._against(seconds)}"))
        return as_text(lines)

    def _against(self, seconds: float | None) -> str:
        if seconds is None:
            return str(self.peer.failure)
        return f"{seconds * 1e6:.1f} us, so convkern is {seconds / self.seconds:.2f}x as fast"
