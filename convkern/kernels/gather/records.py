"""The pre-pass that makes an operand's stages once for all tiles (see `gather/stage.cu`)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from convkern.arch.features import WARP
from convkern.arch.occupancy import REGISTERS, SCHEDULERS
from convkern.ir.contraction import Axes, Linear
from convkern.ir.dim import Dim, ceil_div
from convkern.ir.program import Launch, Program
from convkern.kernels.addressing import Walk, needs_64_bits
from convkern.kernels.gather.lanes import Gather, best_gather
from convkern.kernels.gather.panel import Panel
from convkern.kernels.gather.stage import Stage

THREADS = SCHEDULERS * WARP
UPKEEP = 48
"""The registers of a thread that hold no value."""
SMALL_BYTES = 1 << 20
"""A pre-pass over no more is bound by latency."""


@dataclass(frozen=True)
class Records:
    """A record is a stage, or one chunk of it where neighbouring tiles share chunks."""

    panel: Panel
    """That of the mainloop."""
    gather: Gather
    """What makes one record."""

    @staticmethod
    def of(panels: tuple[Panel, ...], is_dithered: bool, limits: Sequence[int]) -> "Records | None":
        """The cheapest way to make the stages of any of these, with the first of the `limits` on a
        thread's values that allows one."""
        records = tuple(map(_record, panels))
        found = (best_gather(records, values, is_dithered, SCHEDULERS) for values in limits)
        gather = next(filter(None, found), None)
        return Records(panels[records.index(gather.panel)], gather) if gather else None

    @property
    def name(self) -> str:
        return f"records of {self.panel.role}"

    @cached_property
    def stage(self) -> Stage:
        return Stage.of(self.gather.panel, self.gather.lanes, is_record=True)

    @property
    def along_k(self) -> Dim:
        return ceil_div(self.panel.contraction.k, self.panel.depth * self.panel.uses)

    @property
    def along_mn(self) -> Dim:
        """Enough for a whole stage of the last tile."""
        panel, record, c = self.panel, self.gather.panel, self.panel.contraction
        last_tile = (ceil_div(c.count(c.side(panel.role)[1]), panel.tile_mn) - 1) * panel.tile_mn
        return last_tile // record.tile_mn + panel.chunks // record.chunks

    @property
    def batches(self) -> Dim:
        return self.panel.contraction.count(self._batch)

    @property
    def batch(self) -> Walk:
        """From the mainloop's batch to that of the records."""
        c, axes = self.panel.contraction, self._batch
        steps = {axis: prod(c.sizes[a] for a in axes[i + 1 :]) for i, axis in enumerate(axes)}
        return Walk.over([Linear(steps)], c.sizes, c.batch)

    @property
    def member(self) -> Walk:
        """From the batch of the records to the first member of the mainloop's that has them."""
        c = self.panel.contraction
        steps = {axis: c.count(c.batch[i + 1 :]) for i, axis in enumerate(c.batch)}
        return Walk.over([Linear(steps)], c.sizes, self._batch)

    @cached_property
    def count(self) -> Dim:
        return self.batches * self.along_k * self.along_mn

    @property
    def prefetches(self) -> bool:
        """A wgrad's warps read short runs of many planes, whose neighbours the next warps want."""
        panel = self.gather.panel
        is_by_words = panel.vector == 1 and panel.operand.dtype.itemsize == 4
        return panel.contraction.is_wgrad and is_by_words and panel.line.offset(1) == 1

    def prepass(self, is_second: bool) -> Program:
        resident = REGISTERS // (self.gather.values + UPKEEP)
        launch = Launch(
            "gather/stage.cu",
            dict(records=self, resident=resident),
            {"source": self.panel.operand.name, "target": self.name},
            blocks=ceil_div(self.count * self.gather.units * WARP, THREADS),
            threads=THREADS,
            wide=self.panel.wide or needs_64_bits(self.panel.contraction),
            is_loose=self._is_for_small_filters,
            may_be_loose=self.panel.is_split and self._is_plain,
            pdl=True,
            overlaps=is_second,
        )
        return Program((launch,), {self.name: self.count * self.stage.size})

    @property
    def _is_for_small_filters(self) -> bool:
        is_filters = self.panel.role == "b" and not self.panel.contraction.is_wgrad
        return is_filters and self.count * self.stage.size <= SMALL_BYTES

    @property
    def _is_plain(self) -> bool:
        """Whether it reads whole runs. Those of a window would each need an address at run time."""
        c, panel = self.panel.contraction, self.gather.panel
        has_runs = 1 in (panel.line.offset(1), panel.column.offset(1))
        return has_runs and (not c.slides or (c.is_wgrad and panel.role == "b"))

    @property
    def _batch(self) -> Axes:
        """An operand that is the same along an axis of the batch is made only once."""
        forms = self.panel.operand.forms
        return tuple(a for a in self.panel.contraction.batch if any(form[a] for form in forms))


def _record(panel: Panel) -> Panel:
    shares_chunks = panel.mn_major and panel.taps > 1
    return replace(panel, tile_mn=panel.block * panel.taps) if shares_chunks else panel
