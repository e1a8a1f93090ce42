"""Softmax, its logarithm, and the gradient of either."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from convkern.ir.dim import Dim
from convkern.ir.problem import Problem, SizeClass
from convkern.ir.tensor import Tensor


@dataclass(frozen=True)
class SoftmaxProblem(Problem):
    """Along the last axis, of tensors of one shape. A line is the elements along that axis.

    The other axes, of which there is at least one, are in the memory order of `out`.
    """

    out: Tensor
    x: Tensor
    """The logits; or, for a gradient, the forward result."""
    dy: Tensor | None = None
    log: bool = False

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x, self.dy) if self.dy else (self.x,)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.out,)

    @property
    def flops(self) -> int:
        return (4 if self.dy else 5) * self.out.size

    @property
    def length(self) -> Dim:
        return self.out.dims[-1]

    @property
    def lines(self) -> Dim:
        return prod(self.out.dims[:-1])

    @property
    def is_inner(self) -> bool:
        """Whether neighbouring lines lie closer in `out` than the neighbours along a line do."""
        *_, across, along = map(abs, self.out.strides)
        return self.lines > 1 and (across < along or self.out.shape[-1] == 1)

    def size_classes(self) -> Iterator[SizeClass[Self]]:
        """Its classes: any number of lines of this length, then lines of any length."""
        key = self.kind, self.dtype, self.log, len(self.inputs), self.is_inner
        yield SizeClass((key, self.length), self._dynamic(self.out.ndim - 1))
        yield SizeClass(key, self._dynamic(self.out.ndim), kernels=24)

    def _dynamic(self, axes: int) -> Self:
        def vary(tensor: Tensor) -> Tensor:
            finest = tensor.ndim - 1 - self.is_inner
            return tensor.with_dynamic(range(axes), [finest] if tensor.strides[finest] == 1 else [])

        return replace(self, out=vary(self.out), x=vary(self.x), dy=self.dy and vary(self.dy))
