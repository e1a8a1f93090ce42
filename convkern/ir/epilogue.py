"""What happens to an accumulator before it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from convkern.ir.dtype import DType
from convkern.ir.expression import Expression
from convkern.ir.special import ACTIVATIONS
from convkern.ir.tensor import Tensor
from convkern.ir.tracing import Trace

TOTALS = "totals"
"""The workspace buffer in which reductions add up."""


@dataclass(frozen=True)
class Epilogue:
    """What a call asks for, as tuning records name it. Kernels see only its `expression`.

    Every tensor but a reduction's has the axes of the problem's result.
    """

    bias: Tensor | None = None
    addend: Tensor | None = None
    activation: str | None = None
    scaled: bool = False
    """Whether the call supplies `alpha` and `beta`. Otherwise both are 1."""
    rounding: DType | None = None
    """A type that the values are rounded to, where the output's own type is wider."""
    function: Expression | None = None
    """The caller's own, which comes after all those."""
    operands: tuple[Tensor, ...] = ()
    results: tuple[Tensor, ...] = ()
    """What the function takes and what it returns."""
    channels: Tensor | None = None
    """If it has reductions, a view of `TOTALS` in which each element's offset is its channel."""

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that it reads, in the order of the expression's operands."""
        return *(tensor for tensor in (self.bias, self.addend) if tensor), *self.operands

    @property
    def stored(self) -> tuple[Tensor, ...]:
        """The function's results that are not reductions."""
        pairs = zip(self.results, self.function.results if self.function else (), strict=True)
        return (*(tensor for tensor, result in pairs if not result.reduction),)

    @property
    def indexed(self) -> tuple[Tensor, ...]:
        """The tensors that a kernel finds an element's place in, beside the problem's result."""
        return *self.stored[1:], *self.tensors, *filter(None, [self.channels])

    def built_in(self, y: Any, operands: Sequence[Any], scalars: Sequence[Any]) -> Any:
        """`activation(alpha * y + bias + beta * addend)`, on arrays or on traced values."""
        if self.scaled:
            y = y * scalars[0]
        if self.bias:
            y = y + operands[0]
        if self.addend:
            addend = operands[bool(self.bias)]
            y = y + (scalars[1] * addend if self.scaled else addend)
        if self.activation:
            y = ACTIVATIONS[self.activation](y)
        return y.astype(self.rounding.numpy) if self.rounding else y

    def expression(self, accumulator: DType) -> Expression:
        """All of it, from an accumulator to the results. Storing one rounds it to its tensor."""
        return _expression(self, accumulator)

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Epilogue":
        """The same with each tensor changed, but for the bias and the channels."""
        operands, results = (*map(change, self.operands),), (*map(change, self.results),)
        addend = self.addend and change(self.addend)
        return replace(self, addend=addend, operands=operands, results=results)

    @property
    def kind(self) -> tuple[object, ...]:
        """What calls of different sizes must have in common to share kernels."""
        return self.activation, self.scaled, self.function, len(self.tensors)


@lru_cache(256)
def _expression(epilogue: Epilogue, accumulator: DType) -> Expression:
    trace = Trace(tuple, bakes_numbers=True)
    y = trace.value("y", accumulator)
    own = epilogue.tensors[: len(epilogue.tensors) - len(epilogue.operands)]
    operands = [trace.value("operand", tensor.dtype, key=i) for i, tensor in enumerate(own)]
    scalars = [trace.scalar(1, accumulator) for _ in range(2 * epilogue.scaled)]
    built_in = trace.expression(epilogue.built_in(y, operands, scalars))
    return built_in.then(epilogue.function, len(own)) if epilogue.function else built_in
