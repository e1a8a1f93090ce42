"""The CPU path, for NumPy arrays."""

from collections.abc import Mapping

import numpy as np

from convkern.host.convolution import convolve
from convkern.host.epilogue import Output
from convkern.host.product import multiply
from convkern.host.views import Array, view
from convkern.problems import Problem
from convkern.problems.convolution import Convolution


def compute(
    problem: Problem, arrays: Mapping[str, Array], alpha: float = 1.0, beta: float = 1.0
) -> None:
    """Writes the problem's result. `arrays` holds the array behind each tensor, by its name.

    The result may be exactly the epilogue's addend, but must overlap no other input.
    """
    if not problem.out.size:
        return
    first, second = (view(tensor, arrays) for tensor in problem.inputs)
    output = Output.of(problem, arrays, alpha, beta)
    with np.errstate(all="ignore"):  # NaN and infinity are results like any other, as on a GPU.
        if isinstance(problem, Convolution):
            convolve(problem, first, second, output)
        else:
            multiply(first, second, output)
