"""What the three directions share: a correlation (see `templates/banded/mainloop.cuh`)."""

from collections.abc import Hashable, Mapping
from functools import partial
from math import prod

from convkern.arch.features import WARP
from convkern.arch.occupancy import SCHEDULERS, occupancy
from convkern.arch.target import Pipe, Target
from convkern.ir.contraction import Contraction, Operand
from convkern.ir.dim import Dim, ceil_div, dynamic_like, is_static, round_up
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Launch, Work
from convkern.kernels import cost
from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.banded.box import Array, Box, Cell

Patch = tuple[int, int]
"""The rows and columns of results in each of a warp's strips."""

STRIPS, BLOCK = 8, 16
"""The N of `mma`, and both its M and its K."""
MMA_MULTIPLY_ADDS = BLOCK * STRIPS * BLOCK
COLUMN_MULTIPLE = 8
"""A box starts and ends at multiples of this many columns, which keeps vectors aligned."""
SHORTEST_FILTER = 7
"""The fewest taps along a filter's longer axis. With fewer, a band is nearly all zeros."""
PATCHES = tuple((d, BLOCK * a) for d in (1, 2, 3, 4, 5, 7) for a in (1, 2, 4) if d * a <= 16)
CHANNELS = (4, 8, 16)
PLANE_SKEW = 64
"""The bytes that are left out after the planes of the first 8 channels."""
PIECE_REGISTERS, SPARE_REGISTERS = 32, 28
"""What a thread needs for the loads that it has in flight, and for its addresses."""
SHARED_WARPS = 16
"""The warps that a multiprocessor has registers for, of a kernel for dynamic sizes."""

ROW_INSTRUCTIONS = 16
"""The instructions for a row of taps, beside those for its products and its pixels."""
LATENCY_CYCLES = 2050.0
"""How long a block waits for one batch of loads."""
MARGIN = 1.66
"""What barriers and the gaps between instructions add."""


def serves(c: Contraction, target: Target) -> bool:
    """Whether an implicit GEMM is a depthwise convolution with large, dense windows at stride 1."""
    if not (target.features.mma_lanes and c.a.dtype.is_half and len(c.a.bounds) == 2):
        return False
    steps = (step for bound in c.a.bounds for step in bound.coordinate.steps.values())
    others = (size for axis, size in c.sizes.items() if axis not in {*"gnpqrs"})
    dense = all(each == 1 for each in (*steps, *others))
    filled = all(c.sizes.values()) and all(bound.limit for bound in c.a.bounds)
    return dense and filled and max(c.sizes["r"], c.sizes["s"]) >= SHORTEST_FILTER


def orientations(c: Contraction) -> tuple[bool, ...]:
    """The values of `transposed` worth trying."""
    return (False,) if c.sizes["r"] == c.sizes["s"] else (False, True)


def lower_bound(problem: GemmProblem, target: Target) -> float:
    """Products with padding are skipped, so only the memory is a sure bound."""
    return cost.memory_bound(problem, target)


class Correlation:
    """A contraction as pixels, taps and results. If `transposed`, a row runs down the image."""

    def __init__(self, c: Contraction, transposed: bool) -> None:
        self.c, self.transposed = c, transposed
        turn = slice(None, None, -1 if transposed else 1)
        outputs, filters = ("g", "n", *"pq"[turn]), ("g", "", *"rs"[turn])
        self.result_axes, tap_axes = (filters, outputs) if c.is_wgrad else (outputs, filters)
        self.taps = self.array(c.b, tap_axes)
        down, across = c.a.bounds[turn]
        self.padding = -down.coordinate.start, -across.coordinate.start
        start = c.a.offset.start + self.padding[0] * down.stride + self.padding[1] * across.stride
        strides = c.a.offset["g"], c.a.offset["n"], down.stride, across.stride
        sizes = Cell(c.sizes["g"], c.sizes["n"], down.limit, across.limit)
        self.pixels = Array.of(c.a, start, strides, sizes)

    def array(self, operand: Operand, axes: tuple[str, ...]) -> Array:
        sizes = Cell(*(self.c.sizes.get(axis, 1) for axis in axes))
        return Array.of(operand, operand.offset.start, (operand.offset[a] for a in axes), sizes)


