"""A call of a public function, and the checks that all of them share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from convkern.ir.problem import Problem
from convkern.ir.tensor import Tensor
from convkern.ops.arguments import without_arrays
from convkern.runtime.libraries import Array, Library, library_of
from convkern.runtime.libraries.foreign import Loan, borrow

FIRST = itemgetter(0)


@dataclass(frozen=True)
class Description:
    problem: Problem
    result: Tensor
    """The result as the caller sees it: `out` if that was given, or else the array to allocate."""
    further: tuple[Tensor, ...] = ()
    """The results after the first, of an operation that has no `out`."""
    bundle: Callable[[Sequence[object]], object] = FIRST
    """Takes the new results, and gives what the operation returns."""

    @property
    def results(self) -> tuple[Tensor, ...]:
        return self.result, *self.further


@dataclass(frozen=True, eq=False)
class Operation:
    describe: Callable[..., Description]
    """Takes the arrays' descriptions, and then a call's settings."""
    arrays: tuple[str, ...]
    """The names of the array arguments. "out" is the last, if there is one."""
    required: int
    """How many of the arrays cannot be None."""
    precision: str | None = None
    """The default precision, or None if the operation has no choice of it."""

    @property
    def has_out(self) -> bool:
        return self.arrays[-1] == "out"

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.arrays[:-1] if self.has_out else self.arrays


SCALARS = ("alpha", "beta")


@dataclass(slots=True)
class Call:
    operation: Operation
    arrays: tuple[Array, ...]
    settings: tuple[Any, ...]
    precision: Any = None
    algorithm: Any = None
    scalars: tuple[float, ...] = ()
    """Either no values, or one for each of `SCALARS`."""
    loans: tuple[Loan, ...] = ()
    """The loans of the foreign arrays that the call has adopted."""

    @property
    def inputs(self) -> tuple[Array, ...]:
        return self.arrays[: len(self.operation.inputs)]

    @property
    def out(self) -> Array | None:
        return self.arrays[-1] if self.operation.has_out else None

    @property
    def value_names(self) -> list[str]:
        """The names of a launch's values: the inputs' and results' addresses, then the scalars."""
        results = ["out"] if self.operation.has_out else [t.name for t in self.describe().results]
        return [*self.operation.inputs, *results, *SCALARS[: len(self.scalars)]]

    def with_arrays(self, inputs: Iterable[Array], out: Array | None = None) -> "Call":
        return replace(self, arrays=(*inputs, out) if self.operation.has_out else tuple(inputs))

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
        return {name: library.describe(name, a) for name, (library, a) in self.given().items()}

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
