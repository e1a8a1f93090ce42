"""The element types."""

from enum import Enum

from convkern.arch.target import Pipe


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

    @property
    def is_half(self) -> bool:
        return self in (DType.FLOAT16, DType.BFLOAT16)

    @property
    def fma_pipe(self) -> Pipe:
        return Pipe.FLOAT64 if self is DType.FLOAT64 else Pipe.FLOAT32

    @property
    def tensor_pipe(self) -> Pipe:
        return Pipe.HALF if self.is_half else Pipe.TF32


DTYPES = {dtype.label: dtype for dtype in DType}
