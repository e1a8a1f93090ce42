"""The element types."""

from enum import Enum


class DType(Enum):
    """An element type: NumPy's name for it, its bytes, and its name in the kernels."""

    FLOAT16 = "float16", 2, "Half"
    BFLOAT16 = "bfloat16", 2, "BFloat"
    FLOAT32 = "float32", 4, "float"
    FLOAT64 = "float64", 8, "double"

    def __init__(self, label: str, itemsize: int, cuda: str) -> None:
        self.label = label
        self.itemsize = itemsize
        self.cuda = cuda

    @property
    def accumulator(self) -> "DType":
        """The type in which products of this type are summed."""
        return self if self is DType.FLOAT64 else DType.FLOAT32


DTYPES = {dtype.label: dtype for dtype in DType}
