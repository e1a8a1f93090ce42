"""The bytes of a kernel's `Arguments` (see `templates/common/prelude.cuh`)."""

import struct
from collections.abc import Callable, Sequence
from operator import add, itemgetter
from typing import Any

from convkern.ir.plan import Kernel, TensorMap

Encoder = Callable[[TensorMap], Callable[[int], bytes]]


class ArgumentPacker:
    """Packs one kernel's arguments. It keeps no state between calls, so threads can share it."""

    def __init__(self, kernel: Kernel, names: Sequence[str], encoder: Encoder) -> None:
        """`names` are those of the arrays, scalars and buffers whose values `pack` gets."""
        self._maps = [(encoder(each), names.index(each.array)) for each in kernel.maps]
        wanted = [names.index(name) for name in (*kernel.arrays, *dict(kernel.scalars))]
        self._pick: Callable[[Sequence[Any]], Sequence[Any]] = (
            itemgetter(*wanted) if len(wanted) > 1 else lambda values: [values[i] for i in wanted]
        )
        if any(kernel.offsets):
            pick, offsets = self._pick, kernel.offsets
            self._pick = lambda values: _moved(pick(values), offsets)
        offset = "q" if kernel.wide else "i"
        scalars = "".join(dtype.numpy.char for _, dtype in kernel.scalars)
        head = f"{len(kernel.arrays)}P{scalars}0{offset}"
        self._pack = struct.Struct(head).pack
        # The padding covers what the structure's alignment adds to its end.
        self._sizes = struct.pack(f"{len(kernel.sizes)}{offset}64x", *kernel.sizes)

    def pack(self, values: Sequence[Any]) -> bytes:
        packed = self._pack(*self._pick(values)) + self._sizes
        if self._maps:
            return b"".join([encode(values[index]) for encode, index in self._maps]) + packed
        return packed


def _moved(values: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
    return [*map(add, values, offsets), *values[len(offsets) :]]
