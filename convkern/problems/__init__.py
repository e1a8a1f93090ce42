"""Frozen descriptions of what is to be computed, and of the GPU that is to compute it."""

from convkern.problems.convolution import Convolutional
from convkern.problems.gradients import BiasGradient, InputGradient
from convkern.problems.product import Product

Problem = Convolutional | Product | BiasGradient


def parts_of(problem: Problem) -> tuple[Problem, ...]:
    """The problems, each one contraction, that make up a problem."""
    if isinstance(problem, InputGradient) and problem.part is None and len(problem.parts) > 1:
        return problem.parts
    return (problem,)
