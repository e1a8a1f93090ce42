"""The wgmma kernel for one tile (see `templates/gemm/sm90_wgmma_gemm.cu`)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from convkern.arch.features import KIB, LINE_BYTES
from convkern.arch.target import Target
from convkern.ir.contraction import Axes, Contraction
from convkern.ir.dim import Dim, as_static, ceil_div, is_static, round_up
from convkern.ir.program import Launch
from convkern.kernels.addressing import needs_64_bits, vector_length
from convkern.kernels.cost import L2_BYTES
from convkern.kernels.epilogue.output import Output
from convkern.kernels.gemm import tensor_op
from convkern.kernels.gemm.live_taps import LiveTaps
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.tensor_op import SLICE_BYTES, Operands
from convkern.kernels.load.tma import TmaLoad
from convkern.kernels.load.tma_layout import TmaLayout

THREADS = 384
WGMMA_M = 64
BARRIER_BYTES = 16
MOST_STAGES = 12
LEAD_CYCLES = 2500
"""How far ahead of the MMAs the TMA loads should be."""


@dataclass(frozen=True)
class Setup:
    """All of a wgmma kernel that does not depend on its tile."""

    operands: Operands
    contraction: Contraction
    """The contraction with `a` as wgmma's A, over the padded M and N that tiles go through."""
    layouts: tuple[TmaLayout, TmaLayout]
    order: Axes
    """The K axes, in the order that the stages go through them."""
    parts: int
    """The stages of a k-tile."""
    swap_ab: bool

    @staticmethod
    def of(operands: Operands, swap_ab: bool, strips: bool) -> "Setup | None":
        c = operands.contraction
        a, b = TmaLayout.of(c, "a"), TmaLayout.of(c, "b")
        order, parts = _order_of_k(c), 1
        if strips and c.is_wgrad:
            return None
        if strips and a and a.im2col:
            across = c.k_axes[-2]
            vector = vector_length(c.out, as_static(c.sizes), c.m_axes[-1], 8)
            a, order = (
                a.in_strips(across, vector),
                (*(axis for axis in order if axis != across), across),
            )
            parts = int(c.sizes[across])
        if not (a and b) or (strips and not a.im2col):
            return None
        c = operands.unfolded or b.pad(a.pad(c))
        c, layouts = (c.transposed(), (b, a)) if swap_ab else (c, (a, b))
        return Setup(operands, c, layouts, order, parts, swap_ab)

    @cached_property
    def width(self) -> int:
        """The bytes of K in a stage. Narrow stages cost more, but may hold less padding."""
        c = self.contraction
        if c.is_wgrad:
            return 128
        line = int(c.sizes[c.k_axes[-1]]) * c.a.dtype.itemsize
        grouped = any(
            each.im2col and len(each.dimensions[0].coordinate.steps) > 1 for each in self.layouts
        )
        widths = [width for width in (128, 64, 32) if not (grouped and line % width)]
        return min(widths, key=lambda width: round_up(line, width) * (1 + 24 / width))

    @cached_property
    def k_tiles(self) -> Dim:
        c = self.contraction
        if c.is_wgrad:
            return ceil_div(c.k, 64)  # A stage holds so many pixels.
        stages_per_tap = ceil_div(c.sizes[c.k_axes[-1]] * c.a.dtype.itemsize, self.width)
        return c.count(c.k_axes[:-1]) * stages_per_tap // self.parts

    @property
    def summation(self) -> Hashable:
        c = self.contraction
        axes = tuple((axis, c.sizes[axis]) for axis in self.order if c.sizes[axis] > 1)
        return "wgmma", c.a.dtype, c.is_wgrad, axes, self.width, self.parts

    @cached_property
    def output(self) -> Output:
        return tensor_op.output_of(self.contraction)


def _order_of_k(c: Contraction) -> Axes:
    """If the images outgrow the L2 cache, all taps take one line of channels before the next, while
    the cache still holds its pixels. Only taps that tiles may skip come first."""
    *taps, channel = c.k_axes
    line = int(c.sizes[channel]) * c.a.dtype.itemsize
    pixels = int(c.sizes[c.pixels[0]] * prod(each.limit for each in c.a.bounds))
    if c.is_wgrad or not c.a.bounds or line % LINE_BYTES or pixels * line <= L2_BYTES:
        return c.k_axes
    live = LiveTaps.of(c, (*taps,), 2 * WGMMA_M)
    taps.insert(taps.index(live.tap) + 1 if live else 0, channel)
    return (*taps,)


class Stages(NamedTuple):
    """The pipeline stages of each operand, and the epilogue subtiles of each consumer."""

    a: int
    b: int
    subtiles: int


