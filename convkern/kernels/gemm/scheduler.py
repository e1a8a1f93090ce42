"""The tile scheduler: work tiles, and their split-K (see `templates/gemm/scheduler.cuh`)."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from convkern.arch.target import Pipe, Target
from convkern.ir.contraction import Contraction, merge_axes
from convkern.ir.dim import Dim, as_static, ceil_div, dynamic, dynamic_like, is_static
from convkern.ir.program import Work
from convkern.ir.tensor import VECTOR_BYTES

TileShape = tuple[int, int]

REDUCTION_SPLITS = 4
"""The fewest splits that are worth a thread of the split-K reduction."""
REDUCTION_BUSY = 1 << 16
"""The threads that keep the memory busy."""
MOST_REDUCTION_WORKERS = 16
LARGEST_CLUSTER = 8
FULL_WAVE, FEW_K_TILES = 0.9, 16
FEWEST_TURNS = 16
FEW_COLUMN_TILES = 4
TILE_ENDS = 2
"""The k-tiles that take about as long as starting a work tile and storing its partials."""


class Spacing(NamedTuple):
    """Where the splits of a tile lie along K, in k-tiles."""

    apart: Dim
    """From the start of one split to that of the next."""
    span: Dim
    """From the start of a split to its end, at most."""
    jump: Dim
    """What a split passes over after each turn."""
    long_splits: Dim
    short: Dim
    """The length of each split after those, under stream-K."""


@dataclass(frozen=True)
class Schedule:
    """Whole tiles for as long as they come in full waves, and split-K for the rest.

    Equal splits seldom fill whole waves. So under stream-K, each tile has the long splits that fit
    in one wave, and the blocks that are left over each take several short splits in a row. Unlike
    in plain stream-K, all tiles go along K in step, and so still share their loads in the L2 cache.
    """

    contraction: Contraction
    tile_m: Dim
    tile_n: Dim
    k_tiles: Dim
    wave: int
    """The tiles that the GPU works on at once."""
    split_k: int = 1
    """The most splits of a tile of the last wave, not counting short ones."""
    stream_k: int = 0
    """Its short splits."""
    cluster_reduction: bool = False
    """Whether a tile's splits are a cluster, which reduces them in distributed shared memory."""
    model: "Schedule | None" = None
    """For a kernel with dynamic sizes: the static schedule whose splits it must repeat."""
    phases: int = 1
    """The innermost members of the batch that one block should take in a row."""
    members: int = 1
    """How many members of the batch one tile has results for."""
    turn: int = 0
    """If not 0, the splits may take turns along K, at so many k-tiles each."""

    def split(self, split_k: int, cluster_reduction: bool = False) -> "Schedule":
        return replace(self, split_k=split_k, cluster_reduction=cluster_reduction)

    def following(self, model: "Schedule") -> "Schedule":
        return replace(self, split_k=model.split_k, stream_k=model.stream_k, model=model)

    @property
    def has_tail(self) -> bool:
        """Whether only some tiles are split, so that the bits of a result depend on the tiling."""
        return bool(self.whole_tiles and self.split_tiles)

    @property
    def gains_by_pdl(self) -> bool:
        """The blocks of a part of a wave crowd onto the first free multiprocessors. If they run
        for long, that costs more than the microsecond that PDL saves."""
        is_brief = self.k_tiles_per_split <= FEW_K_TILES or self.cluster_reduction
        return is_brief or int(self.work_tiles) >= FULL_WAVE * self.wave

    @property
    def summation(self) -> Hashable:
        splits = self.splits_any and (self.k_tiles_per_split, self.reduction_workers, *self.spacing)
        tiles = self.tile_m, self.tile_n, self.group_m, self.whole_tiles, self.phases
        return self.k_tiles, splits, self.has_tail and (tiles, self.numbering)

    @property
    def numbering(self) -> Hashable:
        """Which elements of the output the batch, M and N count through."""
        c = self.contraction
        sizes: dict[str, Dim] = {**as_static(c.sizes)}
        groups = [merge_axes(axes, sizes, [c.out.offset]) for axes in (c.batch, c.m_axes, c.n_axes)]
        return tuple(tuple((sizes[axis], c.out.offset[axis]) for axis in axes) for axes in groups)

    @property
    def batch(self) -> Dim:
        return self.contraction.count(self.contraction.batch)

    @property
    def tiles_m(self) -> Dim:
        return ceil_div(self.contraction.m, self.tile_m)

    @property
    def tiles_n(self) -> Dim:
        return ceil_div(self.contraction.n, self.tile_n)

    @cached_property
    def tiles(self) -> Dim:
        return ceil_div(self.batch, self.members) * self.tiles_m * self.tiles_n

    @property
    def group_m(self) -> int:
        """The tiles along M that run together, and so share their inputs in the L2 cache.

        The taps of a wgrad may lie side by side in memory, yet in different tiles along N.
        Those must run together instead, or each would fetch the same lines to fill in a part.
        So do those of an epilogue with reductions, where a block then tends to keep its channels.
        """
        c = self.contraction
        adjacent_taps = c.is_wgrad and any(int(c.out.offset[axis]) == 1 for axis in c.n_axes[:-1])
        is_narrow = c.epilogue.channels and self.tiles_n <= FEW_COLUMN_TILES
        return 1 if adjacent_taps or is_narrow else 8

    def keeps_channels(self, on_rows: bool) -> bool:
        """Whether the tiles that a persistent block takes in turn all have the same channels."""
        tiles = int(self.tiles_m if on_rows else self.tiles_n)
        return self.wave % tiles == 0 and (tiles <= self.group_m if on_rows else self.group_m == 1)

    @cached_property
    def k_tiles_per_split(self) -> Dim:
        if self.stream_k:
            rest = self.k_tiles - self.stream_k * self.k_tiles_per_short_split
            return ceil_div(rest, self.split_k)
        return ceil_div(self.k_tiles, self._as_sizes_are(self.split_k))

    @cached_property
    def k_tiles_per_short_split(self) -> Dim:
        """A block's short splits then take as long as a long one."""
        if self.model or not self.stream_k:
            return dynamic(self.model.k_tiles_per_short_split) if self.model else 0
        ends = self.split_k * (self.short_splits_per_block - 1) * TILE_ENDS
        return (self.k_tiles - ends) // (self.split_k * self.short_splits_per_block + self.stream_k)

    @property
    def short_splits_per_block(self) -> Dim:
        return ceil_div(self.split_tiles * self.stream_k, self.wave - self.long_blocks)

    @property
    def long_blocks(self) -> Dim:
        """The blocks that take no short split. The twin of another tile shape may have none."""
        blocks = self.split_tiles * self.split_k
        return dynamic_like(blocks if self.stream_k and blocks < self.wave else 0, blocks)

    @property
    def end_of_work(self) -> Dim:
        """Of the work tiles' indices. After their long splits, those blocks' indices have none."""
        short, blocks = self._last_work_tiles - self.long_blocks, self.wave - self.long_blocks
        return self.work_tiles + short // blocks * self.long_blocks

    @property
    def _last_work_tiles(self) -> Dim:
        return self.split_tiles * self.splits

    @property
    def spacing(self) -> Spacing:
        """Splits that take turns move through memory together, so the L2 cache holds what their
        windows share. Long turns would leave short splits uneven."""
        share = self.k_tiles_per_split
        long = dynamic_like(self.splits - self.stream_k, share, self.tiles)
        streamed = long, dynamic_like(self.k_tiles_per_short_split, share, self.tiles)
        if not self.turn:
            return Spacing(share, share, 0, *streamed)
        come_out_even = self.turn == 1 or share >= FEWEST_TURNS * self.turn
        in_turns = come_out_even and self.splits_any and not self.whole_tiles
        jump = (self.splits - 1) * self.turn
        spacing = (self.turn, self.k_tiles, jump) if in_turns else (share, share, 0)
        apart, span, jump = (dynamic_like(each, share, self.tiles) for each in spacing)
        return Spacing(apart, span, jump, *streamed)

    @cached_property
    def splits(self) -> Dim:
        if self.stream_k:
            return self._as_sizes_are(self.split_k) + self.stream_k
        return ceil_div(self.k_tiles, self.k_tiles_per_split) if self.k_tiles else 1

    @cached_property
    def split_tiles(self) -> Dim:
        if model := self.model:
            return dynamic(model.split_tiles if model.whole_tiles else self.tiles)
        return dynamic_like(self.tiles % self.wave if self.splits > 1 else 0, self.tiles)

    @property
    def whole_tiles(self) -> Dim:
        return self.tiles - self.split_tiles

    @property
    def work_tiles(self) -> Dim:
        return self.whole_tiles + self._last_work_tiles

    @property
    def splits_any(self) -> bool:
        return self.split_tiles > 0

    @property
    def may_split(self) -> bool:
        """Whether the kernel has split-K. One with dynamic sizes always has, to serve them all."""
        return self.splits_any or self._is_dynamic

    @property
    def may_keep_whole(self) -> bool:
        """Whether the kernel needs an epilogue of its own, which takes long to compile."""
        return self.whole_tiles > 0 or self._is_dynamic

    @property
    def partial_tile(self) -> tuple[Dim, Dim] | None:
        return None if self.whole_tiles else (self.tile_m, self.tile_n)

    @property
    def partial_bytes(self) -> Dim:
        accumulators = self.split_tiles * self.splits * self.members * self.tile_m * self.tile_n
        return accumulators * self.contraction.accumulator.itemsize

    @property
    def arrays(self) -> dict[str, str]:
        return {"partials": "partials"} if self.may_split and not self.cluster_reduction else {}

    @property
    def needs_reduction(self) -> bool:
        return self.splits_any and not self.cluster_reduction

    @property
    def cluster(self) -> int:
        return int(self.splits) if self.cluster_reduction else 1

    @property
    def cluster_bytes(self) -> Dim:
        """The shared memory for a split's accumulators, in rows padded against bank conflicts."""
        row = self.tile_n * self.contraction.accumulator.itemsize + VECTOR_BYTES
        return self.tile_m * row * self.cluster_reduction

    def work(self, pipe: Pipe, tile_k: int, target: Target, products: int = 1) -> Work:
        """The load on `pipe`, if a k-tile issues `tile_k` multiply-adds to each accumulator."""
        count, k_tiles = target.multiprocessors, int(self.tiles * self.k_tiles)
        longest = ceil_div(self.whole_tiles, count) * self.k_tiles
        rounds = 1 if self.stream_k else ceil_div(self._last_work_tiles, count)
        longest += rounds * self.k_tiles_per_split
        issued = int(k_tiles * tile_k * self.tile_m * self.tile_n)
        return Work(pipe, issued, k_tiles / int(count * longest) if longest else 1, products)

    @property
    def reduction_workers(self) -> Dim:
        """The threads that share an element's splits. A cluster adds them as one thread does."""
        if self.model:
            return dynamic(self.model.reduction_workers)
        has_workers = self.needs_reduction and not self.contraction.epilogue.channels
        if not has_workers or not is_static(self.tiles, self.split_k):
            return 1
        wanted = min(
            (self.split_k + self.stream_k) // REDUCTION_SPLITS,
            REDUCTION_BUSY // int(self.reduced_vectors),
        )
        return min(1 << (wanted // 2).bit_length(), MOST_REDUCTION_WORKERS)

    @property
    def reduced_vectors(self) -> Dim:
        return self.partial_bytes // self.splits // VECTOR_BYTES

    def _as_sizes_are(self, value: int) -> Dim:
        return dynamic(value) if self._is_dynamic else value

    @property
    def _is_dynamic(self) -> bool:
        return self.model is not None or not is_static(self.tiles)
