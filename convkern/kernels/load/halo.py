"""A block's part of a channels-last image, staged in shared memory (see `templates/load/halo.j2`).

The direct kernels then read pixels with no tests for padding, and with no wait for device memory.
"""

from dataclasses import dataclass
from itertools import product
from math import prod

from convkern.arch.features import LINE_BYTES
from convkern.arch.occupancy import occupancy
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction, Operand
from convkern.ir.dim import Dim, ceil_div, round_up, static
from convkern.ir.tensor import VECTOR_BYTES

Pair = tuple[int, int]

PATCHES = (*product((2, 4), (4, 7, 8)), (1, 14), (2, 14))
MOST_THREADS = 256


@dataclass(frozen=True)
class Halo:
    """`rows` by `columns` pixels, with `channels` of each."""

    operand: Operand
    channels: int
    rows: Dim
    columns: Dim
    strides: tuple[Dim, Dim]
    sizes: tuple[Dim, Dim]
    """The height and width of the image."""

    @staticmethod
    def under(c: Contraction, channels: int, tile: tuple[Dim, Dim]) -> "Halo":
        """The halo that holds all the windows of a tile of outputs."""
        rows, columns = (span(c, axis, outputs) for axis, outputs in enumerate(tile))
        down, across = c.a.bounds[-2:]
        strides, sizes = (down.stride, across.stride), (down.limit, across.limit)
        return Halo(c.a, channels, rows, columns, strides, sizes)

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.operand.dtype.itemsize

    @property
    def nbytes(self) -> Dim:
        return round_up(self.rows * self.columns * self.pixel_bytes, LINE_BYTES)

    def instructions(self, threads: int) -> int:
        """The instructions that a thread spends on copying the halo."""
        passes = ceil_div(self.columns * self.pixel_bytes, threads * VECTOR_BYTES)
        return int(self.rows * (1 + 3 * passes))


def span(c: Contraction, axis: int, outputs: Dim) -> Dim:
    """The pixels under so many neighbouring outputs, down (0) or across (1)."""
    coordinate, place, tap = c.a.bounds[axis - 2].coordinate, "pq"[axis], "rs"[axis]
    stride, dilation = static(coordinate[place]), static(coordinate[tap])
    return (outputs - 1) * stride + (c.fixed(tap) - 1) * dilation + 1


def lies_in_vectors(c: Contraction, role: str) -> bool:
    """Whether each pixel has the channels of all groups side by side, in whole aligned vectors."""
    (operand, _), channel = c.side(role), c.channel(role)
    size, vector = c.sizes[channel], VECTOR_BYTES // operand.dtype.itemsize
    wanted = {"g": size, channel: 1}
    steps = {axis: operand.offset[axis] for axis, count in c.sizes.items() if count > 1}
    others = [step for axis, step in steps.items() if axis not in wanted]
    others += operand.offset.start, size * c.fixed("g"), *(each.stride for each in operand.bounds)
    return (
        operand.alignment == VECTOR_BYTES
        and all(int(steps.get(axis, step)) == int(step) for axis, step in wanted.items())
        and not any(n % vector for n in others)
    )


def block_channels(channels: int, multiple: int, most: int) -> int:
    """The most channels for one block that divide them all, or 0 if no `multiple` does."""
    return max((n for n in range(multiple, most + 1, multiple) if channels % n == 0), default=0)


def tilings(c: Contraction, patch: Pair, most: int) -> list[Pair]:
    """How many patches a block may have down and across: up to `most`, and no more than needed."""
    counts = (ceil_div(c.fixed(axis), size) for axis, size in zip("pq", patch, strict=True))
    down, across = ({ceil_div(n, ceil_div(n, i)) for i in range(1, 17)} for n in counts)
    return [each for each in product(sorted(down), sorted(across)) if prod(each) <= most]


def resident(threads: Dim, registers: int, shared_bytes: Dim, target: Target) -> int:
    return min(occupancy(target, int(threads), registers, int(shared_bytes)).blocks, 8)
