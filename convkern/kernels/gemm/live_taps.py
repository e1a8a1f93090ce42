"""The taps that a tile skips, as they meet only padding (see `templates/gemm/live_taps.cuh`)."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from convkern.ir.contraction import Axes, Bound, Contraction
from convkern.ir.dim import Dim, ceil_div
from convkern.kernels.gemm.scheduler import Schedule

MOST_LIVE = 0.92
"""With a larger share of its taps live, a kernel skips none."""
SAMPLED_TILES = 48


@dataclass(frozen=True)
class LiveTaps:
    """Along the outermost axis that has several taps, those that reach the image from a tile."""

    contraction: Contraction
    bound: Bound
    place: str
    tap: str
    tile_m: int

    @staticmethod
    def of(c: Contraction, order: Axes, tile_m: int) -> "LiveTaps | None":
        """The skipping that is worth its while, if K goes through its axes in this order."""
        tap = next((axis for axis in order if c.sizes[axis] > 1), "")
        bound = next((each for each in c.a.bounds if tap in each.coordinate.steps), None)
        if c.is_wgrad or not bound or len(bound.coordinate.steps) != 2:
            return None
        (place,) = (axis for axis in bound.coordinate.steps if axis != tap)
        live = LiveTaps(c, bound, place, tap, tile_m)
        return live if c.without_idle_bounds(c.a).bounds and live.mean <= MOST_LIVE else None

    @cached_property
    def pixels_per_place(self) -> Dim:
        c = self.contraction
        return c.count(c.m_axes[c.m_axes.index(self.place) + 1 :])

    @property
    def mean(self) -> float:
        """The share of all k-tiles that are not skipped."""
        return fmean(self._shares)

    def busiest(self, schedule: Schedule) -> float:
        """That share on the multiprocessor that ends last."""
        rounds = ceil_div(int(schedule.work_tiles), schedule.wave)
        return self.mean + (max(self._shares) - self.mean) / rounds

    @cached_property
    def _shares(self) -> list[float]:
        """Those of some tiles. The golden ratio spreads them evenly over the places."""
        tiles = ceil_div(int(self.contraction.m), self.tile_m)
        spread = (int(i * 0.618034 % 1 * tiles) for i in range(SAMPLED_TILES))
        return [*map(self._share, range(tiles) if tiles <= SAMPLED_TILES else spread)]

    def _share(self, tile: int) -> float:
        c, coordinate = self.contraction, self.bound.coordinate
        places, taps = int(c.sizes[self.place]), int(c.sizes[self.tap])
        ends = tile * self.tile_m, min((tile + 1) * self.tile_m, int(c.m)) - 1
        (first_image, first), (last_image, last) = (
            divmod(pixel // int(self.pixels_per_place), places) for pixel in ends
        )
        spanned = (first, last) if first_image == last_image else (0, places - 1)
        near, far = (int(coordinate.start + at * coordinate[self.place]) for at in spanned)
        gaps = -far, int(self.bound.limit) - near
        begin, end = (min(ceil_div(max(n, 0), int(coordinate[self.tap])), taps) for n in gaps)
        return (end - begin) / taps
