"""The gather GEMM for one form and tile (see `templates/gather/gather_gemm.cu`)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import ClassVar

from convkern.arch.features import KIB
from convkern.arch.occupancy import SCHEDULERS
from convkern.arch.target import Target
from convkern.ir.contraction import Contraction, Linear
from convkern.ir.dim import ceil_div, is_static, round_up
from convkern.ir.dtype import DType
from convkern.ir.program import Launch, Program
from convkern.kernels.addressing import element_walks, needs_64_bits
from convkern.kernels.cost import remembered
from convkern.kernels.epilogue.output import Output, output_is_m_major
from convkern.kernels.gather import guard
from convkern.kernels.gather.arrangement import Arrangement
from convkern.kernels.gather.lanes import Gather, best_gather
from convkern.kernels.gather.panel import Panel
from convkern.kernels.gather.records import Records
from convkern.kernels.gather.stage import Stage
from convkern.kernels.gather.warps import UPKEEP, WARPGROUP, Warps
from convkern.kernels.gemm.live_taps import LiveTaps
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.sm90_mainloop import BARRIER_BYTES, WGMMA_M, Stages
from convkern.kernels.gemm.split_k import reduction
from convkern.kernels.gemm.tensor_op import oriented_schedule, output_of, takes_turns

MOST_VALUES = 80
"""Of a producer's thread."""
MOST_COPYING = 700
"""The instructions that one warp has time for in a k-tile."""
MOST_STAGES = 8
MOST_SKIPPED_TAPS = 32
"""A mask has two bits for each."""
LONGEST_WITH_STORE_WARPS = 4096
"""With a longer K, the results are too few to need them. A split in the consumers takes longer."""
MOST_RECORD_LINES = 448
SHORT_STAGE, LONG_STAGE = 2, 4
"""The k-tiles in a stage of a wgrad's halo."""


