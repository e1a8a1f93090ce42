"""Tensors as NumPy arrays."""

from typing import Any

from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from convkern.problems.tensor import Tensor

Array = NDArray[Any]


def view(tensor: Tensor, array: Array) -> Array:
    """The memory of the array, with the tensor's shape and strides."""
    return as_strided(array, tensor.shape, tensor.byte_strides)
