"""How a producer warp's lanes share the units of a panel's stage (see `gather/gather.cuh`)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import gcd, log2
from typing import NamedTuple

from convkern.arch.features import LINE_BYTES, WARP
from convkern.ir.dim import ceil_div, divides, is_static
from convkern.kernels.gather.panel import Panel

MOST_LITERAL_COLUMNS = 512
MOST_COPIES = 32
"""Of one lane in a raw unit, or half as many vectors, which spread more evenly over the warps."""
MOST_SCALES = 32
"""Of one lane in a unit."""
GRIDS = (32, True), (16, True), (8, True), (16, False), (4, False)
RAW_GRIDS = (1, False), (2, False), (4, False)


class Lanes(NamedTuple):
    lines: int
    """How many lanes have lines of their own. The rest of the warp has other chunks of those."""
    lines_first: bool
    """Whether neighbouring lanes have neighbouring lines, rather than neighbouring chunks."""
    line_passes: int
    chunk_passes: int

    @property
    def chunks(self) -> int:
        return WARP // self.lines


@dataclass(frozen=True)
class Gather:
    panel: Panel
    lanes: Lanes
    is_dithered: bool
    """Whether its high halves are, under FP16x3."""

    @property
    def units(self) -> int:
        panel, lanes = self.panel, self.lanes
        down = ceil_div(panel.lines, lanes.lines * lanes.line_passes)
        return down * ceil_div(panel.chunks, lanes.chunks * lanes.chunk_passes)

    @property
    def columns(self) -> int:
        """Of one lane."""
        return self.lanes.chunk_passes * self.panel.chunk

    @property
    def values(self) -> int:
        return self.lanes.line_passes * self.columns

    @property
    def is_ragged(self) -> bool:
        """Whether a unit may reach past the last column."""
        panel, across = self.panel, self.lanes.chunks * self.lanes.chunk_passes
        in_step = not (panel.mn_major and panel.taps > 1) and panel.chunks % across == 0
        return not (in_step and divides(panel.chunks * panel.chunk, panel.all_columns))

    @property
    def has_ragged_lines(self) -> bool:
        """Whether a unit may reach past the last line of its stage, or of the panel.

        Loads to registers are always told so, as the compiler spills if it is free to move them.
        """
        panel, down = self.panel, self.lanes.lines * self.lanes.line_passes
        return not (
            panel.is_raw and panel.lines % down == 0 and divides(panel.lines, panel.all_lines)
        )

    @cached_property
    def even_columns(self) -> int:
        """How many of a lane's columns in a row are evenly spaced."""
        legs = self.panel.column.legs
        if len(legs) < 2:
            return self.columns
        inner = int(legs[0].size) if is_static(legs[0].size) else 1
        return gcd(self.columns, inner, self._first_chunks * self.panel.chunk)

    @cached_property
    def literal_columns(self) -> int:
        """All columns, if they are few and uneven enough for each to have its own load."""
        panel, lanes = self.panel, self.lanes
        is_uneven = self.even_columns < self.columns and not panel.is_raw
        in_step = lanes.chunks == 1 and self._first_chunks % lanes.chunk_passes == 0
        is_few = is_static(panel.all_columns) and panel.all_columns <= MOST_LITERAL_COLUMNS
        return int(panel.all_columns) if is_uneven and in_step and is_few else 0

    @cached_property
    def instructions(self) -> float:
        """What the warps issue for a stage."""
        panel, lanes, bounds = self.panel, self.lanes, len(self.panel.operand.bounds)
        loads, spans = self.values / panel.vector, self.columns / self.even_columns
        lines = lanes.line_passes if len(panel.line.legs) > 1 else 1
        unit = 30 + lines * panel.line.instructions + loads * (1 + bool(bounds) / 2)
        if self.literal_columns:
            unit += loads * bounds / 2
        else:
            unit += spans * (panel.column.instructions + lanes.line_passes * 2 * bounds)
        if panel.is_raw:
            return self.units * unit
        packing = self.values / panel.chunk + self.values * (panel.vector == 1) / 2
        return self.units * (unit + (self._splitting if panel.is_split else packing))

    @cached_property
    def wavefronts(self) -> float:
        """The cache lines that a stage's loads ask for, each of which takes L1 a cycle."""
        panel, lanes, itemsize = self.panel, self.lanes, self.panel.operand.dtype.itemsize
        further = panel.column.offset(self.columns)
        if not is_static(panel.all_columns):  # Rows count as long, so that all sizes choose alike.
            further = panel.column.offset(1) * self.columns
        along = (panel.line.offset(1), lanes.lines), (further, lanes.chunks)
        span, count = panel.vector * itemsize, 1
        for apart, n in sorted((abs(offset) * itemsize, n) for offset, n in along):
            if apart - span < LINE_BYTES:
                span += (n - 1) * apart
            else:
                count *= n
        loads = self.units * self.values / panel.vector
        return loads * min(count * (span / LINE_BYTES + 0.75), WARP)

    @property
    def _splitting(self) -> float:
        lanes = self.lanes
        blocks, sharing, draws = lanes.line_passes, lanes.chunks, lanes.chunk_passes
        if self.panel.mn_major:
            blocks, sharing, draws = self.columns, lanes.lines, lanes.line_passes
        agreeing = (5 * blocks + 5 * log2(sharing)) * (sharing > 1)
        each = 11.3 if self.is_dithered else 8.3
        return self.values * each + 9 * draws + 12 * ceil_div(blocks, sharing) + agreeing

    @property
    def _first_chunks(self) -> int:
        """A stage's first chunk is a multiple of this."""
        return 1 if self.panel.mn_major and self.panel.taps > 1 else self.panel.chunks


