"""The tiles, chunks and blocks of a stencil (see `templates/stencil/mainloop.cuh`).

Its contraction has the results "p" and "q" and the taps "r" and "s" at a stride and dilation of 1,
and the last two bounds of its image are theirs. Its batch counts the planes of the output, and
any further axes of K are outer taps.
"""

from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction, Linear, Operand
from convkern.ir.dim import Dim, ceil_div, dynamic, round_up
from convkern.ir.dtype import DType
from convkern.ir.filter import Arithmetic
from convkern.ir.program import Launch, Work
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.addressing import Walk, distance, needs_64_bits
from convkern.kernels.direct.segments import walks

Pair = tuple[int, int]
"""Rows and columns."""

CHUNK_TAPS = 512
MOST_IN_ORDER, SUBTOTAL_TAPS = 1200, 80
"""A float32 sum of up to the first number of taps is a plain one, with an error of up to 6e-7 on
ordinary data. A longer one has subtotals, so short that even equal terms stay accurate."""
CHUNK_ROWS, CHUNK_COLUMNS = 48, 32
"""The most rows of a chunk, and the columns that it has at least if the filter has."""
MOST_IN_FLIGHT = 16
"""The loads of a thread's batch, while it stages pixels."""
MOST_REGISTERS, SPARE_REGISTERS = 232, 40


class Shape(NamedTuple):
    patch: Pair
    """The sums of a thread."""
    threads: Pair
    block: Pair
    """The taps of the unrolled loop."""
    vector: int
    """The pixels of one load from the image."""


class Numbers(NamedTuple):
    """The bytes of a pixel, a weight and a sum, as a kernel computes with them."""

    pixel: int
    weight: int
    sum: int

    @staticmethod
    def of(c: Contraction) -> "Numbers":
        pixel, weight = (c.accumulator.itemsize << each.dtype.is_complex for each in (c.a, c.b))
        return Numbers(pixel, weight, max(pixel, weight))


