"""The CPU path, for NumPy arrays."""

from collections.abc import Callable, Mapping

import numpy as np

from convkern.host import linalg
from convkern.host.convolution import convolve
from convkern.host.epilogue import Output
from convkern.host.gradients import grad_bias, grad_input, grad_weight
from convkern.host.product import multiply
from convkern.host.softmax import softmax
from convkern.host.views import Array, view
from convkern.problems import AnyProblem, is_empty
from convkern.problems.companion import Companion
from convkern.problems.convolution import Convolution
from convkern.problems.gradients import BiasGradient, InputGradient, WeightGradient
from convkern.problems.linalg import Eigh, Qr
from convkern.problems.softmax import Softmax

COMPANIONS: dict[type[Companion], Callable[..., None]] = {
    Eigh: linalg.eigh,
    Qr: linalg.qr,
    Softmax: softmax,
}
"""Each takes the problem, and then the array behind each of its inputs and outputs."""


def compute(
    problem: AnyProblem, arrays: Mapping[str, Array], alpha: float = 1.0, beta: float = 1.0
) -> None:
    """Writes the problem's result. `arrays` holds the array behind each tensor, by its name.

    The result may be exactly the epilogue's addend, but must overlap no other input.
    """
    if is_empty(problem):
        return
    if isinstance(problem, Companion):
        tensors = *problem.inputs, *problem.outputs
        COMPANIONS[type(problem)](problem, *(np.asarray(arrays[t.name]) for t in tensors))
        return
    first, *others = (view(tensor, arrays[tensor.name]) for tensor in problem.inputs)
    output = Output.of(problem, arrays, alpha, beta)
    with np.errstate(all="ignore"):  # NaN and infinity are results like any other, as on a GPU.
        match problem:
            case Convolution():
                convolve(problem, first, others[0], output)
            case InputGradient():
                grad_input(problem, first, others[0], output)
            case WeightGradient():
                grad_weight(problem, first, others[0], output)
            case BiasGradient():
                grad_bias(first, output)
            case _:
                multiply(first, others[0], output)
