"""Experiments that are not about layers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from bench.figures import Figure
from bench.rows import Row
from convkern.arch.target import Target
from convkern.ir.program import Program


@dataclass(frozen=True)
class Standalone:
    """Its module imports PyTorch and CuPy only to measure, as `--help` should need neither."""

    name: str
    rows: Mapping[str, Callable[[str], Row]]
    """What measures each row, given the row's name."""
    figures: Sequence[Figure]
    programs: Callable[[str, Target], Iterable[Program]] | None = None
    """What to compile ahead for a row. It goes to another process, so it must pickle."""
