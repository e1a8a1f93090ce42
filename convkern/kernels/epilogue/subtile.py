"""The layout of an epilogue subtile (see `templates/epilogue/subtile.cuh`)."""

from collections.abc import Mapping
from typing import NamedTuple

LINE_BYTES, MOST_COLUMNS = 128, 64


class Subtile(NamedTuple):
    columns: int
    row_bytes: int
    offsets: Mapping[str, int]
    """Where the section of each array starts, in bytes for each of the subtile's rows."""
    staged: tuple[str, ...]
    """The operands among those arrays."""

    @staticmethod
    def of(stored: Mapping[str, int], staged: Mapping[str, int]) -> "Subtile":
        """Both give each array's item size. A result takes the place of an operand of its size."""
        widest = max((*stored.values(), *staged.values()), default=1)
        columns, offsets, end = min(LINE_BYTES // widest, MOST_COLUMNS), {}, 0
        for role, itemsize in stored.items():
            offsets[role], end = end, end + columns * itemsize
        free = dict(stored)
        for role, itemsize in staged.items():
            if partner := next((each for each, size in free.items() if size == itemsize), None):
                offsets[role] = offsets[partner]
                del free[partner]
            else:
                offsets[role], end = end, end + columns * itemsize
        return Subtile(columns, end, offsets, (*staged,))
