"""What the guard and the fallback need to know (see `templates/emulation`)."""

from collections import defaultdict
from collections.abc import Hashable

from convkern.ir.contraction import Contraction, Linear
from convkern.kernels.addressing import Walk, element_walks


def constants(c: Contraction, width: int, may_fall_back: bool) -> dict[str, object]:
    """For tiles of a `width` along N. A row of a strided dgrad may hold several pixels."""
    operands = {"a": c.a, "b": c.b} if may_fall_back else {}
    phases = [axis for axis in c.n_axes if axis in c.phases and c.sizes[axis] > 1]
    pixel = Linear({axis: c.count((*phases[i + 1 :],)) for i, axis in enumerate(phases)})
    pixel_of_column = Walk.over([pixel], c.sizes, c.n_axes if phases else ())
    return dict(
        operands=operands,
        walks={role: element_walks(operand, c) for role, operand in operands.items()},
        pixel_of_column=pixel_of_column,
        columns_by_pixel=_by_pixel(pixel_of_column, width, int(c.n) if phases else 0),
    )


def _by_pixel(pixel_of_column: Walk, width: int, end: int) -> list[list[int]]:
    """A lane's columns, in groups that each have one pixel whatever the lane and the tile."""
    firsts = [tile + 2 * lane for tile in range(0, end, width) for lane in range(4)]
    groups = defaultdict[Hashable, list[int]](list)
    for j in range(width // 4):
        groups[(*(pixel_of_column.at(n + j // 2 * 8 + j % 2) for n in firsts),)].append(j)
    return [*groups.values()]