class Mainloop:
    def __init__(self, setup: Setup, target: Target, tile: TileShape, multicast: str) -> None:
        self.setup, self.tile, self.cluster = setup, tile, 2 if multicast else 1
        c = setup.contraction
        self.a, self.b = (
            TmaLoad(c, layout, mn, setup.width, setup.order, multicast == role)
            for role, layout, mn in zip("ab", setup.layouts, tile, strict=True)
        )
        self.target = replace(target, multiprocessors=target.multiprocessors // self.cluster)
        """The GPU as the scheduler sees it, with a cluster as one multiprocessor."""
        self.cluster_tile = (
            tile[0] * (2 if multicast == "b" else 1),
            tile[1] * (2 if multicast == "a" else 1),
        )
        wave, turn = self.target.multiprocessors, int(tensor_op.takes_turns(c))
        self.schedule = tensor_op.oriented_schedule(c, self.cluster_tile, setup.k_tiles, wave, turn)
        self.slices = setup.width // SLICE_BYTES

    @property
    def is_legal(self) -> bool:
        fits = self._bytes(Stages(2, 3, 2)) <= self.target.block_shared_bytes
        return fits and self.a.is_legal and self.b.is_legal and self.schedule.wave > 0

    @cached_property
    def subtiles_per_tile(self) -> int:
        columns = self.setup.output.subtile.columns
        return self.tile[0] // (2 * WGMMA_M) * ceil_div(self.tile[1], columns)

    def readers(self, role: str) -> int:
        """How many tiles read the same rows of an operand."""
        c, (m, n) = self.setup.contraction, self.cluster_tile
        return ceil_div(int(c.n), n) if role == "a" else ceil_div(int(c.m), m)

    @cached_property
    def stationary(self) -> str:
        """The operand, if any, that all of a block's tiles share, and that fits in its stages."""
        c, tiles = self.setup.contraction, self.schedule.tiles
        if not is_static(tiles, self.setup.k_tiles) or tiles <= self.schedule.wave:
            return ""
        for role, rows, tile_mn in zip("ab", (c.m, c.n), self.tile, strict=True):
            is_shared = rows <= tile_mn and c.count(c.batch) == 1 and self.cluster == 1
            if is_shared and self._stages_of_all_k(role) <= getattr(self._streaming, role):
                return role
        return ""

    @cached_property
    def live_taps(self) -> LiveTaps | None:
        """A stationary operand is loaded along with the first tile, which must need all of it."""
        c, swap_ab = self.setup.contraction, self.setup.swap_ab
        pixels = self.cluster_tile[swap_ab]
        live = LiveTaps.of(c.transposed() if swap_ab else c, self.setup.order, pixels)
        return None if not live or self.stationary else live

    @cached_property
    def stages(self) -> Stages:
        role = self.stationary
        return self._stages({role: self._stages_of_all_k(role)}) if role else self._streaming

    @cached_property
    def _streaming(self) -> Stages:
        return self._stages({})

    def _stages_of_all_k(self, role: str) -> int:
        return int(self.setup.k_tiles) * (1 if getattr(self, role).tap_rows else self.setup.parts)

    def _stages(self, fixed: Mapping[str, int]) -> Stages:
        """Stages until both operands are well ahead, then subtiles for a tile, then more stages."""
        counts = {"a": 2, "b": 2, "subtiles": 2, **fixed}

        def grow(name: str) -> bool:
            larger = Stages(**counts | {name: counts[name] + 1})
            fits = self._bytes(larger) <= self.target.block_shared_bytes
            counts[name] += fits
            return fits

        def lead(name: str) -> int:
            reuse = self.setup.parts if getattr(self, name).tap_rows else 1
            return int((counts[name] - 1) * reuse * self.stage_cycles)

        def grow_stages(cycles: float) -> None:
            names = [name for name in "ab" if name not in fixed]
            while names := [n for n in names if lead(n) < cycles and counts[n] < MOST_STAGES]:
                if not grow(name := min(names, key=lead)):
                    names.remove(name)

        tile_cycles = int(self.setup.k_tiles) * self.setup.parts * self.stage_cycles
        grow_stages(min(LEAD_CYCLES, tile_cycles) if is_static(self.setup.k_tiles) else LEAD_CYCLES)
        while counts["subtiles"] < self.subtiles_per_tile and grow("subtiles"):
            pass
        grow_stages(float("inf"))
        return Stages(**counts)

    def launch(self, schedule: Schedule) -> Launch:
        setup, c = self.setup, self.setup.contraction
        assert not self.stationary or schedule.whole_tiles >= schedule.wave, "a split loads a part"
        assert not schedule.turn or setup.parts == 1, "the producer counts stages, not k-tiles"
        epilogue, output = setup.operands.epilogue(c, schedule, self.target)
        accumulators, live = prod(self.tile) // 256, self.live_taps
        work = setup.operands.work(schedule, setup.parts * self.slices, self.target)
        constants: dict[str, object] = dict(
            a=self.a,
            b=self.b,
            element=c.a.dtype,
            columns=self.tile[1],
            stages=self.stages,
            stationary=self.stationary,
            live_taps=live,
            swap_ab=setup.swap_ab,
            parts=setup.parts,
            slices=self.slices,
            producer_registers=40 if accumulators > 160 else 56,
        )
        return Launch(
            "gemm/sm90_wgmma_gemm.cu",
            constants | epilogue,
            output.arrays | schedule.arrays,
            blocks=min(schedule.work_tiles, schedule.wave) * self.cluster,
            threads=THREADS,
            shared_bytes=self._bytes(self.stages),
            scalars=output.scalars,
            wide=needs_64_bits(c),
            maps={"a": self.a.map, "b": self.b.map},
            cluster=self.cluster,
            pdl=True,
            partial_tile=schedule.partial_tile,
            work=work.scaled(live.mean) if live else work,
            # Which taps are skipped shows where a weight is not finite, and in the splits.
            summation=(setup.summation, schedule.summation, live and live.tile_m),
        )

    @cached_property
    def stage_cycles(self) -> float:
        """The cycles of a stage. A wgmma is bound by its math or by its reads of shared memory."""
        m, n = self.tile
        return self.slices * m / WGMMA_M * max(n / 2, (WGMMA_M + n) / 3.5)

    def _bytes(self, stages: Stages) -> int:
        a = round_up(stages.a * self.a.stage_bytes, KIB)
        b = round_up(stages.b * self.b.stage_bytes, KIB)
        subtiles = 2 * stages.subtiles
        results = 2 * round_up(stages.subtiles * WGMMA_M * self.setup.output.subtile.row_bytes, KIB)
        return a + b + results + (stages.a + stages.b + subtiles) * BARRIER_BYTES
