"""Softmax and its logarithm."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import convkern as ck
from convkern.jax.callback import Subscripts, stand_in
from convkern.jax.explicit import with_auto_axes
from convkern.jax.varying import differentiable
from convkern.layers import LayerCall
from convkern.ops.softmax.describe import parse_axis
from convkern.runtime.libraries import Array, Shape
from convkern.tuning.options import Options, current_options

_FUNCTIONS = {False: (ck.softmax, ck.softmax_grad), True: (ck.log_softmax, ck.log_softmax_grad)}


def softmax(x: Array, axis: int = -1) -> Array:
    """`convkern.softmax` on JAX's arrays."""
    return _normalised(x, axis, log=False)


def log_softmax(x: Array, axis: int = -1) -> Array:
    """`convkern.log_softmax` on JAX's arrays."""
    return _normalised(x, axis, log=True)


def _normalised(x: Array, axis: int, log: bool) -> Array:
    x = jnp.asarray(x)
    from_the_back = parse_axis(axis, "x", stand_in("x", x).shape) - x.ndim
    softmax = partial(_softmax, _Softmax(from_the_back, log, current_options()))
    return with_auto_axes(softmax, jax.typeof(x).sharding.spec, x)


@dataclass(frozen=True)
class _Softmax:
    """Softmax of the logits, or its gradient from `y` and `dy`."""

    axis: int
    """The axis counts from the back, since `vmap` adds to the front."""
    log: bool
    options: Options
    is_gradient: bool = False

    @property
    def subscripts(self) -> Subscripts:
        names = ["_", *(f"inner{axis}" for axis in range(-self.axis - 1))]
        return [names] * (3 if self.is_gradient else 2)

    def shape(self, *operands: Array) -> Shape:
        return tuple(operands[0].shape)

    def calls(self, out: Array, *operands: Array) -> Iterator[LayerCall]:
        if self.is_gradient:
            operands = tuple(np.broadcast_to(each, out.shape) for each in operands)
        function = _FUNCTIONS[self.log][self.is_gradient]
        yield LayerCall(function, operands, {"axis": self.axis, "out": out})


def _backward(operation: _Softmax, y: Array, dy: Array) -> tuple[Array]:
    return (_gradient(replace(operation, is_gradient=True), y, dy),)


def _gradient_backward(
    operation: _Softmax, saved: tuple[Array, Array], ddx: Array
) -> tuple[Array, Array]:
    y, dy = saved

    def total(terms: Array) -> Array:
        return terms.sum(operation.axis, keepdims=True)

    if operation.log:
        weighted = ddx * jnp.exp(y)
        return -weighted * total(dy), ddx - total(weighted)
    return ddx * (dy - total(y * dy)) - dy * total(ddx * y), _gradient(operation, y, ddx)


_softmax = differentiable(_backward, saves_result=True)
_gradient = differentiable(_gradient_backward)
