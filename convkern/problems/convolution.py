"""The two-dimensional convolution."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from convkern.problems.contraction import Bound, Contraction, Linear, Operand
from convkern.problems.dtypes import DType
from convkern.problems.epilogue import Epilogue
from convkern.problems.family import Family
from convkern.problems.sizes import RunTime
from convkern.problems.tensor import Tensor

Pair = tuple[int, int]


@dataclass(frozen=True)
class Convolution:
    """`y[n, k, p, q] = sum of x[n, c, h, w] * w[k, c, r, s]` over the channels of k's group, where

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
    def dtype(self) -> DType:
        return self.x.dtype

    @property
    def inputs(self) -> tuple[Tensor, Tensor]:
        return self.x, self.w

    @property
    def out(self) -> Tensor:
        return self.y

    @property
    def flops(self) -> int:
        _, channels, height, width = self.w.shape
        return 2 * self.y.size * channels * height * width

    @cached_property
    def contraction(self) -> Contraction:
        return self.statement.simplified()

    @cached_property
    def statement(self) -> Contraction:
        """Pixels as rows, and a group's filters as columns, with every axis in its place."""
        images, filters, p, q = self.y.shape
        _, channels, r, s = self.w.shape
        filters //= self.groups
        channel, filter_ = Linear({"g": channels, "c": 1}), Linear({"g": filters, "k": 1})
        h = Linear({"p": self.stride[0], "r": self.dilation[0]}, -self.padding[0])
        w = Linear({"q": self.stride[1], "s": self.dilation[1]}, -self.padding[1])
        bounds = tuple(map(Bound, (h, w), self.x.shape[2:], self.x.strides[2:]))
        out, bias, addend = (
            Operand.of(tensor, ("n", filter_, "p", "q")) if tensor else None
            for tensor in (self.y, self.epilogue.bias, self.epilogue.addend)
        )
        assert out
        return Contraction(
            dict(g=self.groups, n=images, p=p, q=q, k=filters, c=channels, r=r, s=s),
            batch=("g",),
            rows=("n", "p", "q"),
            columns=("k",),
            depth=("r", "s", "c"),
            a=replace(Operand.of(self.x, ("n", channel, h, w)), bounds=bounds),
            b=Operand.of(self.w, (filter_, "c", "r", "s")),
            out=out,
            bias=bias,
            addend=addend,
            activation=self.epilogue.activation,
        )

    def families(self) -> Iterator[Family["Convolution"]]:
        """The layer at any batch and image size."""
        channels_last = self.x.strides[1] == 1 and self.x.strides[3] != 1
        fixed_strides = (1, 3) if channels_last else (3,)
        x, y = (tensor.varying((0, 2, 3), fixed_strides) for tensor in (self.x, self.y))
        addend = self.epilogue.addend and self.epilogue.addend.varying((0, 2, 3), fixed_strides)
        # "same" pads a strided layer by an amount that depends on the image's size.
        top, left = (
            RunTime(pad) if stride > 1 and taps > 1 else pad
            for pad, stride, taps in zip(self.padding, self.stride, self.w.shape[2:], strict=True)
        )
        epilogue = replace(self.epilogue, addend=addend)
        shared = replace(self, x=x, y=y, padding=(top, left), epilogue=epilogue)
        key: Hashable = (self.w, self.stride, self.dilation, self.groups, channels_last)
        yield Family((key, len(epilogue.tensors), epilogue.activation), shared)
