"""How a block's threads share the copying of an operand (see `templates/load/cp_async.cuh`)."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import ClassVar

from convkern.arch.features import KIB, LINE_BYTES, SECTOR_BYTES, WARP
from convkern.arch.target import Target
from convkern.ir.contraction import Axes, Linear, Operand
from convkern.ir.dim import Dim, as_static, ceil_div, divides, is_static
from convkern.ir.dtype import DType
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import (
    Walk,
    distance,
    innermost,
    lines_touched,
    places_of_a_warp,
    run_length,
    vector_length,
)
from convkern.kernels.load.k_tiling import KTiling

CACHED_BYTES = 32 * KIB


@dataclass(frozen=True)
class ThreadMap:
    """A grid of threads over an operand's rows (its M or N) and the slots of a k-tile (its K)."""

    rows: int
    box: Mapping[str, int]
    """The lanes along each K axis."""
    slots_first: bool
    """Whether neighbouring threads take neighbouring slots, rather than rows."""
    vector: int
    """The elements of one copy. They lie in the direction that the threads do."""
    row_passes: int
    slot_passes: int

    @property
    def slots(self) -> int:
        return prod(self.box.values())

    @property
    def row_vector(self) -> int:
        return 1 if self.slots_first else self.vector

    @property
    def jumps(self) -> dict[str, int]:
        """The elements from one lane to the next. A vector of slots lies along the last axis."""
        last = dict.fromkeys(list(self.box)[-1:], self.vector // self.row_vector)
        return dict.fromkeys(self.box, 1) | last

    @cached_property
    def reach(self) -> dict[str, int]:
        """The elements that one pass covers along each axis."""
        return {axis: self.box[axis] * jump for axis, jump in self.jumps.items()}

    @property
    def copies(self) -> int:
        return self.row_passes * self.slot_passes


@dataclass(frozen=True)
class CpAsyncLoad:
    """One operand of a mainloop, staged in shared memory as [slot][row]."""

    k_tiling: KTiling
    source: Operand
    mn_axes: Axes
    tile_mn: int
    threads: int
    staged: DType
    target: Target

    mn_major: ClassVar[bool] = True
    """Whether neighbouring rows lie side by side in shared memory."""
    spare_registers: ClassVar[int] = 14
    """The registers for the places of a thread's rows, beside its accumulators and fragments."""

    @cached_property
    def operand(self) -> Operand:
        return self.k_tiling.bounded(self.source)

    @property
    def rows(self) -> Dim:
        return self.k_tiling.contraction.count(self.mn_axes)

    @cached_property
    def lanes(self) -> ThreadMap:
        return min(self._grids(), key=self.cost)

    @cached_property
    def instructions(self) -> float:
        return self.cost(self.lanes)

    @cached_property
    def traffic(self) -> tuple[int, int]:
        return self._touched(self.lanes)

    @property
    def asynchronous(self) -> bool:
        """Whether copies can go straight to shared memory."""
        whole_words = self.lanes.vector * self.staged.itemsize >= 4
        return self.target.features.cp_async and self.staged is self.source.dtype and whole_words

    @property
    def is_cached(self) -> bool:
        """Whether the operand is so small that all blocks would queue for the same few lines of the
        L2 cache, and the L1 cache can keep it instead."""
        c = self.k_tiling.contraction
        elements = c.count(c.batch) * self.rows * c.k

        return is_static(elements) and elements * self.source.dtype.itemsize <= CACHED_BYTES

    @property
    def zeros_past_end(self) -> bool:
        """Copies of 16 bytes go around the L1 cache. If the rows past the last one repeated it,
        every multiprocessor would queue for the same line of the L2 cache."""
        skips_l1 = self.asynchronous and self.lanes.vector * self.staged.itemsize == VECTOR_BYTES
        return skips_l1 and not divides(self.tile_mn, self.rows)

    @property
    def row_pitch(self) -> int:
        return self.staged.itemsize

    @property
    def slot_pitch(self) -> int:
        """The bytes of a slot, padded against bank conflicts if threads write along K."""
        return self.tile_mn * self.staged.itemsize + VECTOR_BYTES * self.lanes.slots_first

    @property
    def stage_bytes(self) -> int:
        return self.k_tiling.tile_k * self.slot_pitch

    @property
    def chunk_bytes(self) -> int:
        """What a fragment's load takes from each line: a row of `ldmatrix`, or four float64."""
        return 2 * VECTOR_BYTES if self.staged is DType.FLOAT64 else VECTOR_BYTES

    @property
    def swizzled(self) -> bool:
        """Whether the chunks of each 128 bytes are permuted, in place of any padding.

        Copies to lines that padding has moved off 128 bytes are much slower.
        """
        return False

    @property
    def batch(self) -> Walk:
        return Walk.over_batch(self.operand.forms, self.k_tiling.contraction)

    @property
    def row(self) -> Walk:
        return Walk.over(self.operand.forms, self.k_tiling.contraction.sizes, self.mn_axes)

    @property
    def k_tile(self) -> Walk:
        return self.k_tiling.walk(self.operand)

    @property
    def lane(self) -> Walk:
        if self.k_tiling.is_static:
            return self._lane_walk(self.operand.forms)
        return Walk.over(self.operand.forms, self.k_tiling.box, tuple(self.k_tiling.box))

    @property
    def lane_slot(self) -> Walk:
        return self._lane_walk((self._slot,))

    @property
    def pass_(self) -> Walk:
        if self.k_tiling.is_static:
            return self._pass_walk(self.operand.forms)
        # The extents are powers of two, so the place of a slot is its lane's plus its pass's.
        firsts = range(0, self.k_tiling.tile_k, self.lanes.slots)
        return Walk(self.lane.start, (), tuple(map(self.lane.at, firsts)))

    @property
    def pass_slot(self) -> Walk:
        return self._pass_walk((self._slot,))

    def cost(self, lanes: ThreadMap) -> float:
        """About how many instructions' time a thread spends on copying one k-tile."""
        operand, reach = self.operand, lanes.reach
        swept = [axis for axis, extent in self.k_tiling.slots.items() if extent > reach[axis]]
        tests = any(bound.coordinate[axis] for bound in operand.bounds for axis in swept)
        registers = lanes.row_passes * len(operand.forms)
        per_row = 2 + 2 * len(self.source.bounds)
        crowding = 4 * max(registers - self.spare_registers, 0)
        per_copy = 1 + tests + self.lines(lanes) / 3
        return lanes.copies * per_copy + lanes.row_passes * per_row + crowding

    def lines(self, lanes: ThreadMap) -> float:
        """How many cache lines one copy of a warp touches."""
        operand, itemsize = self.operand, self.source.dtype.itemsize
        row_bytes = min(distance(operand, innermost(self.mn_axes)) * itemsize, LINE_BYTES)
        if lanes.slots_first:
            slots = min(lanes.slots, WARP)
            runs = slots / min(max(run_length(operand, lanes.reach) // lanes.vector, 1), slots)
            return runs * max(WARP / slots * row_bytes / LINE_BYTES, 1)
        rows = min(lanes.rows, WARP)
        return WARP / rows * max(rows * lanes.vector * row_bytes / LINE_BYTES, 1)

    def _touched(self, lanes: ThreadMap) -> tuple[int, int]:
        """The exact count of the cache lines and of the sectors that one copy of a warp touches."""
        offset, sizes = self.operand.offset, self.k_tiling.contraction.sizes
        rows = places_of_a_warp((sizes[axis], offset[axis]) for axis in self.mn_axes)
        rows = [each * lanes.row_vector for each in rows[: lanes.rows]]
        slots = places_of_a_warp((lanes.box[a], offset[a] * lanes.jumps[a]) for a in self._box_axes)
        pairs = product(rows, slots) if lanes.slots_first else product(slots, rows)
        places = [*map(sum, islice(pairs, WARP))]
        return lines_touched(self.source, places), lines_touched(self.source, places, SECTOR_BYTES)

    @property
    def _vector_sizes(self) -> Mapping[str, Dim]:
        """The sizes to align by. 16-bit types need vectors, even at a kernel for each alignment."""
        sizes = self.k_tiling.contraction.sizes
        return as_static(sizes) if self.staged.is_half else sizes

    @property
    def _slot(self) -> Linear:
        strides, slots = {}, 1
        for axis, extent in reversed(list(self.k_tiling.slots.items())):
            strides[axis] = slots
            slots *= extent
        return Linear(strides)

    @property
    def _box_axes(self) -> Axes:
        """The K axes, in this operand's memory order."""
        return tuple(sorted(self.k_tiling.slots, key=lambda axis: -distance(self.source, axis)))

    def _lane_walk(self, forms: tuple[Linear, ...]) -> Walk:
        return Walk.over(forms, self.lanes.box, self._box_axes, self.lanes.jumps)

    def _pass_walk(self, forms: tuple[Linear, ...]) -> Walk:
        reach = self.lanes.reach
        passes = {axis: extent // reach[axis] for axis, extent in self.k_tiling.slots.items()}
        return Walk.over(forms, passes, self._box_axes, reach)

    def _grids(self) -> Iterator[ThreadMap]:
        box, sizes = self.k_tiling.slots, self._vector_sizes
        widest = VECTOR_BYTES // self.staged.itemsize
        row_vector = vector_length(self.operand, sizes, innermost(self.mn_axes), widest)
        for counts, slots_first in product(_divisions(box.values()), (False, True)):
            yield from self._grid(counts, slots_first, 1 if slots_first else row_vector)

    def _grid(self, counts: tuple[int, ...], slots_first: bool, vector: int) -> Iterator[ThreadMap]:
        """The thread map with so many lanes along each K axis, if the block has the threads."""
        row_vector, slot_vector = (1, vector) if slots_first else (vector, 1)
        if rows := min(self.threads // prod(counts), self.tile_mn // row_vector):
            box = dict(zip(self.k_tiling.slots, counts, strict=True))
            row_passes = ceil_div(self.tile_mn, rows * row_vector)
            slot_passes = self.k_tiling.tile_k // slot_vector // prod(counts)
            yield ThreadMap(rows, box, slots_first, vector, row_passes, slot_passes)


class MnMajorLoad(CpAsyncLoad):
    """An operand with vectors along the innermost M or N axis, staged for tensor cores."""

    spare_registers = 32

    @property
    def swizzled(self) -> bool:
        fills_lines = self.tile_mn * self.staged.itemsize % LINE_BYTES == 0
        return fills_lines and self.staged is not DType.FLOAT32

    @property
    def slot_pitch(self) -> int:
        """The bytes of a slot, padded or swizzled to spread a fragment's slots over the banks."""
        return (self.tile_mn + 8 * (not self.swizzled)) * self.staged.itemsize

    def _grids(self) -> Iterator[ThreadMap]:
        return (lanes for lanes in super()._grids() if not lanes.slots_first)


class KMajorLoad(CpAsyncLoad):
    """An operand with vectors along the innermost K axis, staged as [row][slot]."""

    mn_major = False
    spare_registers = 32

    @property
    def swizzled(self) -> bool:
        return self.k_tiling.tile_k * self.slot_pitch % LINE_BYTES == 0

    @property
    def row_pitch(self) -> int:
        """The bytes of a row. A swizzle or an odd count of chunks spreads rows over the banks."""
        used = self.k_tiling.tile_k * self.slot_pitch
        return used if self.swizzled else used | self.chunk_bytes

    @property
    def slot_pitch(self) -> int:
        return self.staged.itemsize

    @property
    def stage_bytes(self) -> int:
        return self.tile_mn * self.row_pitch

    def _grids(self) -> Iterator[ThreadMap]:
        box, c = self.k_tiling.slots, self.k_tiling.contraction
        extent = box[c.k_axes[-1]]
        vector = vector_length(self.operand, self._vector_sizes, c.k_axes[-1], extent & -extent)
        for counts in _divisions({**box, c.k_axes[-1]: extent // vector}.values()):
            yield from self._grid(counts, True, vector)


class PixelLoad(KMajorLoad):
    """A wgrad operand as it lies, with pixels nearer together than channels."""

    spare_registers = 20

    def lines(self, lanes: ThreadMap) -> float:
        """Partly used sectors count too, as no pre-pass spares the cache here."""
        lines, sectors = self._touched(lanes)
        return 3 * lines + sectors


def _divisions(extents: Iterable[int]) -> Iterator[tuple[int, ...]]:
    """Each way to pick a divisor of every extent."""
    return product(*([n for n in range(1, extent + 1) if extent % n == 0] for extent in extents))
