"""The shapes of a stencil that are worth weighing."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm
from convkern.ir.contraction import Contraction
from convkern.ir.filter import Arithmetic
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.stencil import cost
from convkern.kernels.stencil.mainloop import (
    Mainloop,
    Numbers,
    Pair,
    Shape,
    is_ordered,
    longest_vector,
)

PATCHES = (8, 1), (4, 1), (4, 3), (2, 3), (2, 5), (1, 3), (1, 5), (1, 7), (1, 9)
"""Each has rows, and an odd number of 16-byte vectors in a row."""
THREADS = (4, 32), (8, 16), (16, 8), (8, 8), (4, 8)
THREADS_IN_A_ROW = (1, 128), (1, 64), (1, 32)
BLOCK_ROWS, BLOCK_COLUMNS = (1, 2, 3, 4, 5, 8, 16), (4, 8, 12, 16, 24, 32)
MOST_UNROLLED = 1600
"""The multiply-adds of a block and of those at the filter's ends, which stay under 32 KiB."""


@dataclass(frozen=True, repr=False)
class Stencil(Algorithm):
    patch: Pair
    threads: Pair
    block: Pair
    vector: int = 1

    name = "stencil"

    @property
    def shape(self) -> Shape:
        return Shape(self.patch, self.threads, self.block, self.vector)


def ranked(c: Contraction, arithmetic: Arithmetic, target: Target, moved_bytes: int) -> list[Shape]:
    """The best shape for each patch that fits, the fastest first."""
    length, is_one_row = VECTOR_BYTES // Numbers.of(c).pixel, int(c.sizes["p"]) == 1
    threads = THREADS_IN_A_ROW + THREADS * (not is_one_row)
    vectors, times = sorted({longest_vector(c), 1}, reverse=True), {}

    def timed(shapes: Iterator[Shape]) -> dict[Shape, float]:
        kernels = {shape: Mainloop(c, arithmetic, shape, target) for shape in shapes}
        return {s: cost.seconds(each, moved_bytes) for s, each in kernels.items() if each.resident}

    for down, across in PATCHES:
        if is_one_row and down > 1:
            continue
        patch, usual = (down, across * length), threads[0] if is_one_row else THREADS[-1]
        blocks = _blocks(c, arithmetic, patch)
        if first := timed(Shape(patch, usual, block, vectors[0]) for block in blocks):
            block = min(first, key=first.__getitem__).block
            found = timed(Shape(patch, each, block, n) for each, n in product(threads, vectors))
            best = min(found, key=found.__getitem__)
            times[best] = found[best]
    return sorted(times, key=times.__getitem__)


def _blocks(c: Contraction, arithmetic: Arithmetic, patch: Pair) -> Iterator[Pair]:
    """An ordered sum may take several rows of taps at once only if it takes all of each."""
    rows, columns = int(c.sizes["r"]), int(c.sizes["s"])
    doublings = c.a.dtype.is_complex + c.b.dtype.is_complex + arithmetic.rounds_products
    most = MOST_UNROLLED // (prod(patch) << doublings)
    heights = {rows, *(n for n in BLOCK_ROWS if n < rows)}
    widths = {columns, *(n for n in BLOCK_COLUMNS if n < columns)}
    for height, width in product(sorted(heights), sorted(widths)):
        fits = (height + rows % height) * (width + columns % width) <= most
        if fits and (height == 1 or width == columns or not is_ordered(c, arithmetic)):
            yield height, width
