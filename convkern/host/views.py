"""Tensors as NumPy arrays."""

from collections.abc import Mapping
from typing import Any

from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from convkern.problems.tensor import Tensor

Array = NDArray[Any]


def view(tensor: Tensor, arrays: Mapping[str, Array]) -> Array:
    """The memory of the array that the tensor names, with the tensor's shape and strides."""
    array = arrays[tensor.name]
    return as_strided(array, tensor.shape, [stride * array.itemsize for stride in tensor.strides])
