"""A call of a public function, and the checks that all of them share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

from convkern.ir.dtype import ALL_DTYPES, COMPLEX_DTYPES, DTYPES
from convkern.ir.expression import scalar_name
from convkern.ir.problem import Problem
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import without_arrays
from convkern.runtime.libraries import Array, Library, library_of
from convkern.runtime.libraries.base import is_out
from convkern.runtime.libraries.foreign import Loan, borrow

FIRST = itemgetter(0)
NO_OPERANDS = ()


@dataclass(frozen=True)
class Description:
    problem: Problem
    result: Tensor
    """The result as the caller sees it: `out` if that was given, or else the array to allocate."""
    further: tuple[Tensor, ...] = ()
    """The results after the first."""
    bundle: Callable[[Sequence[object]], object] = FIRST
    """Takes the new results, and gives what the operation returns."""
    view: Callable[[Tensor], Tensor] = lambda tensor: tensor
    """Gives a tensor of the result's shape the axes that the problem has."""
    channel_axis: int = -1
    """The axis of the result that an epilogue's reductions leave."""

    @property
    def results(self) -> tuple[Tensor, ...]:
        return self.result, *self.further


@dataclass(frozen=True, eq=False)
class Operation:
    describe: Callable[..., Description]
    """Takes the arrays' descriptions, and then a call's settings."""
    arrays: tuple[str, ...]
    """The names of the array arguments. Those of any `out` come last."""
    required: int
    """How many of the arrays cannot be None."""
    precision: str | None = None
    """The default precision, or None if the operation has no choice of it."""
    own_arrays: int | None = None
    """How many of the arrays are not those of an epilogue, which may have any type."""
    takes_complex: bool = False

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return (*filter(is_out, self.arrays),)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return self.arrays[: len(self.arrays) - len(self.outputs)]


@dataclass(slots=True)
class Call:
    operation: Operation
    arrays: tuple[Array, ...]
    settings: tuple[Any, ...]
    precision: Any = None
    algorithm: Any = None
    scalars: tuple[float, ...] = ()
    """The numbers of its epilogue, such as `alpha` and `beta`."""
    loans: tuple[Loan, ...] = ()
    """The loans of the foreign arrays that the call has adopted."""
    epilogue: Callable[..., Any] | None = None
    operands: Sequence[Any] = NO_OPERANDS
    """These two are the caller's. `fusion.traced` turns them into arrays and scalars."""

    @property
    def is_fused(self) -> bool:
        return self.epilogue is not None or self.operands is not NO_OPERANDS

    @property
    def inputs(self) -> tuple[Array, ...]:
        return self.arrays[: len(self.operation.inputs)]

    @property
    def out(self) -> Array | None:
        """What the caller has passed as that."""
        outs = self.arrays[len(self.operation.inputs) :]
        if not outs or outs[0] is None:
            return None
        return outs[0] if self.operation.outputs == ("out",) else outs

    @property
    def value_names(self) -> list[str]:
        """The names of a launch's values: the inputs' and results' addresses, then the scalars."""
        results = self.operation.outputs or [each.name for each in self.describe().results]
        return [*self.operation.inputs, *results, *map(scalar_name, range(len(self.scalars)))]

    def with_arrays(self, inputs: Iterable[Array], outs: Sequence[Array] = ()) -> "Call":
        return replace(self, arrays=(*inputs, *(outs or [None] * len(self.operation.outputs))))

    def temporaries(self) -> list[Array]:
        """A new array like each `out` of an adopted call."""
        return [lib.temporary(out) for name, (lib, out) in self.given().items() if is_out(name)]

    def adopted(self) -> "Call":
        """The call with each array in a library that the runtime knows, and plain settings."""
        names = self.operation.arrays
        for name, array in zip(names[: self.operation.required], self.arrays, strict=False):
            if array is None:
                raise TypeError(f"{name} must be a CUDA array or a NumPy array, got None")
        arrays = dict(zip(names, self.arrays, strict=True))
        loans = {
            name: borrow(name, array)
            for name, array in arrays.items()
            if array is not None and not library_of(type(array))
        }
        arrays |= {name: loan.view for name, loan in loans.items()}
        settings = without_arrays(self.settings)
        return replace(
            self, arrays=(*arrays.values(),), settings=settings, loans=(*loans.values(),)
        )

    def given(self) -> dict[str, tuple[Library, Array]]:
        """The arrays of an adopted call that are not None."""
        pairs = zip(self.operation.arrays, self.arrays, strict=True)
        return {name: (library, a) for name, a in pairs if (library := library_of(type(a)))}

    def tensors(self) -> dict[str, Tensor]:
        """The arrays must be adopted, or be descriptions already."""
        own, tensors = self.operation.arrays[: self.operation.own_arrays], {}
        dtypes = DTYPES | COMPLEX_DTYPES if self.operation.takes_complex else DTYPES
        for name, array in zip(self.operation.arrays, self.arrays, strict=True):
            if isinstance(array, Tensor):
                tensors[name] = replace(array, name=name)
            elif library := library_of(type(array)):
                tensors[name] = library.describe(name, array, dtypes if name in own else ALL_DTYPES)
        return tensors

    def describe(self) -> Description:
        return self.operation.describe(
            *map(self.tensors().get, self.operation.arrays), *self.settings
        )

    def device(self) -> int | None:
        """The GPU that holds all of the arrays, or None for the host."""
        (first, device), *others = (
            (name, lib.device(a)) for name, (lib, a) in self.given().items()
        )
        for name, other in others:
            if other != device:
                error = TypeError if None in (device, other) else ValueError
                raise error(f"{first} is on {place_of(device)}, but {name} is on {place_of(other)}")
        return device


def place_of(device: int | None) -> str:
    return "the host" if device is None else f"GPU {device}"
