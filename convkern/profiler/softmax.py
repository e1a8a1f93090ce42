"""Softmax and its gradient as PyTorch computes them."""

from collections.abc import Callable
from functools import partial

from convkern.problems.softmax import Softmax
from convkern.runtime.libraries import Array


def softmax_peer(problem: Softmax, *inputs: Array) -> Callable[[], Array]:
    """It is given the axes in memory order, or it would make a transposed copy."""
    import torch

    *others, along = map(abs, problem.out.strides)
    axis = sum(stride > along for stride in others)
    first, *rest = (each.movedim(-1, axis) for each in inputs)
    if not rest:
        return partial(torch.log_softmax if problem.log else torch.softmax, first, axis)
    backward = torch._log_softmax_backward_data if problem.log else torch._softmax_backward_data
    return partial(backward, rest[0], first, axis, first.dtype)
