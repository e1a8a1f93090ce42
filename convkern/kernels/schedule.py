"""How the output is cut into pieces of work (see `templates/gemm/schedule.cuh`)."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from math import prod

from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.output import Output
from convkern.kernels.program import Launch, Program, Work
from convkern.problems.contraction import Contraction, merge_axes
from convkern.problems.sizes import RunTime, as_they_are, ceil_div, known, like, round_up
from convkern.problems.target import Pipe, Target
from convkern.problems.tensor import VECTOR_BYTES

Tile = tuple[int, int]

FINISH_THREADS, FINISH_LANES = 128, 8
FINISH_PIECES = 4
"""The fewest that are worth a thread."""
FINISH_BUSY = 1 << 16
"""The threads that keep the memory busy."""
LARGEST_CLUSTER = 8
CLUSTERED_SHARE = 0.85
"""Of the multiprocessors. A cluster stays within one of their groups, which leaves some unused."""
SHORTEST_PIECE = 4
"""In steps."""


@dataclass(frozen=True)
class Schedule:
    """Whole tiles for as long as they come in full waves, and the rest cut along the depth."""

    contraction: Contraction
    tile_rows: int
    tile_columns: int
    steps: int
    wave: int
    """The tiles that the GPU works on at once."""
    cuts: int = 1
    """The most pieces that a tile of the last wave is cut into."""
    joined: bool = False
    """Whether the pieces of a tile are a cluster, which adds them up in its shared memory."""
    model: "Schedule | None" = None
    """For a kernel that is shared among sizes: the schedule whose cuts it must repeat."""

    def following(self, model: "Schedule") -> "Schedule":
        return replace(self, cuts=model.cuts, model=model)

    @property
    def has_tail(self) -> bool:
        """Whether only some tiles are cut, so that the bits of a result depend on the tiling."""
        return bool(self.whole_tiles and self.split_tiles)

    @property
    def summation(self) -> Hashable:
        cuts = self.splits_any and (self.split_steps, self.finish_workers)
        tiles = self.tile_rows, self.tile_columns, self.band, self.whole_tiles
        return self.steps, cuts, self.has_tail and (tiles, self.numbering)

    @property
    def numbering(self) -> Hashable:
        """Which elements of the output the batch, the rows and the columns count through."""
        c = self.contraction
        sizes = as_they_are(c.sizes)
        groups = [merge_axes(axes, sizes, [c.out.offset]) for axes in (c.batch, c.rows, c.columns)]
        return tuple(tuple((sizes[axis], c.out.offset[axis]) for axis in axes) for axes in groups)

    @property
    def tiles_down(self) -> int:
        return ceil_div(self.contraction.count(self.contraction.rows), self.tile_rows)

    @property
    def tiles_across(self) -> int:
        return ceil_div(self.contraction.count(self.contraction.columns), self.tile_columns)

    @property
    def tiles(self) -> int:
        return self.contraction.count(self.contraction.batch) * self.tiles_down * self.tiles_across

    @property
    def band(self) -> int:
        """The tiles down that run together, and so share their inputs in the L2 cache.

        The taps of a weight gradient may lie side by side in memory, yet in different tiles across.
        Those must run together instead, or each would fetch the same lines to fill in a part.
        """
        c = self.contraction
        return 1 if c.sums_pixels and any(c.out.offset[axis] == 1 for axis in c.columns[:-1]) else 8

    @property
    def split_steps(self) -> int:
        return ceil_div(self.steps, RunTime(self.cuts) if self._is_shared else self.cuts)

    @property
    def splits(self) -> int:
        return ceil_div(self.steps, self.split_steps) if self.steps else 1

    @property
    def split_tiles(self) -> int:
        if model := self.model:
            return RunTime(model.split_tiles if model.whole_tiles else self.tiles)
        return like(self.tiles % self.wave if self.splits > 1 else 0, self.tiles)

    @property
    def whole_tiles(self) -> int:
        return self.tiles - self.split_tiles

    @property
    def pieces(self) -> int:
        return self.whole_tiles + self.split_tiles * self.splits

    @property
    def splits_any(self) -> bool:
        return self.split_tiles > 0

    @property
    def may_split(self) -> bool:
        """A kernel that is shared among sizes can always split, so that one serves them all."""
        return self.splits_any or self._is_shared

    @property
    def partial_bytes(self) -> int:
        sums = self.split_tiles * self.splits * self.tile_rows * self.tile_columns
        return sums * self.contraction.out.dtype.accumulator.itemsize

    @property
    def arrays(self) -> dict[str, str]:
        return {"partials": "partials"} if self.may_split and not self.joined else {}

    @property
    def needs_finish(self) -> bool:
        return self.splits_any and not self.joined

    @property
    def cluster(self) -> int:
        return self.splits if self.joined else 1

    @property
    def joined_bytes(self) -> int:
        """The shared memory that holds a piece. Its rows are padded, to spread over the banks."""
        row = self.tile_columns * self.contraction.out.dtype.accumulator.itemsize + VECTOR_BYTES
        return self.tile_rows * row * self.joined

    def useful_cuts(self, target: Target) -> list[int]:
        """No cut, and the few that best share the last wave among the multiprocessors."""
        left_over = self.tiles % self.wave
        if not left_over or self.tiles > 16 * self.wave:
            return [1]
        most = min(self.steps // SHORTEST_PIECE, max(4 * self.wave // left_over, 1))

        def longest_queue(cuts: int) -> float:
            pieces = ceil_div(left_over * cuts, target.multiprocessors)
            return pieces * (ceil_div(self.steps, cuts) + 1)

        fills = {n * target.multiprocessors // left_over for n in range(1, 17)} | {most}
        cuts = sorted((n for n in fills if 1 < n <= most), key=longest_queue)[:4]
        return [1, *sorted(int(n) for n in cuts if longest_queue(n) < longest_queue(1))]

    def useful_joins(self, target: Target) -> list[int]:
        """The cuts worth joining, for a problem that leaves most multiprocessors without a tile."""
        if target.capability != 90 or not self.tiles:
            return []
        usable, at_once = (
            int(CLUSTERED_SHARE * target.multiprocessors),
            self.wave // target.multiprocessors,
        )
        fills = (min(n, at_once) * usable // self.tiles for n in (1, 2, 4))
        cuts = {min(n, self.steps // 2, LARGEST_CLUSTER) for n in fills}
        return sorted(n for n in cuts if n > 1)

    def work(self, pipe: Pipe, depth: int, target: Target, products: int = 1) -> Work:
        """For steps that each issue `depth` multiply-adds a sum."""
        count, steps = target.multiprocessors, self.tiles * self.steps
        longest = ceil_div(self.whole_tiles, count) * self.steps
        longest += ceil_div(self.split_tiles * self.splits, count) * self.split_steps
        issued = steps * depth * self.tile_rows * self.tile_columns
        return Work(pipe, issued, steps / (count * longest) if longest else 1, products)

    @property
    def finish_workers(self) -> int:
        """The threads that share the pieces of one sum. A cluster adds them as one thread does."""
        if self.model:
            return RunTime(self.model.finish_workers)
        if not self.needs_finish or not known(self.tiles, self.cuts):
            return 1
        wanted = min(self.cuts // FINISH_PIECES, FINISH_BUSY // self._split_vectors)
        return min(1 << (wanted // 2).bit_length(), FINISH_THREADS // FINISH_LANES)

    @property
    def _is_shared(self) -> bool:
        return self.model is not None or not known(self.tiles)

    @property
    def _split_vectors(self) -> int:
        return self.partial_bytes // self.splits // VECTOR_BYTES

    def finish(self, flag: str | None = None) -> Program:
        """What must follow the main loop. With a `flag`, only if that buffer is set."""
        if not self.needs_finish:
            return Program(buffers={name: 0 for name in self.arrays})
        output, workers = Output(self.contraction), self.finish_workers
        schedule = self
        if self.model:  # One kernel then serves all tiles and steps.
            rows, columns, steps = map(RunTime, (self.tile_rows, self.tile_columns, self.steps))
            schedule = replace(self, tile_rows=rows, tile_columns=columns, steps=steps)
        launch = Launch(
            "gemm/finish.cu",
            dict(schedule=schedule, output=output, lanes=FINISH_LANES, workers=workers),
            output.arrays | self.arrays | ({"flag": flag} if flag else {}),
            blocks=ceil_div(self._split_vectors * workers, FINISH_THREADS),
            threads=FINISH_THREADS,
            shared_bytes=FINISH_THREADS * VECTOR_BYTES * (workers > 1 or not known(workers)),
            scalars=output.scalars,
            wide=needs_64_bits(self.contraction),
            early=True,
        )
        return Program((launch,), {"partials": self.partial_bytes})


def promising_tiles(
    c: Contraction, tiles: Iterable[Tile], target: Target, most: int = 4
) -> list[Tile]:
    """The few tiles worth a closer look."""
    ranked = ranked_tiles(c, tiles, target)
    # Clusters cut a tile into few pieces, so a small problem needs small tiles too.
    small = (t for t in ranked if _count(c, t) * LARGEST_CLUSTER >= 0.8 * target.multiprocessors)
    return list(dict.fromkeys([*ranked[:most], *islice(small, 2)]))


def shared_tile(
    c: Contraction, tiles: Collection[Tile], target: Target, waves: float = 0.5
) -> Tile:
    """One of two for all sizes: that of large problems, if this one has so many `waves` of it."""
    large = ranked_tiles(c, tiles, target)[0]
    fills = _count(c, large) >= waves * target.multiprocessors
    return large if fills else ranked_tiles(c, tiles, target, unknown=3 << 8)[0]


def ranked_tiles(
    c: Contraction, tiles: Iterable[Tile], target: Target, unknown: int = 3 << 16
) -> list[Tile]:
    """The least wasteful first. Rows or columns that vary are taken to be `unknown` many."""
    m, n = (max(size, 1) if known(size) else unknown for size in map(c.count, (c.rows, c.columns)))
    batch = int(c.count(c.batch)) if known(c.count(c.batch)) else 1
    fixed = [c.sizes[axis] for axis in c.depth if known(c.sizes[axis])]
    depth = prod(fixed) if fixed or not c.depth else 1 << 16

    def time(tile: Tile) -> float:
        area = round_up(m, tile[0]) * round_up(n, tile[1]) * max(batch, 1)
        pieces = area / (tile[0] * tile[1]) * max(depth / 512, 1)
        idle = max(target.multiprocessors / pieces, 1)
        return area * idle * (1 + 8 / tile[0] + 8 / tile[1])

    return sorted(tiles, key=time)


def _count(c: Contraction, tile: Tile) -> int:
    return Schedule(c, *tile, steps=1, wave=1).tiles
