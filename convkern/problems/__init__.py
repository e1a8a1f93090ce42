"""Frozen descriptions of what is to be computed, and of the GPU that is to compute it."""

from convkern.problems.companion import Companion
from convkern.problems.convolution import Convolutional
from convkern.problems.gradients import BiasGradient, InputGradient
from convkern.problems.product import Product
from convkern.problems.tensor import Tensor

Problem = Convolutional | Product | BiasGradient
"""One that contractions compute."""
AnyProblem = Problem | Companion


def outputs_of(problem: AnyProblem) -> tuple[Tensor, ...]:
    return problem.outputs if isinstance(problem, Companion) else (problem.out,)


def is_empty(problem: AnyProblem) -> bool:
    """Whether there is nothing to write."""
    return not any(tensor.size for tensor in outputs_of(problem))


def parts_of(problem: Problem) -> tuple[Problem, ...]:
    """The problems, each one contraction, that make up a problem."""
    if isinstance(problem, InputGradient) and problem.part is None and len(problem.parts) > 1:
        return problem.parts
    return (problem,)
