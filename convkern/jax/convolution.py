"""The convolution. The derivatives of each of fprop, dgrad and wgrad are the other two."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

import convkern as ck
from convkern.jax.callback import Subscripts, stand_in
from convkern.jax.explicit import with_auto_axes
from convkern.jax.varying import differentiable
from convkern.layers import LayerCall
from convkern.ops.conv.functions import Padding, Sizes
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array, Shape
from convkern.tuning.options import Options, captured_options

_ACTIVATIONS = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
}


def conv2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    activation: str | None = None,
    residual: Array | None = None,
    precision: str | None = None,
) -> Array:
    """`convkern.conv2d` on JAX's arrays. The bias, residual and activation are left to XLA."""
    x, w, bias, residual = (a if a is None else jnp.asarray(a) for a in (x, w, bias, residual))
    settings = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, layout=layout)
    given = dict(x=x, w=w, bias=bias, residual=residual)
    stand_ins = {name: stand_in(name, array) for name, array in given.items()}
    call = call_of(ck.conv2d, **stand_ins, **settings, activation=activation)
    shape = call.describe().result.shape
    frozen = tuple((name, _hashable(value)) for name, value in settings.items())

    def layer(x: Array, w: Array, bias: Array | None, residual: Array | None) -> Array:
        images = x if x.ndim == 4 else x[None]
        shapes = images.shape, w.shape, (len(images), *shape[-3:])
        conv = _Conv("y", shapes, frozen, captured_options(precision))
        y = _convolve(conv, images, w).reshape(shape)
        if bias is not None:
            y += bias[:, None, None] if layout == "NCHW" else bias
        if residual is not None:
            y += residual
        return _ACTIVATIONS[activation](y) if activation else y

    by_image = PartitionSpec(*tuple(jax.typeof(x).sharding.spec)[:-3])
    return with_auto_axes(layer, by_image, x, w, bias, residual)


@dataclass(frozen=True)
class _Conv:
    """Computes one of x (dgrad), w (wgrad) and y (fprop) from the other two, in that order."""

    wanted: str
    shapes: tuple[Shape, Shape, Shape]
    settings: tuple[tuple[str, Any], ...]
    options: Options

    @property
    def given(self) -> str:
        return "xwy".replace(self.wanted, "")

    def shape(self, *operands: Array) -> Shape:
        return self.shapes["xwy".index(self.wanted)]

    @property
    def subscripts(self) -> Subscripts:
        return ["____" if name == "w" else "n___" for name in self.given + self.wanted]

    def calls(self, out: Array, *operands: Array) -> Iterator[LayerCall]:
        """A call for each set of filters. Under one set, `vmap`'s axes are just more images."""
        arrays = {**dict(zip(self.given, operands, strict=True)), self.wanted: out}
        looped = arrays["w"].shape[:-4]
        while looped[-1:] == (1,):
            looped = looped[:-1]
        for index in np.ndindex(out.shape[: len(looped)]):
            yield self._call(*(_item(arrays[name], index) for name in "xwy"))

    def _call(self, x: Array, w: Array, y: Array) -> LayerCall:
        settings = dict(self.settings)
        if self.wanted == "x":
            return LayerCall(ck.conv2d_grad_input, (x.shape, w, y), {**settings, "out": x})
        if self.wanted == "w":
            return LayerCall(ck.conv2d_grad_weight, (x, w.shape, y), {**settings, "out": w})
        return LayerCall(ck.conv2d, (x, w), {**settings, "out": y})


def _item(stack: Array, index: tuple[int, ...]) -> Array:
    """A view of four axes, at an index that broadcasts."""
    index = tuple(at % size for at, size in zip(index, stack.shape, strict=False))
    return stack[index].reshape(-1, *stack.shape[-3:])


def _backward(conv: _Conv, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, ...]:
    arrays = {**dict(zip(conv.given, saved, strict=True)), conv.wanted: gradient}
    others = (replace(conv, wanted=name) for name in conv.given)
    return tuple(_convolve(other, *(arrays[name] for name in other.given)) for other in others)


_convolve = differentiable(_backward)


def _hashable(value: object) -> object:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
