"""A call's speed, beside what its pipe and the memory allow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from convkern.arch.target import Pipe
from convkern.profiler.peaks import Peak


@dataclass(frozen=True)
class Rates:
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
    def intensity(self) -> float:
        return self.flops / self.bytes

    @property
    def compute_roof(self) -> float:
        return self.peak.per_second / self.products

    @property
    def share_of_bandwidth(self) -> float:
        return self.bytes_per_second / self.bandwidth.per_second

    @property
    def share_of_roof(self) -> float:
        """The share of the most operations a second that the pipe and the memory allow."""
        return max(self.efficiency, self.share_of_bandwidth)

    @property
    def bound(self) -> str:
        return "compute" if self.efficiency >= self.share_of_bandwidth else "memory"

    @property
    def pipe_label(self) -> str:
        return self.pipe.value + f", {self.products} products" * (self.products > 1)

    def time_line(self) -> tuple[str, str]:
        return "Time", f"{self.seconds * 1e6:.1f} us, with a spread of {self.spread:.1%}"

    def rate_lines(self) -> Iterator[tuple[str, str]]:
        """Labelled lines, but for those that need a count which is 0."""
        rates = [f"{self.flops_per_second / 1e12:.2f} TFLOP/s"] * bool(self.flops)
        rates += [f"{self.bytes_per_second / 1e9:.0f} GB/s"] * bool(self.bytes)
        if rates:
            yield "Rate", ", ".join(rates)
        if self.flops:
            peak = f"{self.compute_roof / 1e12:.1f} TFLOP/s {self.peak.basis}"
            yield "Peak", f"{self.efficiency:.1%} of {peak} ({self.pipe_label})"
        if self.bytes:
            intensity = f", at {self.intensity:.1f} FLOP a byte" * bool(self.flops)
            yield "Roofline", f"{self.share_of_roof:.1%} of the {self.bound} roof{intensity}"


def as_text(lines: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<11}{text}" for label, text in lines)
