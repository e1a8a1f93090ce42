"""Experiments that are not about layers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.figures import Figure
from bench.rows import Row


@dataclass(frozen=True)
class Standalone:
    """Its module imports PyTorch and CuPy only to measure, as `--help` should need neither."""

    name: str
    rows: Mapping[str, Callable[[str], Row]]
    """What measures each row, given the row's name."""
    figures: Sequence[Figure]
