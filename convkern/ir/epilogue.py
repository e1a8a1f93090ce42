"""What happens to an accumulator before it is stored."""

from dataclasses import dataclass

from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor

ACTIVATIONS = ("relu", "gelu", "silu")


@dataclass(frozen=True)
class Epilogue:
    """`activation(alpha * acc + bias + beta * addend)`, with both tensors in the result's shape."""

    bias: Tensor | None = None
    addend: Tensor | None = None
    activation: str | None = None
    scaled: bool = False
    """Whether the call supplies `alpha` and `beta`. Otherwise both are 1."""
    rounding: DType | None = None
    """A type that the values are rounded to, where the output's own type is wider."""

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in (self.bias, self.addend) if tensor)
