"""Keeps a pre-pass from copying all of a large input, by taking the batch a slice at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import prod

from convkern.arch.features import LINE_BYTES
from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.contraction import Linear, Operand
from convkern.ir.dim import ceil_div, dynamic_like
from convkern.ir.epilogue import Epilogue
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.ir.tensor import Tensor, axis_order
from convkern.kernels import cost, reduce
from convkern.kernels.cost import remembered

CACHED_BYTES = 32 << 20
"""A copy of no more hardly leaves the L2 cache."""
LARGEST_SHARE = 1 / 3
"""The share of the images that a larger copy may take."""
GROWTH = 4
"""How much larger than the images their copy can be, for each tap."""
VOLUME_MARGIN = 1.2
"""What the slices of a volume must gain over reading it in place, to be worth their memory."""
MOST_SLICES, RANKS = 64, 3
SUMS = "sums of slices"


@dataclass(frozen=True, repr=False)
class InSlices(Algorithm):
    images: int
    """Those of a slice."""
    parts: tuple[Algorithm, ...]
    """That of a whole slice, and that of a shorter one at the end, if there is one."""

    name = "sliced"

    def build(self, problem: GemmProblem, target: Target) -> Program:
        pairs = zip(self.parts, _slices(problem, self.images), strict=True)
        return self._joined(problem, [each.build(part, target) for each, part in pairs])

    def _share(self, problem: GemmProblem, varying: GemmProblem, target: Target) -> Program | None:
        parts = zip(self.parts, *(_slices(p, self.images) for p in (problem, varying)), strict=True)
        programs = [each.build_shared(part, [twin], target) for each, part, twin in parts]
        return self._joined(varying, programs)

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        whole, count = _batch(problem) // self.images, self._count(problem)
        parts = zip((whole, 1), self.parts, _slices(problem, self.images), strict=False)
        seconds = sum(n * each.estimate(part, target) for n, each, part in parts)
        sums = count * problem.result.widened().nbytes
        seconds += cost.extra_pass(sums, target) * _is_wgrad(problem)
        return seconds * VOLUME_MARGIN ** (problem.inputs[0].ndim > 4)

    def __repr__(self) -> str:
        return f"<{self.name} images={self.images} {' '.join(map(repr, self.parts))}>"

    def _count(self, problem: GemmProblem) -> int:
        return ceil_div(_batch(problem), self.images)

    def _joined(self, problem: GemmProblem, programs: Sequence[Program]) -> Program:
        """The slices of a wgrad each leave their sums, which one more launch adds up."""
        steps = {each.name: self.images * each.byte_strides[0] for each in _batched(problem)}
        steps[SUMS], count = problem.result.widened().nbytes, self._count(problem)
        every = [*[programs[0]] * (count - 1), programs[-1]]
        moved = (p.moved({name: i * n for name, n in steps.items()}) for i, p in enumerate(every))
        program = sum(moved, Program()).without_repeats()
        return program + _sum_of_slices(problem, count) if _is_wgrad(problem) else program


def families(every: Sequence[KernelFamily]) -> list[KernelFamily]:
    """The same families, with slices in place of each candidate that would copy too much."""
    return [family._replace(candidates=partial(_candidates, family)) for family in every]


def largest_copy(problem: GemmProblem) -> float:
    return max(CACHED_BYTES, LARGEST_SHARE * sum(each.stored_bytes for each in _images(problem)))


def copied_bytes(program: Program, problem: GemmProblem) -> int:
    """The workspace that pre-passes fill from the images."""
    names = {each.name for each in _images(problem)}
    prepasses = (each for each in program.launches if each.arrays.get("source") in names)
    buffers = {name for each in prepasses for name in each.arrays.values()} & {*program.buffers}
    return sum(int(program.buffers[name]) for name in buffers)


def _candidates(
    family: KernelFamily, problem: GemmProblem, target: Target, precision: str | None
) -> Iterator[Algorithm]:
    w = problem.result if _is_wgrad(problem) else problem.inputs[1]
    if GROWTH * prod(w.shape[2:]) * sum(each.nbytes for each in _images(problem)) <= CACHED_BYTES:
        yield from family.candidates(problem, target, precision)
        return
    copies, most = _copies(family, problem, target, precision), largest_copy(problem)
    yield from (each for each, size in copies.items() if size <= most)
    if not (size := next((size for size in copies.values() if size > most), 0)):
        return
    batch = _batch(problem)
    for fitting in sorted({int(limit * batch / size) for limit in (0.9 * CACHED_BYTES, most)}):
        if fitting and (count := ceil_div(batch, fitting)) <= MOST_SLICES:
            parts = _slices(problem, images := ceil_div(batch, count))
            every = (_copies(family, part, target, precision).items() for part in parts)
            rankings = ((each for each, n in ranking if 0 < n <= most) for ranking in every)
            choices = islice(zip(*rankings, strict=False), RANKS)
            yield from (InSlices(images, choice) for choice in choices)


@remembered
def _copies(
    family: KernelFamily, problem: GemmProblem, target: Target, precision: str | None
) -> dict[Algorithm, int]:
    """What each candidate copies of the images, the best first."""
    offered = family.candidates(problem, target, precision)
    ranked = sorted(offered, key=lambda each: each.estimate(problem, target))
    return {each: copied_bytes(each.build(problem, target), problem) for each in ranked}


def _slices(problem: GemmProblem, images: int) -> list[GemmProblem]:
    """The problem of a whole slice, and that of any shorter one."""
    batched, counts = _batched(problem), (images, _batch(problem) % images)

    def cut(count: int, tensor: Tensor) -> Tensor:
        if tensor not in batched:
            return tensor
        step = images * tensor.byte_strides[0] | tensor.alignment
        return replace(tensor, shape=(count, *tensor.shape[1:]), alignment=step & -step)

    parts = [problem.with_tensors(partial(cut, count)) for count in counts if count]
    if not _is_wgrad(problem):
        return parts
    w = problem.result
    sums = Tensor.dense(SUMS, problem.accumulator, w.shape, _order_of_sums(w))
    sums = replace(sums, alignment=min(sums.nbytes & -sums.nbytes, sums.alignment))
    return [part.with_result(sums).with_epilogue(Epilogue()) for part in parts]


def _order_of_sums(w: Tensor) -> Sequence[int]:
    """A tile stores its sums in whole vectors along many taps, or else along many channels."""
    channels, taps = (n * w.dtype.accumulator.itemsize for n in (w.shape[1], prod(w.shape[2:])))
    is_wide = channels >= LINE_BYTES > taps
    return (0, *range(2, w.ndim), 1) if is_wide else axis_order(w.shape, w.strides)


def _sum_of_slices(problem: GemmProblem, count: int) -> Program:
    w = problem.result
    names = [f"axis {i}" for i in range(w.ndim)]
    out = Operand(w.name, w.dtype, Linear(dict(zip(names, w.strides, strict=True))))
    lines = (*(names[i] for i in _order_of_sums(w)),)
    sizes = dict(zip(names, w.shape, strict=True))
    to = reduce.Destination.of(out, sizes, lines, problem.epilogue.rounding)
    slices = dynamic_like(count, *problem.inputs[0].dims)
    return reduce.of_partials(SUMS, problem.accumulator, slices, w.size, to, are_few=True)


def _is_wgrad(problem: GemmProblem) -> bool:
    return problem.implicit_gemm.is_wgrad


def _batch(problem: GemmProblem) -> int:
    return problem.inputs[0].shape[0]


def _images(problem: GemmProblem) -> tuple[Tensor, ...]:
    """The inputs that have the batch as their first axis."""
    return problem.inputs if _is_wgrad(problem) else problem.inputs[:1]


def _batched(problem: GemmProblem) -> tuple[Tensor, ...]:
    """All tensors that have. The view of a reduction's totals is the same for every slice."""
    if _is_wgrad(problem):
        return problem.inputs
    epilogue = problem.epilogue
    return problem.inputs[0], problem.result, *epilogue.stored, *epilogue.tensors
