"""The layout of an epilogue subtile (see `templates/epilogue/subtile.cuh`)."""

from collections.abc import Mapping
from typing import NamedTuple

from convkern.arch.features import LINE_BYTES

FEWEST_COLUMNS, MOST_COLUMNS = 16, 64
MOST_ROW_BYTES = 3 * LINE_BYTES
"""With more, two subtiles for each consumer would leave the mainloop no room."""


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
        offsets, end, free = dict[str, int](), 0, dict(stored)
        for role, itemsize in (*stored.items(), *staged.items()):
            partners = (each for each, size in free.items() if size == itemsize and role in staged)
            if partner := next(partners, None):
                offsets[role] = offsets[partner]
                del free[partner]
            else:
                offsets[role], end = end, end + itemsize
        columns = min(LINE_BYTES // widest, MOST_COLUMNS)
        while columns * end > MOST_ROW_BYTES and columns > FEWEST_COLUMNS:
            columns //= 2
        offsets = {role: columns * offset for role, offset in offsets.items()}
        return Subtile(columns, columns * end, offsets, (*staged,))
