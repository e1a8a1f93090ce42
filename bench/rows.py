"""What was measured of one layer, or of one case of another experiment."""

from collections.abc import Mapping
from dataclasses import dataclass

NAME_WIDTH = 36
HEADING = " " * NAME_WIDTH + (
    f"{'ours us':>10}{'TFLOP/s':>9}{'peer us':>10}{'ratio':>7}{'error':>9}  algorithm"
)


@dataclass(frozen=True)
class Row:
    """What does not apply to a row, or was not measured because of a failure, is None."""

    name: str
    failure: str | None = None
    algorithm: str | None = None
    error: float | None = None
    """The relative L2 error against float64."""
    seconds: float | None = None
    spread: float | None = None
    peer_seconds: float | None = None
    tflops: float | None = None
    share_of_fma_peak: float | None = None
    untuned_algorithm: str | None = None
    untuned_seconds: float | None = None
    fallbacks: int | None = None
    """The calls under "auto" that had to leave the tensor cores."""
    others: Mapping[str, float] | None = None
    """Whatever else the experiment measures, by name."""

    def quantity(self, name: str) -> float | None:
        """An attribute, or one of the others."""
        return getattr(self, name, (self.others or {}).get(name))

    @property
    def ratio(self) -> float | None:
        """How many times as fast as the peer."""
        return _quotient(self.peer_seconds, self.seconds)

    @property
    def untuned_ratio(self) -> float | None:
        """The untuned speed as a share of the tuned one."""
        return _quotient(self.seconds, self.untuned_seconds)

    def __str__(self) -> str:
        if self.failure:
            return f"{self.name:<{NAME_WIDTH}}FAILED: {self.failure}"
        cells = (
            _cell(_quotient(self.seconds, 1e-6), 10, ".1f"),
            _cell(self.tflops, 9, ".1f"),
            _cell(_quotient(self.peer_seconds, 1e-6), 10, ".1f"),
            _cell(self.ratio, 7, ".2f"),
            _cell(self.error, 9, ".1e"),
        )
        others = (f"{name} {value:.4g}" for name, value in (self.others or {}).items())
        notes = ", ".join(filter(None, (self.algorithm, *others)))
        return f"{self.name:<{NAME_WIDTH}}{''.join(cells)}  {notes}".rstrip()


def _quotient(dividend: float | None, divisor: float | None) -> float | None:
    return dividend / divisor if dividend and divisor else None


def _cell(value: float | None, width: int, style: str) -> str:
    return " " + ("-" if value is None else format(value, style)).rjust(width - 1)


class WrongResultError(Exception):
    """A result failed its check."""
