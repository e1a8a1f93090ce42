"""Calls and casts on descriptions of tensors, which they know by their names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from convkern.arch.target import Target
from convkern.ir.plan import LaunchPlan
from convkern.ir.problem import Problem
from convkern.ir.tensor import Tensor
from convkern.jit.render import lower
from convkern.kernels.prepass.cast import cast
from convkern.ops import dispatch
from convkern.ops.call import Call
from convkern.torch.tensors import TORCH_TYPES, run
from convkern.tuning import choices, heuristic, winners
from convkern.tuning.options import Options


class Cast(NamedTuple):
    """A dense tensor, and then its copy in another type."""

    arrays: tuple[Tensor, Tensor]


Step = Call | Cast
"""It makes the last of its `arrays`."""


def run_each(steps: Sequence[Step], tensors: dict[str, torch.Tensor], options: Options) -> None:
    """Adds what the steps make to `tensors`, which may lie anywhere and have any strides."""
    for step in steps:
        *inputs, made = step.arrays
        given = [each and tensors[each.name] for each in inputs]
        out = given[0].new_empty_strided(made.shape, made.strides, dtype=TORCH_TYPES[made.dtype])
        tensors[made.name] = out
        if isinstance(step, Cast):
            out.copy_(given[0])
        else:
            run(replace(step, arrays=(*given, out)), options)


def problem_of(call: Call) -> Problem:
    """It raises as the call would on tensors of these descriptions."""
    pairs = zip(call.operation.arrays, call.arrays, strict=True)
    tensors = (tensor and replace(tensor, name=name) for name, tensor in pairs)
    return call.operation.describe(*tensors, *call.settings).problem


def is_yet_to_be_tuned(call: Call, target: Target, options: Options) -> bool:
    if not options.tune or (problem := problem_of(call)).is_empty:
        return False
    return not winners.recall(problem, target, dispatch.effective(call, options))


def planned(
    steps: Sequence[Step], target: Target, options: Options
) -> Iterator[tuple[LaunchPlan, Tensor]]:
    """The launches of each step, and what they make. A call may take over the cast after it."""
    waiting = [*steps]
    while waiting:
        step = waiting.pop(0)
        if isinstance(step, Cast):
            x, out = step.arrays
            yield _on(lower(cast(x.dtype, out.dtype, x.size)), ("x", "out"), step.arrays), out
            continue
        problem, arrays = problem_of(step), step.arrays
        choice = _choose(problem, target, dispatch.effective(step, options))
        program = choice[1]
        after = waiting[0].arrays if waiting and isinstance(waiting[0], Cast) else arrays
        widens = after[0] is arrays[-1] and after[-1].dtype is problem.accumulator
        if widens and (wide := heuristic.with_wide_output(*choice, problem, target)):
            program, arrays = wide, (*arrays[:-1], waiting.pop(0).arrays[-1])
        yield _on(lower(program), step.operation.arrays, arrays), arrays[-1]


def _choose(problem: Problem, target: Target, options: Options) -> winners.Choice:
    if winner := winners.recall(problem, target, options):
        return winner
    algorithm = choices.favourite(problem, target, options)
    own = heuristic.build(algorithm, problem, target).loosened()
    return algorithm, heuristic.own_or_shared(algorithm, own, problem, target, options)


def _on(plan: LaunchPlan, names: Sequence[str], tensors: Sequence[Tensor | None]) -> LaunchPlan:
    pairs = zip(names, tensors, strict=True)
    return plan.renamed({name: tensor.name for name, tensor in pairs if tensor})
