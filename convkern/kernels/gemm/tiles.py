"""Which tile shapes are worth weighing."""

from collections.abc import Collection, Iterable
from itertools import islice
from math import prod

from convkern.arch.target import Target
from convkern.ir.contraction import Contraction
from convkern.ir.dim import ceil_div, is_static, round_up
from convkern.kernels.gemm.scheduler import LARGEST_CLUSTER, TileShape


def promising_tiles(
    c: Contraction, tiles: Iterable[TileShape], target: Target, most: int = 4
) -> list[TileShape]:
    """The few tiles worth a closer look."""
    ranked = _ranked(c, tiles, target)
    # A cluster reduction allows few splits, so a small problem needs small tiles too.
    small = (t for t in ranked if _count(c, t) * LARGEST_CLUSTER >= 0.8 * target.multiprocessors)
    return list(dict.fromkeys([*ranked[:most], *islice(small, 2)]))


def shared_tile(
    c: Contraction, tiles: Collection[TileShape], target: Target, waves: float = 0.5
) -> TileShape:
    """The tile for dynamic sizes: that of large problems given `waves` of it, or a small one."""
    large = _ranked(c, tiles, target)[0]
    fills = _count(c, large) >= waves * target.multiprocessors
    return large if fills else _ranked(c, tiles, target, if_dynamic=3 << 8)[0]


def _ranked(
    c: Contraction, tiles: Iterable[TileShape], target: Target, if_dynamic: int = 3 << 16
) -> list[TileShape]:
    """The tiles, least wasteful first. A dynamic M or N is taken to be `if_dynamic`."""
    m, n = (max(size, 1) if isinstance(size, int) else if_dynamic for size in (c.m, c.n))
    batch = int(c.count(c.batch)) if is_static(c.count(c.batch)) else 1
    static_k = [int(c.sizes[axis]) for axis in c.k_axes if is_static(c.sizes[axis])]
    k = prod(static_k) if static_k or not c.k_axes else 1 << 16

    def time(tile: TileShape) -> float:
        area = round_up(m, tile[0]) * round_up(n, tile[1]) * max(batch, 1)
        work_tiles = area / (tile[0] * tile[1]) * max(k / 512, 1)
        idle = max(target.multiprocessors / work_tiles, 1)
        return area * idle * (1 + 8 / tile[0] + 8 / tile[1])

    return sorted(tiles, key=time)


def _count(c: Contraction, tile: TileShape) -> int:
    return int(c.count(c.batch) * ceil_div(c.m, tile[0]) * ceil_div(c.n, tile[1]))
