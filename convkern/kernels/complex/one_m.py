"""The 1M method: one real problem, in which one tensor has a 2x2 block for each of its elements.

The other two hold each element's parts as neighbours along an axis that is twice as long. That is
a view where the axis is contiguous, as the channels of channels-last images are, and else a copy.
The blocks of an input are made by a pre-pass, and those of a result are summed by a last pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from convkern.arch.target import Target
from convkern.ir.algorithm import KernelFamily
from convkern.ir.problem import GemmProblem
from convkern.ir.program import Program
from convkern.ir.tensor import Tensor
from convkern.kernels import cost
from convkern.kernels.complex.algorithm import Builder, OnRealProblems
from convkern.kernels.complex.real_copy import Entry, RealCopy, real_view
from convkern.kernels.complex.terms import terms
from convkern.kernels.cost import remembered


class RealForm(NamedTuple):
    problem: GemmProblem
    before: list[RealCopy]
    """The copies that are made of the operands."""
    after: list[RealCopy]
    """Any copy from which the result is made."""


@dataclass(frozen=True, repr=False)
class OneM(OnRealProblems):
    blocks: str
    """The name of the tensor that has them."""

    name = "complex_1m"

    def estimate(self, problem: GemmProblem, target: Target) -> float:
        real, before, after = real_form(problem, self.blocks)
        passes = sum(cost.extra_pass(each.moved_bytes, target) for each in before + after)
        seconds = self.parts[0].estimate(real, target) + passes
        return cost.as_the_caller_sees(seconds, len(before + after))

    def __repr__(self) -> str:
        return f"<{self.name} blocks={self.blocks} {self.parts[0]}>"

    def _assemble(self, problem: GemmProblem, build: Builder) -> Program:
        real, before, after = real_form(problem, self.blocks)
        main = build(self.parts[0], real)
        return sum([*map(RealCopy.fill, before), main, *map(RealCopy.drain, after)], Program())


def families(problem: GemmProblem) -> Iterator[KernelFamily]:
    """A family for each that the real problem has, under each choice of the tensor in blocks."""
    for blocked in problem.blockings:
        for family in real_form(problem, blocked.name).problem.families():
            task = family, blocked.name
            yield KernelFamily(partial(_candidates, *task), partial(_lower_bound, *task))


@remembered
def real_form(problem: GemmProblem, blocks: str) -> RealForm:
    blocked = next(tensor for tensor in problem.blockings if tensor.name == blocks)
    pairings, result = problem.blockings[blocked], problem.result
    reals, copies = dict[Tensor, Tensor](), [_blocks(problem, blocked)]
    for tensor in problem.tensors:
        if tensor != blocked:  # The tensors of the epilogue have the axes of the result.
            axis = pairings[tensor if tensor in problem.inputs else result].own_axis
            if view := real_view(tensor, axis):
                reals[tensor] = view
            else:
                copies.append(RealCopy(tensor, (axis,), (Entry((0,), 0), Entry((1,), 1))))
    reals |= {each.original: each.real for each in copies}
    real, bias = problem.with_tensors(reals.__getitem__), problem.epilogue.bias
    return RealForm(
        real.with_epilogue(replace(real.epilogue, bias=bias and reals[bias])),
        before=[each for each in copies if each.original != result],
        after=[each for each in copies if each.original == result],
    )


def _blocks(problem: GemmProblem, blocked: Tensor) -> RealCopy:
    """A term's entry in the block is indexed by the parts of the other two tensors."""
    pairings, entries = problem.blockings[blocked], list[Entry]()
    for *indices, sign in terms(problem):
        parts = dict(zip((*problem.inputs, problem.result), indices, strict=True))
        entries.append(Entry((*(parts[other] for other in pairings),), parts[blocked], sign))
    return RealCopy(blocked, (*(each.block_axis for each in pairings.values()),), (*entries,))


def _candidates(
    family: KernelFamily, blocks: str, problem: GemmProblem, target: Target, precision: str | None
) -> Iterator[OneM]:
    offered = family.candidates(real_form(problem, blocks).problem, target, precision)
    return (OneM((each,), blocks) for each in offered)


def _lower_bound(family: KernelFamily, blocks: str, problem: GemmProblem, target: Target) -> float:
    return family.lower_bound(real_form(problem, blocks).problem, target)
