"""The two-dimensional convolution."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from convkern.problems.contraction import Axes, Bound, Contraction, Linear, Operand
from convkern.problems.dtypes import DType
from convkern.problems.epilogue import Epilogue
from convkern.problems.family import Family
from convkern.problems.sizes import RunTime
from convkern.problems.tensor import Tensor

Pair = tuple[int, int]
Indices = tuple[Linear | str, ...]


@dataclass(frozen=True)
class Convolutional(ABC):
    """Three tensors that a convolution ties together, of which a problem computes one:

        y[n, k, p, q] = sum of x[n, c, h, w] * w[k, c, r, s] over the channels of k's group
        h = p * stride[0] + r * dilation[0] - padding[0]
        w = q * stride[1] + s * dilation[1] - padding[1]

    The axes are in this order whatever the caller's layout; the strides tell the memory order.
    """

    x: Tensor
    w: Tensor
    y: Tensor
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    """At the top and the left. The shape of `y` implies the bottom and the right."""
    dilation: Pair = (1, 1)
    groups: int = 1
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    @abstractmethod
    def inputs(self) -> tuple[Tensor, Tensor]: ...

    @property
    @abstractmethod
    def out(self) -> Tensor: ...

    @cached_property
    @abstractmethod
    def statement(self) -> Contraction:
        """The sums with every axis in its place."""

    @cached_property
    def contraction(self) -> Contraction:
        return self.statement.simplified()

    @property
    def dtype(self) -> DType:
        return self.x.dtype

    @property
    def flops(self) -> int:
        _, channels, height, width = self.w.shape
        return 2 * self.y.size * channels * height * width

    def families(self) -> Iterator[Family[Self]]:
        """The layer at any batch and image size."""
        images = self.inputs[0]
        channels_last = images.strides[1] == 1 and images.strides[3] != 1
        fixed_strides = (1, 3) if channels_last else (3,)
        # A layer over one axis stays one.
        axes = 0, *(i for i in (2, 3) if max(t.shape[i] for t in (self.x, self.w, self.y)) > 1)
        x, y = (tensor.varying(axes, fixed_strides) for tensor in (self.x, self.y))
        addend = self.epilogue.addend and self.epilogue.addend.varying(axes, fixed_strides)
        # "same" pads a strided layer by an amount that depends on the image's size.
        top, left = (
            RunTime(pad) if stride > 1 and taps > 1 else pad
            for pad, stride, taps in zip(self.padding, self.stride, self.w.shape[2:], strict=True)
        )
        epilogue = replace(self.epilogue, addend=addend)
        shared = replace(self, x=x, y=y, padding=(top, left), epilogue=epilogue)
        key: Hashable = (type(self), self.w, self.stride, self.dilation, self.groups, channels_last)
        yield Family((key, len(epilogue.tensors), epilogue.activation), shared)

    @property
    def _sizes(self) -> dict[str, int]:
        (n, filters, p, q), (_, c, r, s) = self.y.shape, self.w.shape
        return dict(g=self.groups, n=n, p=p, q=q, k=filters // self.groups, c=c, r=r, s=s)

    def _in_group(self, axis: str) -> Linear:
        """The index of a group's channel "c", or filter "k", among those of all groups."""
        return Linear({"g": self._sizes[axis], axis: 1})

    def _windows(self) -> Operand:
        """`x` as each output's window sees it."""
        h = Linear({"p": self.stride[0], "r": self.dilation[0]}, -self.padding[0])
        w = Linear({"q": self.stride[1], "s": self.dilation[1]}, -self.padding[1])
        return windowed(self.x, ("n", self._in_group("c"), h, w))

    def _contraction(
        self, sizes: dict[str, int], axes: tuple[Axes, ...], a: Operand, b: Operand, at: Indices
    ) -> Contraction:
        """Over the batch, rows, columns and depth in `axes`, with the result at `out[at]`."""
        out, bias, addend = (
            Operand.of(tensor, at) if tensor else None
            for tensor in (self.out, self.epilogue.bias, self.epilogue.addend)
        )
        assert out
        batch, rows, columns, depth = axes
        activation = self.epilogue.activation
        return Contraction(sizes, batch, rows, columns, depth, a, b, out, bias, addend, activation)


def windowed(images: Tensor, indices: tuple[str, Linear, Linear, Linear]) -> Operand:
    """`images[indices]`, with zeros all round."""
    bounds = map(Bound, indices[2:], images.shape[2:], images.strides[2:])
    return replace(Operand.of(images, indices), bounds=tuple(bounds))


@dataclass(frozen=True)
class Convolution(Convolutional):
    """Computes `y`."""

    @property
    def inputs(self) -> tuple[Tensor, Tensor]:
        return self.x, self.w

    @property
    def out(self) -> Tensor:
        return self.y

    @cached_property
    def statement(self) -> Contraction:
        """Pixels as rows, and a group's filters as columns."""
        axes, filter_ = (("g",), ("n", "p", "q"), ("k",), ("r", "s", "c")), self._in_group("k")
        filters = Operand.of(self.w, (filter_, "c", "r", "s"))
        at = "n", filter_, "p", "q"
        return self._contraction(self._sizes, axes, self._windows(), filters, at)
