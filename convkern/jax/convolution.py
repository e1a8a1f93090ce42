"""The convolution. It ties `x`, `w` and `y` together, and each derivative is one of the three."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

import convkern as ck
from convkern.jax.callback import compute, stand_in
from convkern.layers import LayerCall
from convkern.ops.convolution import Padding, Sizes
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array, Shape
from convkern.selection.options import Options, captured_options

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
    shape = (
        call_of(ck.conv2d, **stand_ins, **settings, activation=activation).describe().result.shape
    )

    images = x if x.ndim == 4 else x[None]
    shapes = images.shape, w.shape, (len(images), *shape[-3:])
    frozen = tuple((name, _hashable(value)) for name, value in settings.items())
    y = _result(_Sum("y", shapes, frozen, captured_options(precision)), images, w).reshape(shape)
    if bias is not None:
        y += bias[:, None, None] if layout == "NCHW" else bias
    if residual is not None:
        y += residual
    return _ACTIVATIONS[activation](y) if activation else y


@dataclass(frozen=True)
class _Sum:
    """Computes one of the three from the other two, which come in the order x, w, y."""

    wanted: str
    shapes: tuple[Shape, Shape, Shape]
    settings: tuple[tuple[str, Any], ...]
    options: Options

    @property
    def given(self) -> str:
        return "xwy".replace(self.wanted, "")

    @property
    def shape(self) -> Shape:
        return self.shapes["xwy".index(self.wanted)]

    def __call__(self, first: Array, second: Array) -> LayerCall:
        settings = dict(self.settings)
        if self.wanted == "x":
            return LayerCall(ck.conv2d_grad_input, (self.shape, first, second), settings)
        if self.wanted == "w":
            return LayerCall(ck.conv2d_grad_weight, (first, self.shape, second), settings)
        return LayerCall(ck.conv2d, (first, second), settings)

    def with_batch(self, images: int) -> "_Sum":
        x, w, y = self.shapes
        return replace(self, shapes=((images, *x[1:]), w, (images, *y[1:])))


def _computed(sum_: _Sum, first: Array, second: Array) -> Array:
    function = custom_vmap(partial(compute, sum_, sum_.options, sum_.shape, "sequential"))

    def mapped(count: int, is_mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
        if is_mapped != [name != "w" for name in sum_.given] or sum_.wanted == "w":
            one_by_one = partial(compute, sum_, sum_.options, sum_.shape, "sequential")
            return jax.vmap(one_by_one, [0 if each else None for each in is_mapped])(*arrays), True
        # Under one set of filters, the mapped axis is more images.
        joined = (
            jax.lax.collapse(a, 0, 2) if each else a
            for a, each in zip(arrays, is_mapped, strict=True)
        )
        result = _computed(sum_.with_batch(count * sum_.shape[0]), *joined)
        return result.reshape(count, *sum_.shape), True

    function.def_vmap(mapped)
    return function(first, second)


def _forward(sum_: _Sum, first: Array, second: Array) -> tuple[Array, tuple[Array, Array]]:
    return _result(sum_, first, second), (first, second)


def _backward(sum_: _Sum, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, ...]:
    arrays = {**dict(zip(sum_.given, saved, strict=True)), sum_.wanted: gradient}
    others = (replace(sum_, wanted=name) for name in sum_.given)
    return tuple(_result(other, *(arrays[name] for name in other.given)) for other in others)


_result = jax.custom_vjp(_computed, nondiff_argnums=(0,))
_result.defvjp(_forward, _backward)


def _hashable(value: object) -> object:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
