"""Calls and casts on descriptions of tensors, which they know by their names."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from convkern.arch.target import Target
from convkern.ir.dtype import DType
from convkern.ir.plan import LaunchPlan
from convkern.ir.problem import Problem
from convkern.ir.tensor import Tensor
from convkern.jit.render import lower
from convkern.kernels.prepass.cast import cast
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.ops.fusion import traced
from convkern.torch.tensors import TORCH_TYPES, array_of, run
from convkern.tuning import choices, heuristic, winners
from convkern.tuning.options import Options

STORED_TYPES = TORCH_TYPES | {DType.BOOL: torch.bool}
"""An epilogue may also read and write masks."""


class Cast(NamedTuple):
    """A dense tensor, and then its copy in another type."""

    arrays: tuple[Tensor, Tensor]


Step = Call | Cast
"""It makes the last of its `arrays`, which is a tuple if the call has an epilogue."""


class Checked(NamedTuple):
    """A call whose epilogue has become arrays and scalars, and its problem."""

    call: Call
    problem: Problem

    def is_yet_to_be_tuned(self, target: Target, options: Options) -> bool:
        if not options.tune or self.problem.is_empty:
            return False
        return not winners.recall(self.problem, target, dispatch.effective(self.call, options))


def checked(step: Step) -> Checked | Cast:
    """It raises as the call would on tensors of these descriptions."""
    if isinstance(step, Cast):
        return step
    call = traced(step)
    return Checked(call, call.describe().problem)


def run_each(steps: Sequence[Step], tensors: dict[str, torch.Tensor], options: Options) -> None:
    """Adds what the steps make to `tensors`, which may lie anywhere and have any strides."""
    for step in steps:
        *inputs, made = step.arrays
        given = [each and tensors[each.name] for each in inputs]
        outs = []
        for each in made if isinstance(made, tuple) else [made]:
            dtype = STORED_TYPES[each.dtype]
            outs.append(given[0].new_empty_strided(each.shape, each.strides, dtype=dtype))
            tensors[each.name] = outs[-1]
        if isinstance(step, Cast):
            outs[0].copy_(given[0])
        elif step.epilogue:
            arrays = *map(array_of, given), (*map(array_of, outs),)
            operands = [array_of(tensors[each.name]) for each in step.operands]
            dispatch.run(replace(step, arrays=arrays, operands=operands), options)
        else:
            run(replace(step, arrays=(*given, *outs)), options)


def planned(
    steps: Iterable[Checked | Cast], target: Target, options: Options
) -> Iterator[tuple[LaunchPlan, Sequence[Tensor]]]:
    """The launches of each step, and what they make. A call may take over the cast after it."""
    waiting = [*steps]
    while waiting:
        step = waiting.pop(0)
        if isinstance(step, Cast):
            x, out = step.arrays
            yield _on(lower(cast(x.dtype, out.dtype, x.size)), ("x", "out"), step.arrays), [out]
            continue
        call, problem = step
        choice = _choose(problem, target, dispatch.effective(call, options))
        program, arrays = choice[1], call.arrays
        if waiting and isinstance(waiting[0], Cast):
            narrow, copy = waiting[0].arrays
            widens = narrow is arrays[-1] and copy.dtype is problem.accumulator
            if widens and (wide := heuristic.with_wide_output(*choice, problem, target)):
                program, arrays = wide, (*arrays[:-1], copy)
                del waiting[0]
        yield _on(lower(program), call.operation.arrays, arrays), arrays[len(call.inputs) :]


def _choose(problem: Problem, target: Target, options: Options) -> winners.Choice:
    if winner := winners.recall(problem, target, options):
        return winner
    algorithm = choices.favourite(problem, target, options)
    own = heuristic.build(algorithm, problem, target).loosened()
    return algorithm, heuristic.own_or_shared(algorithm, own, problem, target, options)


def _on(plan: LaunchPlan, names: Sequence[str], tensors: Sequence[Tensor | None]) -> LaunchPlan:
    pairs = zip(names, tensors, strict=True)
    return plan.renamed({name: tensor.name for name, tensor in pairs if tensor})
