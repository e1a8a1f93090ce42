"""How the output is cut into pieces of work (see `templates/gemm/schedule.cuh`)."""

from dataclasses import dataclass

from convkern.kernels.addressing import needs_64_bits
from convkern.kernels.output import Output
from convkern.kernels.program import Launch, Program
from convkern.problems.contraction import Contraction
from convkern.problems.sizes import ceil_div, like
from convkern.problems.tensor import VECTOR_BYTES

FINISH_THREADS = 128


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
    def split_steps(self) -> int:
        return ceil_div(self.steps, like(self.cuts, self.tiles))

    @property
    def splits(self) -> int:
        return ceil_div(self.steps, self.split_steps) if self.steps else 1

    @property
    def split_tiles(self) -> int:
        return like(self.tiles % self.wave if self.splits > 1 else 0, self.tiles)

    @property
    def whole_tiles(self) -> int:
        return self.tiles - self.split_tiles

    @property
    def pieces(self) -> int:
        return self.whole_tiles + self.split_tiles * self.splits

    @property
    def may_split(self) -> bool:
        return self.split_tiles > 0

    @property
    def partial_bytes(self) -> int:
        sums = self.split_tiles * self.splits * self.tile_rows * self.tile_columns
        return sums * self.contraction.out.dtype.accumulator.itemsize

    @property
    def arrays(self) -> dict[str, str]:
        return {"partials": "partials"} if self.may_split else {}

    def finish(self) -> Program:
        """What must follow the main loop."""
        if not self.may_split:
            return Program()
        output = Output(self.contraction)
        launch = Launch(
            "gemm/finish.cu",
            {"schedule": self, "output": output},
            output.arrays | self.arrays,
            blocks=ceil_div(self.partial_bytes // self.splits, VECTOR_BYTES * FINISH_THREADS),
            threads=FINISH_THREADS,
            scalars=output.scalars,
            wide=needs_64_bits(self.contraction),
        )
        return Program((launch,), {"partials": self.partial_bytes})