class Mainloop:
    def __init__(
        self, c: Contraction, arithmetic: Arithmetic, shape: Shape, target: Target
    ) -> None:
        self.c, self.arithmetic, self.target, self.numbers = c, arithmetic, target, Numbers.of(c)
        self.patch, self.threads, self.block, self.vector = shape
        self.tile = self.patch[0] * self.threads[0], self.patch[1] * self.threads[1]
        rows, columns = int(c.sizes["r"]), int(c.sizes["s"])
        self.chunk = _chunk((rows, columns), self.block, is_ordered(c, arithmetic))
        self.last_block = rows % self.block[0], columns % self.block[1]
        pairs = zip((rows, columns), self.chunk, strict=True)
        self.taps = [dynamic(taps) if taps > most else taps for taps, most in pairs]
        self.outer_taps = c.count(c.k_axes[:-2])
        is_long = c.accumulator is DType.FLOAT32 and c.k > MOST_IN_ORDER
        self.subtotal_taps = SUBTOTAL_TAPS if is_long else 0

        self.lead = lead(c, self.vector)
        width = self.lead + self.tile[1] + self.chunk[1] - 1
        height = self.tile[0] + self.chunk[0] - 1
        self.halo = height, round_up(width, VECTOR_BYTES // self.numbers.pixel)
        self.weight_columns = round_up(self.chunk[1], VECTOR_BYTES // self.numbers.weight)
        self.is_async = target.features.cp_async and c.a.dtype.real is c.accumulator
        self.most_in_flight = MOST_IN_FLIGHT // ceil_div(self.vector * c.a.dtype.itemsize, 8)
        self.stored = _aligned(c, c.out, VECTOR_BYTES // self.numbers.sum, c.sizes["q"])

    @property
    def order(self) -> tuple[tuple[str, Dim, int], ...]:
        """The order of the blocks, fastest first: each field of `Tile`, its count and its step."""
        c, (rows, columns) = self.c, self.tile
        across = "across", ceil_div(c.sizes["q"], columns), columns
        down = "down", ceil_div(c.sizes["p"], rows), rows
        planes = "plane", c.count(c.batch), 1
        steps = (abs(int(c.a.offset[axis])) for axis in c.batch if c.sizes[axis] > 1)
        share_sectors = any(0 < step < abs(int(c.a.offset["q"])) for step in steps)
        return (planes, across, down) if share_sectors else (across, down, planes)

    @property
    def blocks(self) -> Dim:
        return prod(count for _, count, _ in self.order)

    @property
    def exchanges(self) -> bool:
        """Whether the sums go through shared memory, so that a warp's stores are contiguous."""
        return self.stored < self.patch[1]

    @property
    def shared_bytes(self) -> int:
        pixel, weight, sum_ = self.numbers
        stage = prod(self.halo) * pixel + self.chunk[0] * self.weight_columns * weight
        return max(stage, prod(self.tile) * sum_ * self.exchanges)

    @property
    def registers(self) -> int:
        """About how many a thread needs, with the next row of pixels on its way."""
        (down, across), (rows, columns), (pixel, weight, sum_) = (
            self.patch,
            self.block,
            self.numbers,
        )
        sums = down * across * sum_ << bool(self.subtotal_taps)
        weights = min(down + 1, rows) * columns * weight
        pixels = round_up((self.lead + across + columns - 1) * pixel, VECTOR_BYTES) + VECTOR_BYTES
        return (sums + weights + pixels) // 4 + SPARE_REGISTERS

    @property
    def resident(self) -> int:
        """The blocks of a multiprocessor, or 0 if the kernel does not fit."""
        if self.registers > MOST_REGISTERS or self.shared_bytes > self.target.block_shared_bytes:
            return 0
        return occupancy(self.target, prod(self.threads), self.registers, self.shared_bytes).blocks

    def launch(
        self,
        template: str,
        results: Iterable[Linear],
        constants: Mapping[str, object],
        arrays: Mapping[str, str],
        scalars: Mapping[str, DType],
    ) -> Launch:
        """`results` are the forms that make up the place of a result."""
        c, threads = self.c, prod(self.threads)
        pixels = dict(plane=c.batch, down="p", across="q")
        taps = dict(outer=c.k_axes[:-2], tap_down="r", tap_across="s")
        operands: dict[str, dict[str, Walk]] = dict(
            images=walks(c.a.forms, c, **pixels, **taps),
            filters=walks(c.b.forms, c, plane=c.batch, **taps),
            results=walks([*results], c, **pixels),
        )
        return Launch(
            template,
            dict(c=c, kernel=self, arithmetic=self.arithmetic, **operands, **constants),
            {"a": c.a.name, "b": c.b.name, **arrays},
            self.blocks,
            threads,
            self.shared_bytes,
            scalars,
            wide=is_wide(c),
            pdl=True,
            work=Work.of_blocks(
                c.accumulator.fma_pipe, self.blocks, prod(self.tile) * c.k, self.target
            ),
            summation=("stencil", self.block, self.chunk, self.subtotal_taps),
        )


def is_ordered(c: Contraction, arithmetic: Arithmetic) -> bool:
    """Whether each sum must take its taps one row after another."""
    return bool(arithmetic.order) or (c.accumulator is DType.FLOAT32 and c.k <= MOST_IN_ORDER)


def is_wide(c: Contraction) -> bool:
    """Whether an offset needs 64 bits, or the period of a reflected axis does."""
    return needs_64_bits(c) or any(bound.limit >= 2**30 for bound in c.a.bounds)


def lead(c: Contraction, vector: int) -> int:
    """The pixels from the start of an aligned vector to the first that a tile reads."""
    return int(c.a.bounds[-1].coordinate.start) % vector


def longest_vector(c: Contraction) -> int:
    """The most pixels that can always be loaded as one, and stored to the stage as one."""
    across = c.a.bounds[-1]
    steps = {axis: step for axis, step in c.a.offset.steps.items() if axis != "s"}
    rows = Linear(steps, c.a.offset.start - across.coordinate.start * across.stride)
    image = Operand(c.a.name, c.a.dtype, rows, alignment=c.a.alignment)
    return _aligned(c, image, VECTOR_BYTES // Numbers.of(c).pixel, across.limit)


def _aligned(c: Contraction, operand: Operand, most: int, width: Dim) -> int:
    """The longest vector along "q" that all rows of an operand consist of."""
    if distance(operand, "q") != 1 or operand.offset["q"] < 0 or operand.bounds:
        return 1
    steps = (operand.offset[axis] for axis, size in c.sizes.items() if axis != "q" and size > 1)
    multiples = [*map(int, (width, operand.offset.start, *steps))]
    length = max(min(most, operand.alignment // operand.dtype.itemsize), 1)
    while any(each % length for each in multiples):
        length //= 2
    return length


def _chunk(taps: Pair, block: Pair, in_order: bool) -> Pair:
    """Whole blocks, or all taps along an axis. An ordered sum finishes a row before the next."""

    def along(axis: int, most: int) -> int:
        return taps[axis] if taps[axis] <= most else max(most // block[axis], 1) * block[axis]

    columns = along(1, CHUNK_TAPS if in_order else max(CHUNK_TAPS // taps[0], CHUNK_COLUMNS))
    if in_order and columns < taps[1]:
        return 1, columns
    return along(0, min(CHUNK_TAPS // columns, CHUNK_ROWS)), columns
