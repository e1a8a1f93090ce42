"""The bytes of a kernel's `Arguments` (see `templates/common/prelude.cuh`)."""

import struct
from collections.abc import Mapping, Sequence

from convkern.kernels.program import Launch

Values = Mapping[str, float]
"""By name, the address of each array and workspace buffer of a call, and its scalars."""


class ArgumentPacker:
    """Keeps no state between calls, so that threads can share it."""

    def __init__(self, launch: Launch, sizes: Sequence[int]) -> None:
        self._names = (*launch.arrays.values(), *launch.scalars)
        offset = "q" if launch.wide else "i"
        self._pack = struct.Struct(f"{len(launch.arrays)}P{len(launch.scalars)}f0{offset}").pack
        # The padding covers what the structure's alignment adds to its end.
        self._sizes = struct.pack(f"{len(sizes)}{offset}8x", *sizes)

    def __call__(self, values: Values) -> bytes:
        return self._pack(*map(values.__getitem__, self._names)) + self._sizes
