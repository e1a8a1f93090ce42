"""Where all that a stage holds lies in it (see `templates/gather/stage.cuh`). Sizes are bytes."""

from typing import NamedTuple

from convkern.arch.features import LINE_BYTES
from convkern.ir.dim import round_up
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.gather.lanes import Lanes
from convkern.kernels.gather.panel import Panel


class Stage(NamedTuple):
    """Its pitches keep neighbouring lanes in different banks, as they store and as they load."""

    line_pitch: int
    chunk_pitch: int
    size: int
    low: int = 0
    tail: int = 0

    @staticmethod
    def of(panel: Panel, lanes: Lanes, is_record: bool) -> "Stage":
        """A record is stored to global memory instead, where a skew would split sectors."""
        if panel.is_raw:
            return _raw(panel, lanes)
        apart = 0 if lanes.lines_first or is_record else max(8 // lanes.chunks, 1)
        plane, parts = (panel.lines + apart) * VECTOR_BYTES, 1 + panel.is_split
        if panel.role == "a" and panel.mn_major:
            tail = 4 * panel.chunk + 2 * panel.pixels * (panel.taps > 1)
            pitch = round_up((parts - 1) * plane + tail, LINE_BYTES) + plane
            return Stage(VECTOR_BYTES, pitch, panel.chunks * pitch, plane, parts * plane)
        low = panel.chunks * plane
        scales = (panel.tile_mn if panel.role == "b" else 4 * panel.lines) * panel.is_split
        size = round_up(parts * low + scales, LINE_BYTES)
        return Stage(VECTOR_BYTES, plane, size, low, parts * low)


def _raw(panel: Panel, lanes: Lanes) -> Stage:
    """The lanes of a quad load pairs along K under FP16x3, and single values under TF32."""
    is_k_contiguous = lanes.lines_first == panel.mn_major
    skew = 32 if is_k_contiguous == panel.is_split else 16
    length = panel.lines if lanes.lines_first else panel.chunks * panel.chunk
    pitch = round_up(4 * length - skew, LINE_BYTES) + skew
    if lanes.lines_first:
        return Stage(4, pitch, panel.chunks * pitch)
    return Stage(pitch, 4 * panel.chunk, panel.lines * pitch)
