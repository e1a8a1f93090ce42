"""Softmax and its gradient on the CPU: in C where that can be compiled, and else in NumPy."""

from convkern.host.softmax import native, plain
from convkern.host.views import Array
from convkern.problems.softmax import Softmax


def softmax(problem: Softmax, *arrays: Array) -> None:
    """Takes the inputs and then the result, which may be exactly one of them."""
    if all(array.dtype.isnative for array in arrays) and (kernel := native.kernel_for(problem)):
        native.plan_for(problem).compute(kernel, arrays)
    else:
        plain.compute(problem, arrays)
