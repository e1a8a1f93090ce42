"""What a problem that is not a contraction must tell."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Self

from convkern.problems.dtypes import DType
from convkern.problems.epilogue import Epilogue
from convkern.problems.family import Family
from convkern.problems.tensor import Tensor


class Companion(ABC):
    """Each kind is a frozen dataclass of tensors, numbers and strings.

    The names of the class and of its fields are those of its tuning records.
    """

    epilogue: ClassVar[Epilogue] = Epilogue()
    in_place: ClassVar[bool] = False
    """Whether all of the kind's kernels allow `out` to be the very view that an input is."""

    @property
    @abstractmethod
    def inputs(self) -> tuple[Tensor, ...]: ...

    @property
    @abstractmethod
    def outputs(self) -> tuple[Tensor, ...]: ...

    @property
    @abstractmethod
    def flops(self) -> int:
        """By the textbook's count."""

    @abstractmethod
    def families(self) -> Iterator[Family[Self]]:
        """Those that it may share its kernels with, the narrowest first."""

    @property
    def dtype(self) -> DType:
        return self.inputs[0].dtype
