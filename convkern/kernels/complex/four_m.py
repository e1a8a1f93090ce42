"""The 4M method: a real problem for each of the four terms, on strided views of the parts.

The second term of a part is added to the result in place, so the method needs no workspace.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from convkern.arch.target import Target
from convkern.ir.algorithm import Algorithm, KernelFamily
from convkern.ir.dtype import DType
from convkern.ir.epilogue import Epilogue
from convkern.ir.expression import Expression
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.ir.tensor import Tensor
from convkern.ir.tracing import Trace
from convkern.kernels.complex.algorithm import Builder, OnRealProblems
from convkern.kernels.complex.terms import Term, terms
from convkern.kernels.cost import remembered
from convkern.kernels.gemm import simt

RANKS = 2
"""How many of a family's best candidates are tried."""


class Step(NamedTuple):
    term: Term
    problem: GemmProblem
    offsets: dict[str, int]
    """The bytes from each array's address to the part that the problem sees."""


class FourM(OnRealProblems):
    """Its parts are the algorithm of the two steps that write, and that of the two that add."""

    name = "complex_4m"

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        pairs = zip(self.parts, steps(problem), strict=False)
        return 2 * sum(algorithm.estimate(step.problem, target) for algorithm, step in pairs)

    def __repr__(self) -> str:
        return f"<{self.name} {' '.join(map(repr, self.parts))}>"

    def _assemble(self, problem: GemmProblem, build: Builder) -> Program:
        pairs = zip(self.parts * 2, steps(problem), strict=True)
        return sum((build(each, s.problem).moved(s.offsets) for each, s in pairs), Program())


@remembered
def steps(problem: GemmProblem) -> list[Step]:
    """For each part of the result, the step that writes it and then the one that adds to it."""
    writing, size = problem.with_tensors(_part), problem.dtype.real.itemsize
    bias, out = problem.epilogue.bias, writing.result
    writing = writing.with_epilogue(replace(writing.epilogue, bias=bias and _part(bias)))

    def adding(sign: int) -> GemmProblem:
        function, earlier = _update(out.dtype, sign), out.broadcast_to(out.shape)
        return writing.with_epilogue(
            Epilogue(function=function, operands=(earlier,), results=(out,))
        )

    def offsets(term: Term) -> dict[str, int]:
        first, second, *others = (tensor.name for tensor in problem.tensors)
        parts = {first: term.first, second: term.second} | dict.fromkeys(others, term.result)
        return {name: part * size for name, part in parts.items()}

    every = enumerate(terms(problem))
    return [Step(t, adding(t.sign) if i % 2 else writing, offsets(t)) for i, t in every]


def families(problem: GemmProblem) -> list[KernelFamily]:
    """A family for each that the real problems have."""
    writing, adding, *_ = (step.problem for step in steps(problem))
    if writing.implicit_gemm.is_wgrad:  # The other families give a wgrad no epilogue.
        return [_family(simt.FAMILY, simt.FAMILY)]
    return [*map(_family, writing.families(), adding.families())]


def _family(*of_each_step: KernelFamily) -> KernelFamily:
    def lower_bound(problem: GemmProblem, target: Target) -> float:
        return 4 * of_each_step[0].lower_bound(steps(problem)[0].problem, target)

    return KernelFamily(partial(_candidates, of_each_step), lower_bound)


def _candidates(
    families: Sequence[KernelFamily], problem: GemmProblem, target: Target, precision: str | None
) -> Iterator[FourM]:
    """The best few, and the best that needs no workspace."""
    best, frugal = list[list[Algorithm]](), list[list[Algorithm]]()
    for family, (_, real, _) in zip(families, steps(problem), strict=False):
        offered = family.candidates(real, target, precision)
        ranking = sorted(offered, key=lambda each: each.estimate(real, target))
        without = (each for each in ranking if not each.build(real, target).workspace_bytes)
        best.append(ranking[:RANKS])
        frugal.append([*islice(without, 1)])
    choices = *zip(*best, strict=False), *zip(*frugal, strict=False)
    yield from map(FourM, dict.fromkeys(choices))


def _part(tensor: Tensor) -> Tensor:
    """The view of either part. Both count as aligned alike, and so share their kernels."""
    real, strides = tensor.dtype.real, tensor.as_real().strides[:-1]
    return replace(tensor, dtype=real, strides=strides, alignment=real.itemsize)


@cache
def _update(dtype: DType, sign: int) -> Expression:
    trace = Trace(tuple)
    y, earlier = trace.value("y", dtype), trace.value("operand", dtype, key=0)
    return trace.expression(earlier + y if sign > 0 else earlier - y)
