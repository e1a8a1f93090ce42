"""The pre-pass that makes an operand's stages once for all tiles (see `gather/stage.cu`)."""

from dataclasses import dataclass, replace
from math import prod

from convkern.arch.features import WARP
from convkern.ir.contraction import Axes, Contraction, Linear
from convkern.ir.dim import Dim, ceil_div
from convkern.ir.program import Launch, Program
from convkern.kernels.addressing import Walk, needs_64_bits
from convkern.kernels.gather.lanes import Gather
from convkern.kernels.gather.panel import Panel

THREADS = 128
VALUES = 40, 64, 128
"""The most values of a thread. Few are best, but all that share a scale must be in one warp."""


@dataclass(frozen=True)
class Records:
    """A record is a stage, or one chunk of it where neighbouring tiles share chunks."""

    stage: Panel
    gather: Gather
    """What makes one record."""

    @staticmethod
    def of(stages: list[Panel], dithered_by: int) -> "Records | None":
        """The cheapest way to make any of these stages."""
        records = [*map(_record, stages)]
        found = (Gather.best(records, values, dithered_by) for values in VALUES)
        gather = next(filter(None, found), None)
        return gather and Records(stages[records.index(gather.panel)], gather)

    @property
    def name(self) -> str:
        return f"records of {self.stage.role}"

    @property
    def along_k(self) -> Dim:
        return ceil_div(self.stage.contraction.k, self.stage.depth * self.stage.uses)

    @property
    def along_mn(self) -> Dim:
        """Enough for a whole stage of the last tile."""
        stage, record = self.stage, self.gather.panel
        c = stage.contraction
        last_tile = (ceil_div(c.count(c.side(stage.role)[1]), stage.tile_mn) - 1) * stage.tile_mn
        return last_tile // record.tile_mn + stage.chunks // record.chunks

    @property
    def batches(self) -> Dim:
        c = self.gather.panel.contraction
        return c.count(c.batch)

    @property
    def record_of_batch(self) -> Walk:
        return self._walk(self.stage.contraction.batch)

    @property
    def own_batch(self) -> Walk:
        return self._walk(self.gather.panel.contraction.batch)

    @property
    def count(self) -> Dim:
        return self.batches * self.along_k * self.along_mn

    @property
    def bytes(self) -> Dim:
        return self.count * self.gather.stage_bytes

    def prepass(self) -> Program:
        gather, lanes = self.gather, self.gather.lanes
        values = lanes.line_passes * lanes.chunk_passes * gather.panel.chunk
        launch = Launch(
            "gather/stage.cu",
            dict(records=self, gather=gather, resident=512 // (values + 48)),
            {"source": gather.panel.operand.name, "target": self.name},
            blocks=ceil_div(self.count * gather.units * WARP, THREADS),
            threads=THREADS,
            wide=gather.panel.wide or needs_64_bits(self.stage.contraction),
            pdl=True,
        )
        return Program((launch,), {self.name: self.bytes})

    def _walk(self, batch: Axes) -> Walk:
        c = self.gather.panel.contraction
        steps = {axis: prod(c.sizes[a] for a in c.batch[i + 1 :]) for i, axis in enumerate(c.batch)}
        return Walk.over([Linear(steps)], c.sizes, batch)


def _record(stage: Panel) -> Panel:
    """An operand that is the same along an axis of the batch is made only once."""
    c: Contraction = stage.contraction
    batch = tuple(axis for axis in c.batch if any(form[axis] for form in stage.operand.forms))
    tile_mn = stage.block * stage.taps if stage.mn_major and stage.halo else stage.tile_mn
    return replace(stage, contraction=replace(c, batch=batch), tile_mn=tile_mn)
