"""Pieces of an array: how long they are, and how they lie in memory."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from convkern.ir.dim import ceil_div
from convkern.ir.tensor import axis_order
from convkern.runtime.libraries import Array

HostArray = NDArray[Any]
Piece = range
"""The indices of some slices along the axis."""
Order = tuple[int, ...]
"""Axes as they lie in memory, outermost first."""

HEADROOM = 6
"""A lane's memory over its piece's input: room for a result, and for what lies between the two."""
AMPLE_BYTES = 2**26
"""The size of an input that is large enough to hide what each piece costs the host."""
AMPLE_COUNT = 32
"""With so many pieces, the first one's upload and the last one's download hardly count."""
PIECES_A_DEVICE = 8
"""Several devices get at least so many pieces each, as all of them wait for the first piece."""


@dataclass(frozen=True)
class Cut:
    """The axis along which the inputs are sliced."""

    axis: int
    """A negative axis counts from the end of each array."""
    length: int
    slice_bytes: int
    """The size of one slice of all the inputs together."""

    def take(self, array: HostArray, piece: Piece) -> HostArray:
        before = (slice(None),) * (self.axis % array.ndim)
        return array[(*before, slice(piece.start, piece.stop))]

    def name(self, piece: Piece) -> str:
        return f"the piece {piece.start}:{piece.stop} along axis {self.axis}"

    def piece_length(self, share: int, devices: int, large: bool) -> int:
        """The slices of a piece, in lanes of `share` bytes. Only `large` passes `AMPLE_BYTES`."""
        ample = max(AMPLE_BYTES, large * self.length * self.slice_bytes // AMPLE_COUNT)
        length = min(share // HEADROOM, ample) // max(self.slice_bytes, 1)
        if devices > 1:
            length = min(length, ceil_div(self.length, PIECES_A_DEVICE * devices))
        return max(self.length if length >= self.length else _round(length), 1)


def _round(length: int) -> int:
    """Keeps three leading bits, as kernels like lengths that fill their tiles and vectors."""
    dropped = max(length.bit_length() - 3, 0)
    return length >> dropped << dropped


def order_of(array: Array) -> Order:
    return axis_order(array.shape, array.strides)


def empty(module: Any, shape: tuple[int, ...], dtype: Any, order: Order) -> Array:
    """A dense array of NumPy or CuPy, in the machine's byte order."""
    array = module.empty([shape[axis] for axis in order], native(dtype))
    return array.transpose([order.index(axis) for axis in range(len(order))])


def native(dtype: Any) -> Any:
    return dtype if dtype.isnative else dtype.newbyteorder("=")