@dataclass(frozen=True)
class Mainloop:
    arrangement: Arrangement
    target: Target
    is_split: bool
    """Whether it is FP16x3."""
    tile: TileShape
    staged: str
    """The operands whose stages are made once for all tiles."""
    stationary: bool = False
    """Whether each block makes those of B itself, and keeps them all, in place of a pre-pass."""
    model: "Mainloop | None" = None
    """For a kernel with dynamic sizes: the static one whose roundings it must repeat."""

    record_values: ClassVar[tuple[int, ...]] = 40, 64, 112
    """Of a pre-pass's thread. Few are best, but all that share a scale must be in one warp."""
    sweeps: ClassVar[int] = 1
    """How often a work tile goes along K."""

    @property
    def contraction(self) -> Contraction:
        return self.arrangement.contraction

    @property
    def copied(self) -> str:
        """The operands whose stages a pre-pass makes."""
        return self.staged.replace("b", "") if self.stationary else self.staged

    @property
    def depth(self) -> int:
        return self.arrangement.form.depth

    @property
    def element(self) -> DType:
        """What the tensor cores multiply."""
        return DType.FLOAT16 if self.is_split else self.contraction.a.dtype

    @property
    def blocks(self) -> int:
        """How many times a consumer has 16 rows."""
        return self.tile[0] // (2 * WGMMA_M)

    @property
    def is_raw(self) -> bool:
        """Whether the consumers round or split A themselves."""
        return not (self.arrangement.halo or "a" in self.staged or self.contraction.a.dtype.is_half)

    @property
    def is_legal(self) -> bool:
        skips_too_many = self.arrangement.skips and self.arrangement.taps > MOST_SKIPPED_TAPS
        if (
            skips_too_many
            or not self.warps.fit
            or (self.is_raw and self.is_split and self.blocks > 1)
        ):
            return False
        return len(self.gathers) == 2 and self._fits(Stages(2, self._fewest_stages_of_b, 1))

    @cached_property
    def warps(self) -> Warps:
        parts, fragments = 1 + self.is_split, self.depth * self.element.itemsize // 8
        picked = self.depth * 3 // 8 * self.is_raw
        held = self.blocks * (parts * (self.tile[1] // 2 + fragments) + picked)
        if not self.target.features.wgmma_lanes:
            return Warps.with_even_registers(held)
        loads = "b" not in self.staged or not ("a" in self.staged or self.is_raw)
        are_busy = len(self.staged) < 2 and (loads or not self.is_split or self._copies_much)
        return Warps.with_moved_registers(held, self.tile[1] // 2, are_busy, loads)

    @property
    def _copies_much(self) -> bool:
        """Whether the copies of a raw A are too many for the rest of one warpgroup."""
        gather = best_gather(self._panels("a"), 0, False, 1)
        return not gather or gather.instructions > MOST_COPYING * (WARPGROUP - 1 - self.store_warps)

    @property
    def store_warps(self) -> int:
        k = (self.model if self.model and self.blocks > 1 else self).contraction.k
        longest = LONGEST_WITH_STORE_WARPS // (8 if self.is_raw and self.is_split else 1)
        is_short = is_static(k) and k <= longest
        return 2 if is_short and self.target.features.wgmma_lanes else 0

    @property
    def gatherers(self) -> int:
        return WARPGROUP * self.warps.producers - bool(self.copied) - self.store_warps

    @cached_property
    def records(self) -> dict[str, Records]:
        limits = self.record_values
        found = {r: Records.of(self._panels(r), self._is_dithered(r), limits) for r in self.staged}
        return {role: records for role, records in found.items() if records}

    @cached_property
    def gathers(self) -> dict[str, Gather]:
        """An operand that has no way in is missing."""
        spare = self.warps.producer_registers - UPKEEP - (6 if self.is_split else -2)
        wavefront = 1 if self.is_split else SCHEDULERS  # FP16x3 leaves few slots to issue in.
        found = {}
        for role in "ab":
            if records := self.records.get(role):
                found[role] = replace(records.gather, panel=records.panel)
            elif role not in self.staged:
                task = self._panels(role), min(spare, MOST_VALUES), self._is_dithered(role)
                found |= {role: gather} if (gather := best_gather(*task, wavefront)) else {}
        return found

    @cached_property
    def layouts(self) -> dict[str, Stage]:
        return {
            role: Stage.of(g.panel, g.lanes, role in self.staged)
            for role, g in self.gathers.items()
        }

    @property
    def output(self) -> Output:
        return _output(self.arrangement)

    @property
    def subtiles_per_tile(self) -> int:
        columns = self.output.subtile.columns
        return self.blocks * ceil_div(self.tile[1], columns) if self.store_warps else 1

    @cached_property
    def stages(self) -> Stages:
        """The shorter K is, the sooner the subtiles get their turn at the shared memory."""
        counts, every = (
            {"a": 2, "b": self._fewest_stages_of_b, "subtiles": 1},
            self.schedule.k_tiles,
        )
        k_tiles = int(every) * self.arrangement.live_share if is_static(every) else inf
        early = 0 if k_tiles <= 6 else 1 if k_tiles <= 12 else 2
        turns = ["b", "a" if self.gathers["a"].panel.uses <= 2 else "b"] * (MOST_STAGES - 2)
        turns[early:early] = ["subtiles"] * (self.subtiles_per_tile - 1)
        for name in turns:
            larger = Stages(**counts | {name: counts[name] + 1})
            may_grow = counts[name] < MOST_STAGES and not (self.stationary and name == "b")
            counts[name] += may_grow and self._fits(larger)
        return Stages(**counts)

    @property
    def _fewest_stages_of_b(self) -> int:
        return int(self.records["b"].count) if self.stationary else 2

    @cached_property
    def schedule(self) -> Schedule:
        c, wave = self.contraction, self.target.multiprocessors
        schedule = oriented_schedule(c, self.tile, ceil_div(c.k, self.depth), wave)
        phases = c.fixed(*(axis for axis in c.batch if axis in c.phases))
        if not takes_turns(self.arrangement.problem.implicit_gemm):
            return replace(schedule, phases=phases)
        assert not (self.arrangement.has_gaps or self.arrangement.skips), "they go straight along K"
        return replace(schedule, turn=LONG_STAGE if self.arrangement.halo else 1)

    @cached_property
    def live_taps(self) -> LiveTaps | None:
        arrangement = self.arrangement
        can_skip = arrangement.form.in_blocks and arrangement.taps <= MOST_SKIPPED_TAPS
        live = _live_taps(arrangement, self.tile[0]) if can_skip else None
        return live if live and live.busiest(self.schedule) < 1 else None

    def program(self, schedule: Schedule) -> Program:
        prepasses = (self.records[role].prepass(i > 0) for i, role in enumerate(self.copied[::-1]))
        return sum(prepasses, Program()) + Program((self._launch(schedule),)) + reduction(schedule)

    def _launch(self, schedule: Schedule) -> Launch:
        c, output = self.contraction, Output(schedule.contraction)
        assert schedule.turn % self.gathers["a"].panel.uses == 0, "a turn is whole stages"
        constants: dict[str, object] = dict(mainloop=self, output=output, schedule=schedule)
        constants |= dict(element=self.element, columns=self.tile[1], stages=self.stages)
        constants |= dict(wgmma=bool(self.target.features.wgmma_lanes))
        constants |= guard.constants(c, self.tile[1], self._may_fall_back)
        constants |= dict(
            transposed=output_is_m_major(c), skips=self._skips, live_taps=self.live_taps
        )
        inputs = {"a": c.a.name, "b": c.b.name}
        inputs |= {f"records_{role}": self.records[role].name for role in self.copied}
        products = 3 if self.is_split else 1
        work = schedule.work(self.element.tensor_pipe, products * self.depth, self.target, products)
        live = self.arrangement.live_share * (self.live_taps.mean if self.live_taps else 1)
        return Launch(
            "gather/gather_gemm.cu",
            constants | dict(matrix_stores=self.target.features.stmatrix),
            inputs | output.arrays | schedule.arrays,
            blocks=min(schedule.work_tiles, schedule.wave),
            threads=self.warps.threads,
            shared_bytes=self._bytes(self.stages),
            scalars=output.scalars,
            wide=needs_64_bits(c) or any(each.panel.wide for each in self.gathers.values()),
            may_be_loose=self._is_plain and not (c.is_wgrad and self._gathers_by_words),
            pdl=True,
            partial_tile=schedule.partial_tile,
            work=work.scaled(live),
            summation=self._summation(schedule),
        )

    @property
    def _is_plain(self) -> bool:
        """FP16x3 takes the longest to compile, and with no window needs few constants for speed."""
        return self.is_split and not self.contraction.slides

    @property
    def _gathers_by_words(self) -> bool:
        """Each load would then need an address of its own."""
        return not self.staged or self.gathers["a"].panel.vector == 1

    @property
    def _may_fall_back(self) -> bool:
        return self.is_split or self.arrangement.has_gaps

    @property
    def _skips(self) -> Mapping[str, object]:
        c, bounds = self.contraction, self.arrangement.skips
        return {
            "bounds": bounds,
            **element_walks(replace(c.b, offset=Linear({}), bounds=bounds), c),
        }

    def _summation(self, schedule: Schedule) -> Hashable:
        """Each warp's results decide on a fallback, and each block of values on its scale."""
        c, form = self.contraction, self.arrangement.form
        order = tuple((c.sizes[axis], c.b.offset[axis]) for axis in c.k_axes if c.sizes[axis] > 1)
        second_block = self.blocks > 1 and (self.store_warps, form.strip)  # Where its rows lie.
        patches = self.tile, second_block, form.swap_ab, self.arrangement.phases_in_n
        splits = [
            each.panel.is_raw or (each.panel.mn_major, each.panel.k_tiles, each.is_dithered)
            for each in self.gathers.values()
        ]
        return (
            ("gather", self.element, order, self.depth, schedule.summation),
            self._may_fall_back and patches,
            self.live_taps and (self.tile[0], form.strip),  # It shows where a weight is not finite.
            self.is_split and (*splits, c.is_wgrad and form.halo),
        )

    def _panels(self, role: str) -> tuple[Panel, ...]:
        """The ways to see an operand. Only 16-bit values can be transposed on their way out."""
        is_raw, mn = self.is_raw and role == "a", self.tile["ab".index(role)]
        panel = Panel(self.arrangement, role, mn, self.is_split, False, is_raw)
        if self.model and self.is_split and not is_raw:
            like = self.model.gathers[role].panel
            return (replace(panel, mn_major=like.mn_major, k_tiles=like.k_tiles),)
        if self._is_plain and role in self.staged and not self.contraction.is_wgrad:
            return (panel,)  # A layer's dgrad can then take the mainloop of another's fprop.
        if not (role == "a" and self.arrangement.halo):
            return (panel, replace(panel, mn_major=True))[: 1 + (is_raw or self.element.is_half)]
        if not self.contraction.is_wgrad:
            return (panel,)
        short, long = (replace(panel, mn_major=True, k_tiles=n) for n in (SHORT_STAGE, LONG_STAGE))
        return (long if role in self.staged and long.lines <= MOST_RECORD_LINES else short,)

    def _is_dithered(self, role: str) -> bool:
        """That split costs more, so it goes to a pre-pass if it can."""
        return self.is_split and (role == "a") == (self.staged == "a")

    def _fits(self, stages: Stages) -> bool:
        return self._bytes(stages) <= self.target.block_shared_bytes

    def _bytes(self, stages: Stages) -> int:
        a = round_up(stages.a * self.layouts["a"].size, KIB)
        b = round_up(stages.b * self.layouts["b"].size, KIB)
        subtiles = 2 * stages.subtiles
        subtile = (
            WGMMA_M if self.store_warps else self.tile[0] // 2
        ) * self.output.subtile.row_bytes
        results = 2 * round_up(stages.subtiles * subtile, KIB)
        return a + b + results + (stages.a + stages.b + subtiles) * BARRIER_BYTES


@remembered
def _output(arrangement: Arrangement) -> Output:
    return output_of(arrangement.results)


@remembered
def _live_taps(arrangement: Arrangement, tile_m: int) -> LiveTaps | None:
    return LiveTaps.of(arrangement.contraction, arrangement.tap_axes, tile_m)
