"""The bytes of a kernel's `Arguments` (see `templates/common/prelude.cuh`)."""

import struct
from collections.abc import Sequence
from operator import itemgetter

from convkern.kernels.program import Launch


class ArgumentPacker:
    """Keeps no state between calls, so that threads can share it."""

    def __init__(self, launch: Launch, sizes: Sequence[int], names: Sequence[str]) -> None:
        """`names` are those of the arrays, scalars and buffers whose values `pack` gets."""
        wanted = [names.index(name) for name in (*launch.arrays.values(), *launch.scalars)]
        self._pick = itemgetter(*wanted, 0)  # One more, so that it always gives a tuple.
        offset = "q" if launch.wide else "i"
        head = f"{len(launch.arrays)}P{len(launch.scalars)}f0{offset}"
        self._pack = struct.Struct(head).pack
        # The padding covers what the structure's alignment adds to its end.
        self._sizes = struct.pack(f"{len(sizes)}{offset}8x", *sizes)

    def pack(self, values: Sequence[float]) -> bytes:
        return self._pack(*self._pick(values)[:-1]) + self._sizes
