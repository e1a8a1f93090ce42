"""Softmax, its logarithm, and the gradient of either."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from convkern.problems.companion import Companion
from convkern.problems.family import Family
from convkern.problems.tensor import Tensor


@dataclass(frozen=True)
class Softmax(Companion):
    """Along the last axis, of tensors of one shape. A line is the elements along that axis.

    The other axes, of which there is at least one, are in the memory order of `out`.
    """

    out: Tensor
    x: Tensor
    """The logits; or, for a gradient, the forward result."""
    dy: Tensor | None = None
    log: bool = False

    in_place = True

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x, self.dy) if self.dy else (self.x,)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.out,)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return *self.inputs, self.out

    @property
    def flops(self) -> int:
        return (4 if self.dy else 5) * self.out.size

    @property
    def length(self) -> int:
        return self.out.shape[-1]

    @property
    def lines(self) -> int:
        return prod(self.out.shape[:-1])

    @property
    def is_inner(self) -> bool:
        """Whether neighbouring lines lie closer in `out` than the neighbours along a line do."""
        *_, across, along = map(abs, self.out.strides)
        return self.lines > 1 and (across < along or self.length == 1)

    def families(self) -> Iterator[Family["Softmax"]]:
        """Any number of lines of this length, then lines of any length."""
        key = Softmax, self.dtype, self.log, len(self.inputs), self.is_inner
        yield Family((key, self.length), self._varying(self.out.ndim - 1), kernels=5)
        yield Family(key, self._varying(self.out.ndim), kernels=24)

    def _varying(self, axes: int) -> "Softmax":
        def vary(tensor: Tensor) -> Tensor:
            finest = tensor.ndim - 1 - self.is_inner
            return tensor.varying(range(axes), [finest] if tensor.strides[finest] == 1 else [])

        return replace(self, out=vary(self.out), x=vary(self.x), dy=self.dy and vary(self.dy))
