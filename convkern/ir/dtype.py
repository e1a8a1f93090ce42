"""The element types."""

from enum import Enum
from functools import cached_property
from importlib import import_module

import numpy as np

from convkern.arch.target import Pipe


class DType(Enum):
    """An element type: NumPy's name for it, its bytes, and its name in the kernels."""

    FLOAT16 = "float16", 2, "Half"
    BFLOAT16 = "bfloat16", 2, "BFloat"
    FLOAT32 = "float32", 4, "float"
    FLOAT64 = "float64", 8, "double"
    BOOL = "bool", 1, "bool"
    INT8 = "int8", 1, "i8"
    INT16 = "int16", 2, "short"
    INT32 = "int32", 4, "int"
    INT64 = "int64", 8, "i64"
    UINT8 = "uint8", 1, "u8"
    UINT16 = "uint16", 2, "u16"
    UINT32 = "uint32", 4, "u32"
    UINT64 = "uint64", 8, "u64"
    COMPLEX64 = "complex64", 8, "Pack<float, 2>"
    COMPLEX128 = "complex128", 16, "Pack<double, 2>"

    __hash__ = object.__hash__  # That of `Enum` is slow enough to show in a warm call.

    def __init__(self, label: str, itemsize: int, cuda: str) -> None:
        self.label = label
        self.itemsize = itemsize
        self.cuda = cuda
        self.is_float = "float" in label
        self.is_half = self.is_float and itemsize == 2
        self.is_complex = "complex" in label

    @cached_property
    def numpy(self) -> np.dtype[np.generic]:
        if self is DType.BFLOAT16:
            import_module("ml_dtypes")  # It teaches NumPy the name.
        return np.dtype(self.label)

    @property
    def real(self) -> "DType":
        """The type of a complex value's two parts. Any other type is its own."""
        if not self.is_complex:
            return self
        return DType.FLOAT32 if self is DType.COMPLEX64 else DType.FLOAT64

    @property
    def multiply_add_flops(self) -> int:
        """The real operations of one multiply-add."""
        return 8 if self.is_complex else 2

    @property
    def accumulator(self) -> "DType":
        """The type in which values of this type are computed with, and their products summed."""
        return DType.FLOAT32 if self.is_half else self

    @property
    def fma_pipe(self) -> Pipe:
        return Pipe.FLOAT64 if self.real is DType.FLOAT64 else Pipe.FLOAT32

    @property
    def tensor_pipe(self) -> Pipe:
        return Pipe.HALF if self.is_half else Pipe.DMMA if self is DType.FLOAT64 else Pipe.TF32


ALL_DTYPES = {dtype.label: dtype for dtype in DType if not dtype.is_complex}
"""The types of an epilogue's operands and results."""
DTYPES = {label: dtype for label, dtype in ALL_DTYPES.items() if dtype.is_float}
"""The types that the operations themselves take."""
COMPLEX_DTYPES = {dtype.label: dtype for dtype in DType if dtype.is_complex}
"""The further types that the convolutions, their gradients and `matmul` take."""
EVERY_DTYPE = ALL_DTYPES | COMPLEX_DTYPES
"""Those that an array of any call may have."""
