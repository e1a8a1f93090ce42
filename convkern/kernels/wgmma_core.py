"""The kernel of the Hopper family for one tile (see `templates/gemm/wgmma_core.cu`)."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from convkern.kernels import split, tensor_cores
from convkern.kernels.addressing import needs_64_bits, vector_length
from convkern.kernels.feed import Feed
from convkern.kernels.layout import Layout
from convkern.kernels.output import Output
from convkern.kernels.program import Launch
from convkern.kernels.schedule import Schedule, Tile
from convkern.kernels.tensor_cores import SLAB_LINE_BYTES, Operands
from convkern.problems.contraction import Axes, Contraction
from convkern.problems.sizes import as_they_are, ceil_div, known, round_up
from convkern.problems.target import KIB, Target

THREADS = 384
BLOCK_ROWS = 64
"""Of one instruction."""
SLAB_BYTES = BLOCK_ROWS * SLAB_LINE_BYTES
BARRIER_BYTES = 16
MOST_STAGES = 12
LEAD_CYCLES = 2500
"""How far ahead of the products the copies should be."""


@dataclass(frozen=True)
class Setup:
    """All that does not depend on the tile."""

    operands: Operands
    contraction: Contraction
    """With `a` as wgmma's first operand, over the rows and columns that tiles go through."""
    layouts: tuple[Layout, Layout]
    order: Axes
    """Of the depth axes, as the stages go through them."""
    parts: int
    """The stages of a step."""
    run: int
    """The stages in a row that take neighbouring channels, wherever those come in the order."""

    @staticmethod
    def of(operands: Operands, swapped: bool, strips: bool) -> "Setup | None":
        c = operands.contraction
        a, b = Layout.of(c, "a"), Layout.of(c, "b")
        order, parts, run = c.depth, 1, 1
        if operands.scales and c.sums_pixels:
            parts = 2
        elif operands.scales:
            # Taps that cancel, as those of an edge filter do, then meet before the totals grow.
            order = (c.depth[-1], *c.depth[:-1])
            parts = run = split.blocks_in_a_run(c.sizes[c.depth[-1]] // 2)
        if strips and c.sums_pixels:
            return None
        if strips and a and a.pixels:
            down, across, channel = c.depth
            vector = vector_length(c.out, as_they_are(c.sizes), c.rows[-1], 8)
            a, order, parts = (
                a.in_strips(across, vector),
                (down, channel, across),
                int(c.sizes[across]),
            )
        if not (a and b) or (strips and not a.pixels):
            return None
        c = operands.unfolded or b.pad(a.pad(c))
        if swapped:
            return Setup(operands, c.transposed(), (b, a), order, parts, run)
        return Setup(operands, c, (a, b), order, parts, run)

    @cached_property
    def width(self) -> int:
        """The bytes of depth in a stage. Narrow stages cost more, but may hold less padding."""
        c = self.contraction
        if c.sums_pixels:
            return 128
        line = c.sizes[c.depth[-1]] * c.a.dtype.itemsize
        grouped = any(
            each.pixels and len(each.dimensions[0].coordinate.steps) > 1 for each in self.layouts
        )
        widths = [width for width in (128, 64, 32) if not (grouped and line % width)]
        return min(widths, key=lambda width: round_up(line, width) * (1 + 24 / width))

    @cached_property
    def steps(self) -> int:
        c = self.contraction
        if c.sums_pixels:
            return ceil_div(c.count(c.depth), 64)  # A stage of pixels, or two of their halves.
        stages_a_tap = ceil_div(c.sizes[c.depth[-1]] * c.a.dtype.itemsize, self.width)
        return c.count(c.depth[:-1]) * stages_a_tap // self.parts

    @property
    def summation(self) -> Hashable:
        c = self.contraction
        axes = tuple((axis, c.sizes[axis]) for axis in self.order if c.sizes[axis] > 1)
        return "wgmma", c.a.dtype, c.sums_pixels, axes, self.width, self.parts, self.run

    @cached_property
    def stored_vector(self) -> int:
        schedule = tensor_cores.oriented_schedule(self.contraction, (1, 1), 1, 1)
        return Output(schedule.contraction).longest_vector


class Rings(NamedTuple):
    """The stages of each operand, and the slabs of each warpgroup."""

    a: int
    b: int
    slabs: int


class Core:
    def __init__(self, setup: Setup, target: Target, tile: Tile, shared: str) -> None:
        self.setup, self.tile, self.cluster = setup, tile, 2 if shared else 1
        c = setup.contraction
        planes = 2 if setup.operands.scales and c.sums_pixels else 1
        self.a, self.b = (
            Feed(c, layout, rows, setup.width, setup.order, setup.run, planes, shared == role)
            for role, layout, rows in zip("ab", setup.layouts, tile, strict=True)
        )
        self.target = replace(target, multiprocessors=target.multiprocessors // self.cluster)
        """As the schedule sees it, for which a pair of blocks is one."""
        joint = tile[0] * (2 if shared == "b" else 1), tile[1] * (2 if shared == "a" else 1)
        wave = self.target.multiprocessors
        self.schedule = tensor_cores.oriented_schedule(c, joint, setup.steps, wave)
        self.products = setup.operands.products(setup.width)

    @property
    def is_legal(self) -> bool:
        fits = self._bytes(Rings(2, 3, 2)) <= self.target.block_shared_bytes
        return fits and self.a.is_legal and self.b.is_legal and self.schedule.wave > 0

    @property
    def sums(self) -> int:
        """Of one thread."""
        return prod(self.tile) // 256 * (2 if self.setup.operands.scales else 1)

    @cached_property
    def slabs_a_tile(self) -> int:
        columns = SLAB_LINE_BYTES // self.setup.contraction.out.dtype.itemsize
        return self.tile[0] // (2 * BLOCK_ROWS) * ceil_div(self.tile[1], columns)

    @cached_property
    def rings(self) -> Rings:
        """Stages until both operands are well ahead, then slabs for a tile, then more stages."""
        rings = Rings(2, 2, 2)

        def grow(name: str) -> bool:
            nonlocal rings
            larger = rings._replace(**{name: getattr(rings, name) + 1})
            fits = self._bytes(larger) <= self.target.block_shared_bytes
            rings = larger if fits else rings
            return fits

        def lead(name: str) -> int:
            reuse = self.setup.parts if getattr(self, name).tap_rows else 1
            return int((getattr(rings, name) - 1) * reuse * self.stage_cycles)

        def grow_stages(cycles: float) -> None:
            names = ["a", "b"]
            while names := [
                n for n in names if lead(n) < cycles and getattr(rings, n) < MOST_STAGES
            ]:
                if not grow(name := min(names, key=lead)):
                    names.remove(name)

        tile_cycles = self.setup.steps * self.setup.parts * self.stage_cycles
        grow_stages(min(LEAD_CYCLES, tile_cycles) if known(self.setup.steps) else LEAD_CYCLES)
        while rings.slabs < self.slabs_a_tile and grow("slabs"):
            pass
        grow_stages(float("inf"))
        return rings

    def launch(self, schedule: Schedule) -> Launch:
        setup, c = self.setup, self.setup.contraction
        epilogue, arrays, scalars = tensor_cores.epilogue_parts(
            c, setup.operands, schedule, self.target
        )
        constants: dict[str, object] = dict(
            a=self.a,
            b=self.b,
            element=c.a.dtype,
            columns=self.tile[1],
            rings=self.rings,
            parts=setup.parts,
            products=self.products,
            helper_registers=40 if self.sums > 160 else 56,
        )
        if isinstance(scales := setup.operands.scales, split.Scales):
            constants["runs"] = scales.runs(setup.order, setup.run)
        return Launch(
            "gemm/wgmma_core.cu",
            constants | epilogue,
            arrays,
            blocks=min(schedule.pieces, schedule.wave) * self.cluster,
            threads=THREADS,
            shared_bytes=self._bytes(self.rings),
            scalars=scalars,
            wide=needs_64_bits(c),
            maps={"a": self.a.map, "b": self.b.map},
            cluster=self.cluster,
            early=True,
            work=setup.operands.work(schedule, setup.parts * len(self.products), self.target),
            summation=(
                (setup.summation, schedule.summation),
                setup.operands.is_guarded_by_tile and (self.tile, schedule.numbering),
            ),
        )

    @cached_property
    def stage_cycles(self) -> float:
        """An instruction takes as long as its products, or as its reads of shared memory."""
        rows, columns = self.tile
        return (
            len(self.products) * rows / BLOCK_ROWS * max(columns / 2, (BLOCK_ROWS + columns) / 3.5)
        )

    def _bytes(self, rings: Rings) -> int:
        a, b = (
            round_up(rings.a * self.a.stage_bytes, KIB),
            round_up(rings.b * self.b.stage_bytes, KIB),
        )
        slabs = 2 * rings.slabs
        return a + b + slabs * SLAB_BYTES + (rings.a + rings.b + slabs) * BARRIER_BYTES