@lru_cache(1024)
def best_gather(
    panels: tuple[Panel, ...], registers: int, is_dithered: bool, wavefront: float
) -> Gather | None:
    """The cheapest way to read any of the panels, with so many registers for the values.

    A `wavefront` costs as much as so many instructions.
    """
    every = (Gather(p, lanes, is_dithered) for p in panels for lanes in _lanes(p, registers))
    return min(every, key=lambda g: g.instructions + wavefront * g.wavefronts, default=None)


def _lanes(panel: Panel, registers: int) -> Iterator[Lanes]:
    """The largest units that fit the registers. The values that share a scale must be in one."""
    per_register = 2 if panel.operand.dtype.is_half and panel.vector > 1 else 1
    copies = MOST_COPIES // (1 + (panel.vector > 1))
    most = copies if panel.is_raw else registers * per_register // panel.chunk
    has_scales = panel.is_split and not panel.is_raw
    for lines, lines_first in RAW_GRIDS if panel.is_raw and panel.chunk > 1 else GRIDS:
        down, across = ceil_div(panel.lines, lines), ceil_div(panel.chunks, WARP // lines)
        line_passes = {n for n in (1, 2, 4, 8, 16) if n < down} | {down}
        chunk_passes = {ceil_div(across, n) for n in (1, 2, 3, 4, 8, 16)}
        if has_scales and panel.mn_major:
            line_passes = {down}
            chunk_passes = {n for n in chunk_passes if n * panel.chunk <= MOST_SCALES}
        elif has_scales:
            chunk_passes = {across} if across * (WARP // lines) == panel.chunks else set()
        elif panel.is_raw and (lines, lines_first) != GRIDS[0]:
            chunk_passes = {1} if panel.chunk > 1 else set()
        fitting = [(i, j) for i, j in product(line_passes, chunk_passes) if i * j <= most]
        largest = max((i * j for i, j in fitting), default=0)
        yield from (
            Lanes(lines, lines_first, i, j) for i, j in sorted(fitting) if 2 * i * j >= largest
        )
