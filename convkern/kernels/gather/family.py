"""The gather GEMM: which of its forms and tiles are worth trying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from convkern.arch.features import LINE_BYTES
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.dim import as_static, ceil_div, round_up
from convkern.ir.dtype import DType
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels import cost
from convkern.kernels.addressing import vector_length
from convkern.kernels.cost import remembered
from convkern.kernels.gather.arrangement import Arrangement
from convkern.kernels.gather.cost import seconds
from convkern.kernels.gather.forms import Form, forms_of
from convkern.kernels.gather.mainloop import Mainloop
from convkern.kernels.gemm.scheduler import Schedule, TileShape
from convkern.kernels.gemm.split_k import streamed, useful_splits

MOST_CANDIDATES = 16
SHORTEST_K = 8
WIDTHS = {"fp16x3": (64, 96, 128, 160), "16bit": (64, 96, 128, 256), "tf32": (64, 128, 256)}
"""The most N of a tile. Each is cut down to what divides N most evenly."""
FEW_TILES = 4
"""An operand that no more tiles read may well be cheaper to gather for each."""


@dataclass(frozen=True, repr=False)
class GatherGemm(Algorithm):
    """The fields from `depth` to `swap_ab` are its `Form`."""

    math: str
    tile: TileShape
    depth: int = 64
    in_blocks: bool = False
    halo: int = 0
    strip: int = 0
    fold: tuple[int, ...] = ()
    swap_ab: bool = False
    phases_in_n: tuple[int, ...] = ()
    """The pixels along each axis that one row of results holds."""
    staged: str = ""
    """The operands, of "a" and "b", whose stages are made once, as by a pre-pass."""
    stationary: bool = False
    """Whether those of "b" stay in shared memory, where each block makes them itself."""
    split_k: int = 1
    stream_k: int = 0

    name = "gather"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        mainloop, schedule = self._mainloop(problem, target)
        return mainloop.program(schedule)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        return seconds(problem, *self._mainloop(problem, target))

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        """The plainest kernel that sums alike, as that serves the most sizes."""
        own, model = self._mainloop(problem, target)
        summation = own.program(model).summation
        arrangement = replace(own.arrangement, problem=varying)
        exact = replace(own, arrangement=arrangement, model=own)
        form = own.arrangement.form._replace(halo=own.arrangement.least_halo, strip=0)
        plain = replace(exact, arrangement=replace(exact.arrangement, form=form))
        choices = product((128, self.tile[0]), (self.staged and "b", self.staged))
        versions = (replace(plain, tile=(m, self.tile[1]), staged=staged) for m, staged in choices)
        for each in (*versions, exact):
            if each.is_legal:
                program = each.program(each.schedule.following(model))
                if program.summation == summation:
                    return program
        return None

    def _mainloop(self, problem: GemmProblem, target: Target) -> tuple[Mainloop, Schedule]:
        mainloop = _unsplit(problem, target, replace(self, split_k=1, stream_k=0))
        return mainloop, replace(mainloop.schedule, split_k=self.split_k, stream_k=self.stream_k)


def candidates(problem: GemmProblem, target: Target, precision: str | None) -> list[GatherGemm]:
    """The best few, and the best of each staging, so that some have little workspace."""
    math = _math_mode(problem, target, precision)
    every = [*variants(problem, target, math)] if math else []
    every.sort(key=lambda each: each.estimate(problem, target))
    leaders = {(each.staged, each.staged or each.halo): each for each in reversed(every)}.values()
    return [*dict.fromkeys([*every[:MOST_CANDIDATES], *leaders])]


def variants(problem: GemmProblem, target: Target, math: str) -> Iterator[GatherGemm]:
    is_cramped = math == "fp16x3" and not target.features.wgmma_lanes
    for phases_in_n, c in problem.whole_gemms.items():
        if c.k < SHORTEST_K or max(c.m, c.n) < 16 or min(c.m, c.n) < 2:
            continue
        for form in forms_of(c, math == "tf32", is_cramped):
            arranged = _arrangement(problem, phases_in_n, form).contraction
            for tile in _tiles(arranged, target, WIDTHS[math][: 1 if is_cramped else None]):
                for staged in _stagings(arranged, form, tile, target):
                    algorithm = GatherGemm(math, tile, *form, phases_in_n, staged)
                    if staged == "b" and _scatters_blocks(c):
                        kept = replace(algorithm, stationary=True)
                        algorithm = kept if _unsplit(problem, target, kept).is_legal else algorithm
                    if (mainloop := _unsplit(problem, target, algorithm)).is_legal:
                        yield from _split(algorithm, mainloop)


def _scatters_blocks(c: Contraction) -> bool:
    """Whether it is a transposed layer whose filter is its stride, and so one plain product."""
    return c.count(c.phases) > 1 and not c.slides


def _split(algorithm: GatherGemm, mainloop: Mainloop) -> Iterator[GatherGemm]:
    """Stream-K needs k-tiles that all take as long."""
    schedule, most = mainloop.schedule, None if mainloop.contraction.is_wgrad else 3
    splits = useful_splits(schedule, mainloop.target)[:most]
    yield from (replace(algorithm, split_k=n) for n in splits)
    is_even = not (mainloop.live_taps or mainloop.arrangement.skips)
    if is_even and len(splits) > 1 and (best := streamed(schedule, splits)):
        yield replace(algorithm, split_k=best.split_k, stream_k=best.stream_k)


def _math_mode(problem: GemmProblem, target: Target, precision: str | None) -> str | None:
    """Operands that the other families can read in place, and in whole lines, are left to them."""
    if not target.features.mma_lanes or not all(tensor.size for tensor in problem.tensors):
        return None
    if problem.dtype is DType.FLOAT64 or (precision == "ieee" and not problem.dtype.is_half):
        return None
    if problem.dtype is DType.FLOAT32 and precision != "tf32":
        return "fp16x3"
    c = problem.implicit_gemm if problem.implicit_gemm.slides else problem.contraction
    if len(problem.parts) == 1 and c.k_axes and c.m_axes and c.n_axes and _has_vectors(c):
        return None
    return "16bit" if problem.dtype.is_half else "tf32"


def _has_vectors(c: Contraction) -> bool:
    """Whether A can be copied 16 bytes at a time, and each tap of a window fills cache lines.

    With fewer channels, it pays to copy a halo once for all taps.
    """
    sizes, most = as_static(c.sizes), VECTOR_BYTES // c.a.dtype.itemsize
    axes = [c.channel("a")] + [c.m_axes[-1]] * (c.a.dtype.is_half and not c.slides)
    lines, rest = divmod(sizes[c.channel("a")] * c.a.dtype.itemsize, LINE_BYTES)
    may_be_ragged = c.count(c.batch) == 1 and not c.is_wgrad
    is_wide = not c.slides or (lines > 0 and (not rest or may_be_ragged))
    can_transpose = c.a.dtype.is_half or not c.is_wgrad
    return (
        is_wide and can_transpose and any(vector_length(c.a, sizes, a, most) == most for a in axes)
    )


def _tiles(c: Contraction, target: Target, limits: Sequence[int]) -> list[TileShape]:
    """The few that waste the least on padding, on narrow MMAs and on idle multiprocessors."""
    m, n, batch = int(c.m), int(c.n), int(c.count(c.batch))
    widths = {round_up(ceil_div(n, ceil_div(n, most)), 16) for most in limits}
    widths = {width for width in widths if round_up(n, width) <= 1.06 * round_up(n, 64)}
    tiles = [t for t in product((128, 256), widths) if t[0] * t[1] <= 128 * max(limits)]

    def time(tile: TileShape) -> tuple[float, TileShape]:
        count = batch * ceil_div(m, tile[0]) * ceil_div(n, tile[1])
        rounds = max(count / target.multiprocessors, min(1024 / int(c.k), 1))
        return rounds * (tile[0] + 16) * (tile[1] + 32), tile

    return sorted(tiles, key=time)[:4]


def _stagings(c: Contraction, form: Form, tile: TileShape, target: Target) -> list[str]:
    tiles_m, tiles_n = ceil_div(int(c.m), tile[0]), ceil_div(int(c.n), tile[1])
    is_small = tiles_m * tiles_n * c.count(c.batch) <= 2 * target.multiprocessors
    rereads_a = tiles_n * c.count(c.phases) > 1 or (c.is_wgrad and form.halo)
    found = ["b"] * (tiles_m > 1) + [""] * (tiles_m <= FEW_TILES or is_small)
    if c.is_wgrad and form.halo > 1 and not form.fold and not c.a.dtype.is_half:
        found = []  # All lines of a channel share a scale, and are too many for a producer.
    if rereads_a:
        is_a_enough = c.is_wgrad and form.fold if form.in_blocks else c.a.dtype.is_half
        found += ["ab", "a"] if is_a_enough else ["ab"]
    return found


_arrangement = remembered(Arrangement)


@remembered
def _unsplit(problem: GemmProblem, target: Target, algorithm: GatherGemm) -> Mainloop:
    form = Form(*(getattr(algorithm, name) for name in Form._fields))
    arrangement = _arrangement(problem, algorithm.phases_in_n, form)
    is_split, staging = algorithm.math == "fp16x3", (algorithm.staged, algorithm.stationary)
    return Mainloop(arrangement, target, is_split, algorithm.tile, *staging)


def lower_bound(problem: GemmProblem, target: Target) -> float:
    lanes = target.features.wgmma_lanes or target.features.mma_lanes
    return max(cost.tensor_bound(problem, target, lanes), cost.memory_bound(problem, target))


FAMILY = KernelFamily(candidates, lower_bound)
