"""The numbers that sum up an experiment's rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bench.rows import Row


@dataclass(frozen=True)
class Reading:
    """A figure's value, which stands for the whole figure only if `rows` equals `of`."""

    name: str
    value: float | None
    rows: int
    of: int

    def __str__(self) -> str:
        value = "not measured" if self.value is None else f"{self.value:.4g}"
        partial = f" (only {self.rows} of {self.of} rows)" if 0 < self.rows < self.of else ""
        return f"{self.name}: {value}{partial}"


@dataclass(frozen=True)
class Figure:
    name: str
    statistic: Callable[[list[float]], float]
    quantity: str
    """As `Row.quantity` takes it."""
    over: Sequence[str]
    """The names of the rows."""

    def read(self, rows: Iterable[Row]) -> Reading:
        chosen = (row.quantity(self.quantity) for row in rows if row.name in self.over)
        values = [value for value in chosen if value is not None]
        value = self.statistic(values) if values else None
        return Reading(self.name, value, len(values), len(self.over))
