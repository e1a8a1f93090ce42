"""What is to be computed, and all that defines its operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from convkern.arch.target import Target
from convkern.ir.algorithm import KernelFamily
from convkern.ir.contraction import Contraction
from convkern.ir.dtype import DType
from convkern.ir.epilogue import Epilogue
from convkern.ir.program import Launch
from convkern.ir.tensor import Tensor

P_co = TypeVar("P_co", covariant=True)


class SizeClass(NamedTuple, Generic[P_co]):
    """Problems that differ only in some sizes, and so can share kernels."""

    key: Hashable
    dynamic: P_co
    """This member, with the sizes that vary marked as dynamic."""
    kernels: int = 5
    """Members get kernels of their own while these stay within this many."""


class Check(NamedTuple):
    """A launch that reads a problem's tensors, of which the outputs started as NaN.

    Each thread writes two `u32` to "verdict": how many elements it found NaN, and how many wrong.
    """

    launch: Launch
    samples: int


class Pairing(NamedTuple):
    """The axis of a complex tensor that holds its parts, and the like axis of one in 2x2 blocks."""

    own_axis: int
    block_axis: int


Blockings = Mapping[Tensor, Mapping[Tensor, Pairing]]


class Problem(ABC):
    """Each kind is a frozen dataclass in `convkern.ops`, whose fields go into tuning records."""

    kind: ClassVar[str]
    """Its name in tuning records."""
    peer_name: ClassVar[str] = "PyTorch"
    epilogue: Epilogue = Epilogue()

    @property
    @abstractmethod
    def inputs(self) -> tuple[Tensor, ...]: ...

    @property
    @abstractmethod
    def outputs(self) -> tuple[Tensor, ...]: ...

    @property
    @abstractmethod
    def flops(self) -> int:
        """The operations of the textbook's algorithm."""

    @abstractmethod
    def families(self) -> Sequence[KernelFamily]:
        """The kernels that may compute it, the most particular first."""

    @abstractmethod
    def compute_on_cpu(self, arrays: Sequence[Any], scalars: Sequence[float]) -> None:
        """Takes a NumPy view of each of its `tensors`, and the epilogue's scalars."""

    @abstractmethod
    def checks(self, target: Target, precision: str | None) -> Iterator[Check]:
        """What tells a right result from a wrong one, before a candidate is timed."""

    @abstractmethod
    def peer(self, operands: Sequence[Any], scalars: Sequence[float]) -> Callable[[], Any]:
        """What computes it through PyTorch, from a view of each of its `operands`."""

    @property
    def is_unique(self) -> bool:
        """Whether its results can be compared with those of the same call in float64."""
        return True

    def residual(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[Any, Any]:
        """Two arrays that right results make equal, where those results are not unique."""
        raise NotImplementedError

    def size_classes(self) -> Iterator[SizeClass[Self]]:
        """The size classes that it may share its kernels with, the narrowest first."""
        return iter(())

    def with_wide_output(self) -> Self | None:
        """The same problem, storing its rounded values in the accumulator's type, if it can."""
        return None

    def updates_in_place(self, name: str) -> bool:
        """Whether the operand of this name may be the very view that an output is."""
        return False

    def may_coincide(self, tensor: Tensor, out: Tensor) -> bool:
        """Whether two arrays of a call may start at one address, although `out` is written."""
        own, outs = ((each.shape, each.byte_strides, each.nbytes) for each in (tensor, out))
        return own == outs and self.updates_in_place(tensor.name)

    @property
    def dtype(self) -> DType:
        """The type of the inputs."""
        return self.inputs[0].dtype

    @property
    def accumulator(self) -> DType:
        return self.dtype.accumulator

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *self.inputs, *self.epilogue.tensors

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return *self.operands, *self.outputs

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to write."""
        return not any(tensor.size for tensor in self.outputs)

    @property
    def moved_bytes(self) -> int:
        """The least that must pass through memory."""
        return sum(tensor.stored_bytes for tensor in self.tensors)


class GemmProblem(Problem):
    """A problem that is one implicit GEMM, or a few."""

    result_field: ClassVar[str]

    @property
    def result(self) -> Tensor:
        """What the GEMM computes. If the epilogue returns only reductions, it is never stored."""
        return getattr(self, self.result_field)  # type: ignore[no-any-return]

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.epilogue.results or (self.result,)

    def with_result(self, result: Tensor) -> Self:
        return replace(self, **{self.result_field: result})  # type: ignore[type-var]

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The same problem with each of its tensors changed, and those of its epilogue."""
        tensors = {name: change(t) for name, t in self._fields if isinstance(t, Tensor)}
        return replace(self, **tensors, epilogue=self.epilogue.with_tensors(change))  # type: ignore[type-var]

    @property
    def _fields(self) -> Iterator[tuple[str, object]]:
        return ((each.name, getattr(self, each.name)) for each in fields(self))  # type: ignore[arg-type]

    def with_epilogue(self, epilogue: Epilogue) -> Self:
        """The first result that the function stores takes the place of the problem's own."""
        result, *_ = *epilogue.stored, self.result
        return replace(self.with_result(result), epilogue=epilogue)  # type: ignore[type-var]

    def updates_in_place(self, name: str) -> bool:
        """In a problem of one part, the epilogue reads an element before it writes that."""
        return len(self.parts) == 1 and name in (tensor.name for tensor in self.epilogue.tensors)

    @cached_property
    @abstractmethod
    def implicit_gemm(self) -> Contraction:
        """The GEMM before it is simplified, with every axis in its place."""

    @cached_property
    def contraction(self) -> Contraction:
        return self.implicit_gemm.simplified()

    @property
    def whole_gemms(self) -> Mapping[tuple[int, ...], Contraction]:
        """The ways to state all of it as one GEMM, by the pixels along each axis that N holds."""
        return {(): self.implicit_gemm}

    @property
    def parts(self) -> tuple[Self, ...]:
        """The problems, each one GEMM, that make it up, in the order to compute them."""
        return (self,)

    @property
    def conjugated(self) -> Tensor | None:
        """The input whose complex conjugate is multiplied, as in an adjoint."""
        return None

    @property
    def blockings(self) -> Blockings:
        """For each tensor whose 2x2 blocks make a complex problem real, the other two."""
        return {}

    def with_any_taps(self) -> Self:
        """A part with its taps dynamic too, so that it shares kernels with the other parts."""
        return self
