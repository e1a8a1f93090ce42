"""The launches of Winograd's algorithm (see `templates/winograd`)."""

from dataclasses import dataclass, replace
from functools import cached_property

from convkern.arch.features import WARP
from convkern.ir.dim import ceil_div, dynamic
from convkern.ir.program import Launch, Program
from convkern.kernels.addressing import element_walks, needs_64_bits
from convkern.kernels.gather.mainloop import Mainloop
from convkern.kernels.gather.records import THREADS
from convkern.kernels.gemm.scheduler import Schedule
from convkern.kernels.gemm.split_k import reduction
from convkern.kernels.gemm.tensor_op import oriented_schedule
from convkern.kernels.winograd.slabs import FILTER_SLABS, IMAGE_SLABS, Slabs

MODES, STASH = "modes of pairs", "stashed accumulators"
MOMENTS = 6
"""The sum and the sum of squares of each row of taps, in float64."""


@dataclass(frozen=True)
class WinogradMainloop(Mainloop):
    arrangement: Slabs

    record_values = (16,)
    sweeps = 4
    live_taps = None

    @cached_property
    def schedule(self) -> Schedule:
        k_tiles, wave = ceil_div(self.contraction.k, self.depth), self.target.multiprocessors
        schedule = oriented_schedule(self.arrangement.results, self.tile, k_tiles, wave)
        return replace(schedule, members=2)

    def program(self, schedule: Schedule) -> Program:
        images = (self._transform("a", is_redo) for is_redo in (False, True))
        launches = self._transform("b"), self._balance(), *images, self._launch(schedule)
        buffers = {each.name: each.count * each.stage.size for each in self.records.values()}
        buffers[MODES] = 4 * self.arrangement.pairs
        buffers[STASH] = 4 * launches[-1].blocks * self.tile[0] * self.tile[1]
        return Program(launches, buffers) + reduction(schedule)

    def _launch(self, schedule: Schedule) -> Launch:
        """It has four sweeps of three products, where two rows would take six."""
        launch = super()._launch(schedule)
        work = schedule.work(self.element.tensor_pipe, 3 * self.sweeps * self.depth, self.target, 2)
        return replace(
            launch,
            template="winograd/winograd_gemm.cu",
            constants={**launch.constants, "input_rows": self.arrangement.input_rows},
            arrays={**launch.arrays, "modes": MODES, "stash": STASH},
            work=work,
            summation=("winograd", launch.summation),
        )

    def _transform(self, role: str, is_redo: bool = False) -> Launch:
        records, slabs = self.records[role], self.arrangement
        rows = {"input_rows": slabs.input_rows} if role == "a" else {}
        sizes = dict(rows=slabs.rows, pairs=slabs.pairs, is_redo=int(is_redo))
        warps = (
            records.count // (IMAGE_SLABS if role == "a" else FILTER_SLABS) * records.gather.units
        )
        return Launch(
            "winograd/transform_images.cu" if role == "a" else "winograd/transform_filters.cu",
            {name: dynamic(n) for name, n in sizes.items()} | dict(records=records, **rows),
            {"source": records.panel.operand.name, "records": records.name, "modes": MODES},
            blocks=ceil_div(warps * WARP, THREADS),
            threads=THREADS,
            wide=records.panel.wide or needs_64_bits(self.contraction),
            pdl=True,
        )

    def _balance(self) -> Launch:
        c, slabs = self.arrangement.filters, self.arrangement
        along_k, along_n = (abs(int(c.b.offset[axes[-1]])) for axes in (c.k_axes, c.n_axes))
        constants = dict(operands={"filters": c.b}, walks={"filters": element_walks(c.b, c)})
        return Launch(
            "winograd/check_balance.cu",
            constants | dict(n=c.n, k=c.k, pairs=dynamic(slabs.pairs), k_first=along_k < along_n),
            {"filters": c.b.name, "modes": MODES},
            blocks=ceil_div(c.k, WARP),
            threads=WARP * WARP,
            shared_bytes=8 * MOMENTS * WARP * (WARP + 1),
            wide=needs_64_bits(c),
            pdl=True,
        )
