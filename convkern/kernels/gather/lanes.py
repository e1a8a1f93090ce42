"""How a producer warp's lanes share the units of a panel's stage (see `gather/gather.cuh`)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import gcd, log2
from typing import NamedTuple

from convkern.arch.features import LINE_BYTES, WARP
from convkern.ir.dim import ceil_div, divides, is_static, round_up
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import Walk
from convkern.kernels.gather.panel import Panel

SALTS = {"a": 0xB5297A4D, "b": 0x68E31DA4}
"""The dither's salts, which keep the roundings of the two operands independent."""
MOST_LITERAL_COLUMNS = 512
MOST_COPIES = 32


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
    dithered_by: int = 0
    """If its high halves are dithered, how many values share a draw."""

    @staticmethod
    def best(panels: list[Panel], registers: int, dithered_by: int) -> "Gather | None":
        """The cheapest way to read any of the panels, with so many registers for the values."""
        every = (Gather(p, lanes, dithered_by) for p in panels for lanes in _lanes(p, registers))
        return min(every, key=lambda each: each.instructions / 4 + each.wavefronts, default=None)

    @property
    def units(self) -> int:
        panel, lanes = self.panel, self.lanes
        down = ceil_div(panel.lines, lanes.lines * lanes.line_passes)
        return down * ceil_div(panel.chunks, lanes.chunks * lanes.chunk_passes)

    @property
    def salt(self) -> int:
        return SALTS[self.panel.role]

    @cached_property
    def pitches(self) -> tuple[int, int]:
        """The bytes from one line to the next, and from one chunk to the next.

        They keep the stores of neighbouring lanes, and the loads of a consumer, in different banks.
        """
        panel, lanes = self.panel, self.lanes
        if self._has_chunk_tails:
            tail = round_up(32 + 2 * panel.pixels * bool(panel.halo), LINE_BYTES)
            pad = self._plane * (1 + panel.is_split) - panel.lines * VECTOR_BYTES
            return VECTOR_BYTES, round_up(pad, LINE_BYTES) + tail + self._plane
        if not panel.is_raw:
            return VECTOR_BYTES, self._plane
        itemsize = panel.operand.dtype.itemsize
        banks = 8 if self.is_k_contiguous == panel.is_split else 4
        length = panel.lines if lanes.lines_first else panel.chunks * panel.chunk
        pitch = round_up(length * itemsize - 4 * banks, LINE_BYTES) + 4 * banks
        return (itemsize, pitch) if lanes.lines_first else (pitch, panel.chunk * itemsize)

    @property
    def is_k_contiguous(self) -> bool:
        """In a raw stage."""
        return self.lanes.lines_first == self.panel.mn_major

    @property
    def low_offset(self) -> int:
        return self._plane if self._has_chunk_tails else self.panel.chunks * self._plane

    @property
    def tail_offset(self) -> int:
        panel = self.panel
        if not panel.is_raw:
            return self.low_offset * (1 + panel.is_split)
        line, chunk = self.pitches
        return round_up(max(panel.lines * line, panel.chunks * chunk), VECTOR_BYTES)

    @property
    def stage_bytes(self) -> int:
        panel = self.panel
        if self._has_chunk_tails:
            return panel.chunks * self.pitches[1]
        scales = panel.tile_mn if panel.role == "b" else 4 * panel.lines
        return round_up(self.tail_offset + scales * (panel.is_split and not panel.is_raw), LINE_BYTES)

    @property
    def _has_chunk_tails(self) -> bool:
        return self.panel.role == "a" and self.panel.mn_major and not self.panel.is_raw

    @property
    def _plane(self) -> int:
        """The bytes of one part of a chunk."""
        apart = 0 if self.lanes.lines_first else max(8 // self.lanes.chunks, 1)
        return (self.panel.lines + apart) * VECTOR_BYTES

    @property
    def is_ragged(self) -> bool:
        """Whether a unit may reach past the last column."""
        panel, across = self.panel, self.lanes.chunks * self.lanes.chunk_passes
        in_step = not (panel.halo and panel.mn_major) and panel.chunks % across == 0
        return not (in_step and divides(panel.chunks * panel.chunk, panel.all_columns))

    @cached_property
    def even_columns(self) -> int:
        """How many of a thread's columns in a row are evenly spaced."""
        panel, legs = self.panel, self.panel.column.legs
        if len(legs) < 2:
            return self._columns
        if not is_static(legs[0].size):
            return 1
        return gcd(self._columns, int(legs[0].size), panel.block if panel.halo else panel.chunks * panel.chunk)

    @cached_property
    def literal_columns(self) -> int:
        """All columns, if they are few and uneven enough for each to have its own load."""
        panel = self.panel
        is_uneven = self.even_columns < self._columns
        apart = 1 if panel.halo and panel.mn_major else panel.chunks  # where a stage may start
        in_step = self.lanes.chunks == 1 and apart % self.lanes.chunk_passes == 0
        is_few = is_static(panel.all_columns) and panel.all_columns <= MOST_LITERAL_COLUMNS
        return int(panel.all_columns) if is_uneven and in_step and is_few and not panel.is_raw else 0

    @cached_property
    def instructions(self) -> float:
        """What the warps issue for a stage."""
        panel, lanes = self.panel, self.lanes
        values, bounds = lanes.line_passes * self._columns, len(panel.operand.bounds)
        loads, spans = values / panel.vector, self._columns / self.even_columns
        unit = 30 + lanes.line_passes * _instructions(panel.line) + loads * (1 + bool(bounds) / 2)
        if self.literal_columns:
            unit += loads * bounds / 2
        else:
            unit += spans * (_instructions(panel.column) + lanes.line_passes * 2 * bounds)
        if panel.is_raw:
            return self.units * unit
        if not panel.is_split:
            return self.units * (unit + values / panel.chunk + values * (panel.vector == 1) / 2)
        blocks, sharing = lanes.line_passes, lanes.chunks
        if panel.mn_major:
            blocks, sharing = self._columns, lanes.lines
        draws = lanes.line_passes if panel.mn_major else lanes.chunk_passes
        unit += values * (11.3 if self.dithered_by else 8.3) + 9 * draws
        unit += 12 * ceil_div(blocks, sharing) + (5 * blocks + 3 * log2(sharing)) * (sharing > 1)
        return self.units * unit

    @cached_property
    def wavefronts(self) -> float:
        """The cache lines that a stage's loads ask for, each of which takes L1 a cycle."""
        panel, lanes = self.panel, self.lanes
        itemsize, step = panel.operand.dtype.itemsize, self._columns
        places = [(lanes.lines, panel.line, 1), (lanes.chunks, panel.column, step)]
        span, count = panel.vector * itemsize, 1
        for apart, n in sorted((_apart(walk, n, step) * itemsize, n) for n, walk, step in places):
            if apart - span < LINE_BYTES:
                span += (n - 1) * apart
            else:
                count *= n
        loads = self.units * lanes.line_passes * self._columns / panel.vector
        return loads * min(count * (span / LINE_BYTES + 0.75), WARP)

    @property
    def _columns(self) -> int:
        return self.lanes.chunk_passes * self.panel.chunk


def _lanes(panel: Panel, registers: int) -> Iterator[Lanes]:
    """All that fit the registers. The values that share a scale must be in one unit."""
    per_register = 2 if panel.operand.dtype.is_half and panel.vector > 1 else 1
    most = MOST_COPIES if panel.is_raw else registers * per_register // panel.chunk
    is_split = panel.is_split and not panel.is_raw
    grids = [(32, True), (16, True), (8, True), (16, False), (8, False), (4, False)]
    if panel.is_raw:
        grids = [(32, True)] if panel.chunk == 1 else [(1, False), (2, False), (4, False)]
    for lines, lines_first in grids:
        down, across = ceil_div(panel.lines, lines), ceil_div(panel.chunks, WARP // lines)
        line_passes = {n for n in (1, 2, 4, 8, 16) if n < down} | {down}
        chunk_passes = {ceil_div(across, n) for n in (1, 2, 3, 4, 8, 16)}
        if is_split and panel.mn_major:
            line_passes = {down}
        elif is_split:
            chunk_passes = {across} if across * (WARP // lines) == panel.chunks else set()
        elif panel.is_raw and not lines_first:
            chunk_passes = {1}
        for passes in product(sorted(line_passes), sorted(chunk_passes)):
            if passes[0] * passes[1] <= most:
                yield Lanes(lines, lines_first, *passes)


def _instructions(walk: Walk) -> int:
    return 4 + sum(3 + sum(map(bool, leg.move)) for leg in walk.legs)


def _apart(walk: Walk, lanes: int, step: int) -> int:
    """The elements between the places of neighbouring lanes, which are `step` apart in the walk."""
    return abs(int(walk.at(step)[0])) if lanes > 1 else 0
