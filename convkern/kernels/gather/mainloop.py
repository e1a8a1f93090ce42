"""The gather GEMM for one form and tile (see `templates/gather/gather_gemm.cu`)."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from convkern.arch.features import KIB, WARP
from convkern.arch.occupancy import REGISTERS
from convkern.arch.target import Pipe, Target
from convkern.ir.contraction import Contraction, Linear, Operand
from convkern.ir.dim import Dim, ceil_div, round_up
from convkern.ir.dtype import DType
from convkern.ir.program import Launch, Program
from convkern.kernels.addressing import Walk, element_walks, needs_64_bits
from convkern.kernels.epilogue import Output, output_is_m_major
from convkern.kernels.gather.forms import Arrangement, Form
from convkern.kernels.gather.lanes import Gather
from convkern.kernels.gather.panel import Panel
from convkern.kernels.gather.records import Records
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.sm90_mainloop import Stages
from convkern.kernels.gemm.split_k import reduction
from convkern.kernels.gemm.tensor_op import SUBTILE_LINE_BYTES, oriented_schedule

CONSUMERS, WARPGROUP = 8, 4
FEWEST_REGISTERS = 40
LONGEST_WITH_STORERS = 4096
MOST_SKIPPED_TAPS = 16
CONSUMER_UPKEEP, PRODUCER_UPKEEP = 32, 30
"""The registers of a thread that hold no operand and no accumulator."""
MOST_VALUES = 80
BARRIER_BYTES = 16
MOST_STAGES = 8
PREPASS_THREADS = 256
import os


class Warpgroups(NamedTuple):
    """How many warpgroups of producers there are, and the registers of each kind of thread."""

    producers: int
    producer_registers: int
    consumer_registers: int


@dataclass(frozen=True)
class Mainloop:
    arrangement: Arrangement
    target: Target
    is_split: bool
    form: Form
    tile: TileShape
    staged: str
    """The operands whose stages a pre-pass makes."""
    flags: str = ""

    @property
    def contraction(self) -> Contraction:
        return self.arrangement.contraction

    @property
    def is_legal(self) -> bool:
        if self.warpgroups.producer_registers < FEWEST_REGISTERS:
            return False
        if self.is_raw and self.is_split and self.tile[0] > 128:
            return False
        if self._live.bounds and self._taps > MOST_SKIPPED_TAPS:
            return False
        return len(self.gathers) == 2 and self._bytes(Stages(2, 2, 1)) <= self.target.block_shared_bytes

    @property
    def has_wgmma(self) -> bool:
        return bool(self.target.features.wgmma_lanes)

    @property
    def is_raw(self) -> bool:
        """Whether the consumers pick A's values themselves, and split them."""
        is_ready = self.form.halo or "a" in self.staged or self.contraction.a.dtype.is_half
        return not is_ready and "p" not in self.flags

    @property
    def storers(self) -> int:
        """The store warps. A wgrad has too few results to need any."""
        return 2 * (self.has_wgmma and self.contraction.k <= LONGEST_WITH_STORERS and "s" not in self.flags)

    @cached_property
    def warpgroups(self) -> Warpgroups:
        """Producers that gather come in two warpgroups, if they get enough registers."""
        blocks, parts = self.tile[0] // (16 * CONSUMERS), 1 + self.is_split
        fragments = blocks * parts * self.form.depth * self.element.itemsize // 8
        picked = blocks * self.form.depth // 2 * self.is_raw * 3 // 4
        needed = blocks * parts * self.tile[1] // 2 + fragments + picked + CONSUMER_UPKEEP
        needed, even = round_up(needed, 8), REGISTERS // 3 // 8 * 8
        if not self.has_wgmma:  # Only sm_90 can move registers.
            return Warpgroups(1, even * (needed + 32 <= even), even)
        has_loads = "b" not in self.staged or not ("a" in self.staged or self.is_raw)
        fewest, half = (64 if has_loads else FEWEST_REGISTERS), REGISTERS // 2
        # ptxas wants a single wgmma to fit the registers that a thread starts with.
        fits = needed + fewest <= half and self.tile[1] // 2 + CONSUMER_UPKEEP <= half // 2
        if len(self.staged) < 2 and fits and "1" not in self.flags:
            own = max(needed, half // 2) if has_loads else half - fewest
            return Warpgroups(2, half - own, own)
        own = max(needed + 8, even) if has_loads else (3 * even - FEWEST_REGISTERS) // 2
        return Warpgroups(1, (3 * even - 2 * own) * (needed <= own), own)

    @property
    def gatherers(self) -> int:
        return WARPGROUP * self.warpgroups.producers - bool(self.staged) - self.storers

    @property
    def element(self) -> DType:
        return DType.FLOAT16 if self.is_split else self.contraction.a.dtype

    @cached_property
    def records(self) -> dict[str, Records]:
        found = {role: Records.of(self._panels(role), 2 * self._is_dithered(role)) for role in self.staged}
        return {role: records for role, records in found.items() if records}

    @cached_property
    def gathers(self) -> dict[str, Gather]:
        """An operand that has no way in is missing."""
        found, registers = {}, self.warpgroups.producer_registers
        for role in "ab":
            if records := self.records.get(role):
                found[role] = replace(records.gather, panel=records.stage)
            elif role not in self.staged:
                values = min(registers - PRODUCER_UPKEEP - 8 * self.is_split * ('H' not in self.flags), MOST_VALUES)
                if best := Gather.best(self._panels(role), values, 8 * self._is_dithered(role)):
                    found[role] = best
        return found

    def _panels(self, role: str) -> list[Panel]:
        c, mn = self.contraction, self.tile["ab".index(role)]
        halo, is_raw = (self.arrangement.halo, self.is_raw) if role == "a" else ((), False)
        majors = (c.is_wgrad,) if halo else (False, True)[: 1 + (is_raw or self.element.is_half)]
        return [Panel(c, role, mn, self.form.depth, self.is_split, m, halo, is_raw) for m in majors]

    def _is_dithered(self, role: str) -> bool:
        """That split costs more, so it goes to a pre-pass if it can."""
        return self.is_split and (role == "a") == (self.staged == "a" and not self.form.halo)

    @property
    def uses(self) -> int:
        return self.gathers["a"].panel.uses

    @property
    def subtiles_per_tile(self) -> int:
        columns = SUBTILE_LINE_BYTES // self.contraction.out.dtype.itemsize
        return self.tile[0] // 128 * ceil_div(self.tile[1], columns) if self.storers else 1

    @cached_property
    def stages(self) -> Stages:
        """The shorter K is, the sooner the subtiles get their turn at the shared memory."""
        counts, k_tiles = {"a": 2, "b": 2, "subtiles": 1}, self.schedule.k_tiles
        early = 0 if k_tiles <= 4 else 1 if k_tiles <= 12 else 2
        turns = ["b", "a" if self.uses <= 2 else "b"] * (MOST_STAGES - 2)
        turns[early:early] = ["subtiles"] * (self.subtiles_per_tile - 1)
        for name in turns:
            larger = Stages(**counts | {name: counts[name] + 1})
            counts[name] += max(larger) <= MOST_STAGES and self._bytes(larger) <= self.target.block_shared_bytes
        return Stages(**counts)

    @cached_property
    def schedule(self) -> Schedule:
        c = self.contraction
        k_tiles = ceil_div(c.k, self.form.depth)
        schedule = oriented_schedule(c, self.tile, k_tiles, self.target.multiprocessors)
        return replace(schedule, phases=c.fixed(*(axis for axis in c.batch if axis in c.phases)))

    def program(self, schedule: Schedule) -> Program:
        prepasses = sum((each.prepass() for each in self.records.values()), Program())
        return prepasses + Program((self._launch(schedule),)) + reduction(schedule)

    @cached_property
    def _live(self) -> Operand:
        """B with those of its bounds that a k-tile is wholly inside or outside of."""
        c = self.contraction
        inner = (*c.n_axes, c.k_axes[-1])
        bounds = (b for b in c.b.bounds if not any(b.coordinate[axis] for axis in inner))
        return replace(c.b, offset=Linear({}), bounds=tuple(bounds) if c.phases else ())

    def _launch(self, schedule: Schedule) -> Launch:
        c, groups, output = self.contraction, self.warpgroups, Output(schedule.contraction)
        operands = {"a": c.a, "b": c.b} if self.is_split or self.arrangement.has_gaps else {}
        moves_registers = groups.consumer_registers > groups.producer_registers
        pixels = [axis for axis in c.n_axes if axis in c.phases]
        pixel = Linear({axis: c.count((*pixels[i + 1 :],)) for i, axis in enumerate(pixels)})
        constants: dict[str, object] = dict(
            self.gathers,
            element=self.element,
            columns=self.tile[1],
            stages=self.stages,
            storers=self.storers,
            flags=self.flags,
            tap_lines=self.gathers['a'].panel.tap_lines,
            registers=groups[1:3] if moves_registers else None,
            wgmma=self.has_wgmma,
            records=self.records,
            live={"bounds": self._live.bounds, "taps": self._live.bounds and self._taps, **element_walks(self._live, c)},
            operands=operands,
            walks={role: element_walks(operand, c) for role, operand in operands.items()},
            extents=(c.m, c.n, c.k),
            has_gaps=self.arrangement.has_gaps,
            pixel_of_column=Walk.over([pixel], c.sizes, c.n_axes if c.fixed(*pixels) > 1 else ()),
            output=output,
            schedule=schedule,
            transposed=output_is_m_major(c),
            matrix_stores=self.target.features.stmatrix,
        )
        inputs = {"a": c.a.name, "b": c.b.name}
        inputs |= {f"records_{role}": each.name for role, each in self.records.items()}
        products = 3 if self.is_split else 1
        lanes = tuple((g.panel.mn_major, g.lanes, g.dithered_by) for g in self.gathers.values())
        return Launch(
            "gather/gather_gemm.cu",
            constants,
            inputs | output.arrays | schedule.arrays,
            blocks=min(schedule.work_tiles, schedule.wave),
            threads=WARP * (CONSUMERS + WARPGROUP * groups.producers),
            shared_bytes=self._bytes(self.stages),
            scalars=output.scalars,
            wide=self._wide,
            pdl=True,
            partial_tile=schedule.partial_tile,
            work=schedule.work(self._pipe, products * self.form.depth, self.target, products),
            summation=(
                ("gather", self.form, self._order, schedule.summation),
                bool(operands) and (self.tile, schedule.numbering, lanes),
            ),
        )

    @property
    def _taps(self) -> int:
        return self.contraction.fixed(*self.contraction.k_axes[1:-1])

    @property
    def _order(self) -> tuple[tuple[Dim, Dim], ...]:
        c = self.contraction
        return tuple((c.sizes[axis], c.b.offset[axis]) for axis in c.k_axes if c.sizes[axis] > 1)

    @property
    def _pipe(self) -> Pipe:
        return self.element.tensor_pipe

    @property
    def _wide(self) -> bool:
        return needs_64_bits(self.contraction) or any(g.panel.wide for g in self.gathers.values())

    def _bytes(self, stages: Stages) -> int:
        a, b = (round_up(n * self.gathers[role].stage_bytes, KIB) for n, role in zip(stages, "ab"))
        subtiles = 2 * stages.subtiles
        rows = 64 if self.storers else self.tile[0] // 2
        return a + b + subtiles * rows * SUBTILE_LINE_BYTES + (stages.a + stages.b + subtiles) * BARRIER_BYTES
