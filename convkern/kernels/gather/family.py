"""The gather GEMM: which of its forms and tiles are worth trying."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.dim import ceil_div, round_up
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.kernels import cost
from convkern.kernels.cost import remembered
from convkern.kernels.gather.cost import seconds
from convkern.kernels.gather.forms import Arrangement, Form, arranged, forms_of
from convkern.kernels.gather.mainloop import Mainloop
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.split_k import useful_splits

MOST_CANDIDATES = 16


@dataclass(frozen=True, repr=False)
class GatherGemm(Algorithm):
    math: str
    tile: TileShape
    depth: int = 64
    in_blocks: bool = False
    halo: int = 0
    strip: int = 0
    fold: tuple[int, ...] = ()
    swap_ab: bool = False
    staged: str = ""
    split_k: int = 1
    phases_in_n: tuple[int, ...] = ()
    flags: str = ""

    name = "gather"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.program(schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        return seconds(problem, *self._mainloop(problem, target))

    def _mainloop(self, problem: GemmProblem, target: Target) -> tuple[Mainloop, Schedule]:
        mainloop = _unsplit(problem, target, replace(self, split_k=1))
        return mainloop, mainloop.schedule.split(self.split_k)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> list[GatherGemm]:
    every = (a for math in _math_modes(problem, target, precision) for a in _variants(problem, target, math))
    return sorted(every, key=lambda each: each.estimate(problem, target))[:MOST_CANDIDATES]


def _math_modes(problem: GemmProblem, target: Target, precision: str | None) -> list[str]:
    if not target.features.mma_lanes or not all(tensor.size for tensor in problem.tensors):
        return []
    if problem.dtype.is_half:
        return ["16bit"]
    if problem.dtype is DType.FLOAT64 or precision == "ieee":
        return []
    return ["tf32" if precision == "tf32" else "fp16x3"]


def _variants(problem: GemmProblem, target: Target, math: str) -> Iterator[GatherGemm]:
    for phases_in_n, c in problem.whole_gemms.items():
        if c.k < 16 or max(c.m, c.n) < 16 or min(c.m, c.n) < 2:
            continue
        for form in forms_of(c, math == "tf32"):
            tiles = _tiles(_arranged(problem, phases_in_n, form).contraction, target, math)
            stagings = ("", "a", "b", "ab")
            for tile, staged in product(tiles, stagings):
                algorithm = GatherGemm(math, tile, *form, staged, 1, phases_in_n)
                if (mainloop := _unsplit(problem, target, algorithm)).is_legal:
                    splits = useful_splits(mainloop.schedule, target)
                    yield from (replace(algorithm, split_k=n) for n in splits[:3])


def _tiles(c: Contraction, target: Target, math: str) -> list[TileShape]:
    widest = 160 if math == "fp16x3" else 256
    n = int(c.n)
    widths = {round_up(ceil_div(n, ceil_div(n, most)), 16) for most in (widest, 128, 96, 64)}
    return [(m, width) for m, width in product((128, 256), sorted(widths)) if m * width <= 128 * widest]


@remembered
def _arranged(problem: GemmProblem, phases_in_n: tuple[int, ...], form: Form) -> Arrangement:
    return arranged(problem.whole_gemms[phases_in_n], form)


@remembered
def _unsplit(problem: GemmProblem, target: Target, algorithm: GatherGemm) -> Mainloop:
    form = Form(*(getattr(algorithm, name) for name in Form._fields))
    c = _arranged(problem, algorithm.phases_in_n, form)
    return Mainloop(c, target, algorithm.math == "fp16x3", form, algorithm.tile, algorithm.staged, algorithm.flags)


def lower_bound(problem: GemmProblem, target: Target) -> float:
    lanes = target.features.wgmma_lanes or target.features.mma_lanes
    return cost.tensor_bound(problem, target, lanes)


FAMILY = KernelFamily(candidates, lower_bound)
