"""The SIMT implicit GEMM (see `templates/gemm/simt_gemm.cu`): any problem, any type, any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from convkern.arch.features import WARP
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.dim import is_static
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.addressing import innermost, vector_length
from convkern.kernels.cost import remembered
from convkern.kernels.epilogue import cost as epilogue_cost
from convkern.kernels.epilogue.output import with_columns_contiguous
from convkern.kernels.gemm import sm90_simt
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.simt_mainloop import RUN, Form, Mainloop, thread_tiles
from convkern.kernels.gemm.split_k import gemm_seconds, split_options, streamed, useful_splits
from convkern.kernels.gemm.tiles import promising_tiles, shared_tile

LARGEST_DYNAMIC_TILE_K = 64
LATE_OPERANDS = 0.6
"""The share of the time to read an epilogue's operands that nothing overlaps."""


@dataclass(frozen=True, repr=False)
class Simt(Algorithm):
    tile: TileShape
    tile_k: int = 16
    split_k: int = 1
    packed: str = ""
    """Which of the operands "a" and "b" a pre-pass makes MN-major."""
    in_runs: bool = False
    """Whether a long K is accumulated in runs, which keeps the error from growing."""
    cluster_reduction: bool = False
    stream_k: int = 0

    name = "simt"
    takes_any_taps = True

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.program(schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        mainloop, schedule = self._mainloop(problem, target)
        sizes = mainloop.prepasses.buffers.values()
        packs = [cost.extra_pass(2.4 * int(size), target) for size in sizes]
        wave_cycles = partial(mainloop.wave_cycles, mainloop.stages(schedule))
        atomics = epilogue_cost.atomics(mainloop.contraction, WARP)
        seconds = sum(packs) + gemm_seconds(problem, schedule, target, wave_cycles, atomics)
        late = sum(tensor.stored_bytes for tensor in problem.epilogue.tensors)
        seconds += cost.streaming(LATE_OPERANDS * late, target)
        return cost.as_the_caller_sees(seconds, 1 + len(packs) + schedule.needs_reduction)

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        own, model = self._mainloop(problem, target)
        c = with_columns_contiguous(varying.contraction)
        k_tiling = own.k_tiling.over(c)
        if k_tiling and not any(is_static(c.sizes[axis]) for axis in c.k_axes):
            k_tiling = k_tiling.with_dynamic_box()
        if not k_tiling or k_tiling.tile_k > LARGEST_DYNAMIC_TILE_K:
            return None
        if self.tile in sm90_simt.TILES:
            form = Form(self.tile, packed=self.packed, in_runs=self.in_runs)
        else:
            tile = self.tile if model.has_tail else shared_tile(c, thread_tiles(problem), target, 3)
            form = Form(tile, in_runs=self.in_runs)
        mainloop = _kind(form.tile)(varying, target, form, k_tiling, own.run)
        return mainloop.program(mainloop.schedule.following(model)) if mainloop.is_legal else None

    def _mainloop(self, problem: GemmProblem, target: Target) -> tuple[Mainloop, Schedule]:
        form = Form(self.tile, self.tile_k, self.packed, self.in_runs)
        mainloop = _unsplit(problem, target, form)
        schedule = mainloop.schedule.split(self.split_k, self.cluster_reduction)
        return mainloop, replace(schedule, stream_k=self.stream_k)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> Iterator[Simt]:
    c = with_columns_contiguous(problem.contraction)
    accurate = problem.dtype is DType.FLOAT32 and precision == "auto"
    accurate |= problem.implicit_gemm.is_wgrad and problem.dtype is not DType.FLOAT64
    in_runs = accurate and c.k > 2 * RUN
    tile_ks = (16, 32) if c.k >= 512 else (16,)
    if problem.dtype is DType.FLOAT64:
        tile_ks = (8,)
    shapes = [
        *product(promising_tiles(c, thread_tiles(problem), target), tile_ks),
        *product(sm90_simt.promising_tiles(c, target), sm90_simt.TILE_KS),
    ]
    for (tile, tile_k), packed in product(shapes, _packings(c)):
        mainloop = _unsplit(problem, target, Form(tile, tile_k, packed, in_runs))
        if mainloop.is_legal:
            algorithm = Simt(tile, tile_k, packed=packed, in_runs=in_runs)
            yield from _split(algorithm, mainloop.schedule, target)


def _split(algorithm: Simt, schedule: Schedule, target: Target) -> Iterator[Simt]:
    """A persistent kernel can take stream-K, and any other a cluster reduction."""
    if algorithm.tile not in sm90_simt.TILES:
        for split_k, in_cluster in split_options(schedule, target):
            yield replace(algorithm, split_k=split_k, cluster_reduction=in_cluster)
        return
    splits = useful_splits(schedule, target)
    yield from (replace(algorithm, split_k=n) for n in splits)
    if best := streamed(schedule, splits):
        yield replace(algorithm, split_k=best.split_k, stream_k=best.stream_k)


def _packings(c: Contraction) -> list[str]:
    """Packing pays for an operand that cannot be copied in vectors, and is read many times."""
    options = [
        ("", role)
        for role, (operand, axes), others in (("a", c.side("a"), c.n), ("b", c.side("b"), c.m))
        if not operand.bounds
        and c.count(axes + c.k_axes)
        and others >= 1024
        and c.count(axes[-1:]) % 4 == 0
        and vector_length(operand, c.sizes, innermost(axes), 4) == 1
    ]
    return ["".join(names) for names in product(*options)]


def _kind(tile: TileShape) -> type[Mainloop]:
    return sm90_simt.SpecializedMainloop if tile in sm90_simt.TILES else Mainloop


@remembered
def _unsplit(problem: GemmProblem, target: Target, form: Form) -> Mainloop:
    return _kind(form.tile)(problem, target, form)


FAMILY = KernelFamily(candidates, cost.fma_bound)