class Mainloop:
    """A block's boxes of results and of taps, the halo of pixels under them, and what they cost."""

    def __init__(
        self,
        target: Target,
        correlation: Correlation,
        results: Array,
        patch: Patch,
        strips: Dim,
        taps: Cell,
        warps: int,
    ) -> None:
        """Each image of results has so many `strips`, and `taps` is the extent of their box."""
        self.target, self.correlation, self.strips, self.warps = target, correlation, strips, warps
        self.down, self.across, self.padding = patch[0], patch[1] // BLOCK, correlation.padding
        tile = Cell(taps.channel, STRIPS // strips, strips * self.down, patch[1])
        threads, held = warps * WARP, 4 * self.down * self.across * correlation.c.is_wgrad
        multiplying = self.down * (6 * self.across + 1)  # The accumulators and the window.
        registers = max(multiplying, held + PIECE_REGISTERS) + SPARE_REGISTERS
        box = partial(Box, threads=threads, registers=PIECE_REGISTERS)
        self.results = box(results, tile, 4, strip_rows=self.down)

        self.lead = round_up(self.padding[1], COLUMN_MULTIPLE)
        """The columns from the first block of pixels to the first result."""
        self.steps = ceil_div(self.lead - self.padding[1] + taps.column + BLOCK - 1, BLOCK)
        """The blocks of pixels under one block of results."""
        _, _, height, width = correlation.pixels.sizes
        self._image_blocks = ceil_div(width + self.lead % BLOCK, BLOCK)
        rows = _least(tile.row + taps.row - 1, height)
        blocks = _least(self.across + self.steps - 1, self._image_blocks)
        halo = Cell(taps.channel, tile.image * taps.image, rows, BLOCK * blocks)
        self.pixels = box(correlation.pixels, halo, 2, strip_rows=self.down)
        taps = taps._replace(column=round_up(taps.column, COLUMN_MULTIPLE))
        self.taps = box(correlation.taps, taps, 2, first_byte=self.pixels.nbytes)

        contents = self.pixels.nbytes + self.taps.nbytes, self.results.nbytes
        self.plane_bytes = dynamic_like(max(contents), *contents)
        self.shared_bytes = taps.channel * self.plane_bytes + PLANE_SKEW
        self.resident = occupancy(target, threads, registers, int(self.shared_bytes)).blocks
        if self.resident and not is_static(self.shared_bytes):  # It is part of the source.
            self.resident = SHARED_WARPS // warps

    @property
    def rows_of_taps(self) -> float:
        """How many bands a block multiplies by, for a box of taps. It skips blocks of padding."""
        first, steps = int(self.lead) // BLOCK, int(self.steps)
        end = first + int(self._image_blocks)
        sample = range(min(int(self.results.counts.column) * self.across, 16))
        live = sum(max(min(x + steps, end) - max(x, first), 0) for x in sample) / len(sample)
        return live * int(prod(self.taps.extent[:3]))

    def seconds(self, problem: GemmProblem, blocks: int, boxes: int) -> float:
        """The time of so many blocks, each of which takes so many boxes of taps."""
        target, products = self.target, self.down * self.across
        tensor = products * MMA_MULTIPLY_ADDS / target.features.mma_lanes
        issue = (products + 3 * self.across + ROW_INSTRUCTIONS) / SCHEDULERS
        multiplying = self.rows_of_taps * cost.overlapped(tensor, 3 + 2 * self.across, issue)
        moves = (self.pixels, boxes), (self.taps, boxes), (self.results, 1)
        instructions = sum(n * box.instructions for box, n in moves)
        in_l1, sectors = (sum(n * box.traffic[i] for box, n in moves) for i in range(2))
        busy = MARGIN * (boxes * multiplying + max(instructions / WARP / SCHEDULERS, in_l1))
        alone = busy + LATENCY_CYCLES * (boxes * (self.pixels.batches + self.taps.batches) + 1)
        queue = ceil_div(blocks, target.multiprocessors)
        cycles = cost.overlapped(queue * busy, ceil_div(queue, self.resident) * alone)
        memory = cost.streaming(cost.moved_bytes(problem), target)
        cache = cost.streaming(blocks * sectors / cost.L2_SPEEDUP, target)
        return cost.overlapped(cycles / target.clock_hz, memory, cache)

    def launch(
        self,
        template: str,
        constants: Mapping[str, object],
        arrays: Mapping[str, str],
        blocks: Dim,
        boxes: Dim,
        summation: Hashable,
    ) -> Launch:
        c = self.correlation.c
        each = self.rows_of_taps * int(boxes) * self.down * self.across * MMA_MULTIPLY_ADDS
        return Launch(
            template,
            dict(c=c, kernel=self, plane_skew=PLANE_SKEW, **constants),
            {"a": c.a.name, "b": c.b.name, **arrays},
            blocks=blocks,
            threads=self.warps * WARP,
            shared_bytes=self.shared_bytes,
            wide=needs_64_bits(c),
            pdl=True,
            work=Work.of_blocks(Pipe.HALF, blocks, round(each), self.target),
            summation=("banded", self.correlation.transposed, summation),
        )


def _least(first: Dim, second: Dim) -> Dim:
    """The smaller size, which is dynamic if either is."""
    return dynamic_like(min(first, second), first, second)
