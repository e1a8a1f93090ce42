"""The convolution primitive. The transposes of each of fprop, dgrad and wgrad are the other two."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np

import convkern as ck
from convkern.jax.callback import Subscripts
from convkern.jax.derivatives import define_bilinear
from convkern.jax.primitive import compute, new_primitive
from convkern.layers import LayerCall
from convkern.ops.conv.layouts import layouts_of
from convkern.ops.conv.windows import Pair
from convkern.runtime.libraries import Array, Shape
from convkern.tuning.options import Options

Axes = tuple[int, ...]
"""Where an array has its images or filters, its channels, and then each spatial axis."""

_FUNCTIONS: dict[str, Sequence[Callable[..., Array]]] = {
    "x": (ck.conv1d_grad_input, ck.conv2d_grad_input, ck.conv3d_grad_input),
    "w": (ck.conv1d_grad_weight, ck.conv2d_grad_weight, ck.conv3d_grad_weight),
    "y": (ck.conv1d, ck.conv2d, ck.conv3d),
}


@dataclass(frozen=True)
class Conv:
    """Computes one of x (dgrad), w (wgrad) and y (fprop) from the other two, in that order."""

    wanted: str
    axes: tuple[Axes, Axes, Axes]
    """Those of x, w and y, after any that `vmap` has put in front."""
    stride: tuple[int, ...]
    padding: tuple[Pair, ...]
    dilation: tuple[int, ...]
    groups: int
    options: Options

    @property
    def given(self) -> str:
        return "xwy".replace(self.wanted, "")

    @property
    def ndim(self) -> int:
        return len(self.stride) + 2

    @property
    def subscripts(self) -> Subscripts:
        x, _, y = (["n" if at == axes[0] else "_" for at in range(self.ndim)] for axes in self.axes)
        names = {"x": x, "w": ["_"] * self.ndim, "y": y}
        return [names[name] for name in self.given + self.wanted]

    def looped(self, w_shape: Shape) -> int:
        """How many of `vmap`'s axes take a call for each index. The rest are just more images."""
        stack, (x, _, y) = w_shape[: -self.ndim], self.axes
        while stack[-1:] == (1,) and x[0] == y[0] == 0:
            stack = stack[:-1]
        return len(stack)

    def calls(self, out: Array, *operands: Array) -> Iterator[LayerCall]:
        arrays = {**dict(zip(self.given, operands, strict=True)), self.wanted: out}
        for index in np.ndindex(out.shape[: self.looped(arrays["w"].shape)]):
            yield self._call(*(_item(arrays[name], index, self.ndim) for name in "xwy"))

    def _call(self, *arrays: Array) -> LayerCall:
        """The library's call, on views whose spatial axes are in the order that x has in memory."""
        (_, channel, *spatial), rank = self.axes[0], self.ndim - 2
        pixel, last = sorted(range(rank), key=spatial.__getitem__), channel > max(spatial)
        views = {
            name: array.transpose(_layout_order(axes, pixel, last))
            for name, array, axes in zip("xwy", arrays, self.axes, strict=True)
        }
        out = views[self.wanted]
        x, w, y = {**views, self.wanted: out.shape}.values()
        sliding = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        settings = {name: tuple(sizes[at] for at in pixel) for name, sizes in sliding.items()}
        return LayerCall(
            _FUNCTIONS[self.wanted][rank - 1],
            (x, w) if self.wanted == "y" else (x, w, y),
            {**settings, "groups": self.groups, "layout": layouts_of(rank)[last], "out": out},
        )


def convolve(conv: Conv, shape: Shape, *operands: Array) -> Array:
    """The array that `conv` wants, which has this shape."""
    return compute(_conv_p, conv, shape, *operands)


def _item(stack: Array, index: tuple[int, ...], ndim: int) -> Array:
    """A view of `ndim` axes, at an index that broadcasts."""
    index = tuple(at % size for at, size in zip(index, stack.shape, strict=False))
    return stack[index].reshape(-1, *stack.shape[1 - ndim :])


def _layout_order(axes: Axes, pixel: Sequence[int], channels_last: bool) -> Axes:
    first, channel, *spatial = axes
    spatial = [spatial[at] for at in pixel]
    return (first, *spatial, channel) if channels_last else (first, channel, *spatial)


def _transpose(conv: Conv, at: int, shape: Shape, other: Array, cotangent: Array) -> Array:
    arrays = {conv.given[1 - at]: other, conv.wanted: cotangent}
    gradient = replace(conv, wanted=conv.given[at])
    looped = conv.looped(arrays["w"].shape if "w" in arrays else shape)
    stack = jnp.broadcast_shapes(other.shape[:looped], cotangent.shape[:looped])
    return convolve(gradient, (*stack, *shape[looped:]), *(arrays[name] for name in gradient.given))


_conv_p = new_primitive("conv")
define_bilinear(_conv_p, _transpose)
