"""Softmax and its logarithm."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad

import convkern as ck
from convkern.jax.callback import Subscripts, stand_in
from convkern.jax.derivatives import define_linear_in_second
from convkern.jax.explicit import with_auto_axes
from convkern.jax.primitive import compute, new_primitive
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
    softmax = partial(compute, _softmax_p, _Softmax(from_the_back, log, current_options()), x.shape)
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

    def total(self, terms: Array) -> Array:
        return terms.sum(self.axis, keepdims=True)

    def calls(self, out: Array, *operands: Array) -> Iterator[LayerCall]:
        if self.is_gradient:
            operands = tuple(np.broadcast_to(each, out.shape) for each in operands)
        function = _FUNCTIONS[self.log][self.is_gradient]
        yield LayerCall(function, operands, {"axis": self.axis, "out": out})


def _softmax_jvp(dx: Array, y: Array, x: Array, *, operation: _Softmax, shape: Shape) -> Array:
    gradient = replace(operation, is_gradient=True)
    return compute(_adjoint_of_gradient(gradient), gradient, shape, y, dx)


def _adjoint_of_gradient(operation: _Softmax) -> Primitive:
    """The Jacobian of softmax is symmetric, so its JVP is its gradient."""
    return _log_jvp_p if operation.log else _gradient_p


def _gradient_along_y(
    tangent: Array, y: Array, dy: Array, *, operation: _Softmax, shape: Shape
) -> Array:
    total = operation.total
    if operation.log:
        return -tangent * jnp.exp(y) * total(dy)
    return tangent * (dy - total(y * dy)) - y * total(tangent * dy)


def _gradient_transpose(operation: _Softmax, at: int, shape: Shape, y: Array, dx: Array) -> Array:
    return compute(_adjoint_of_gradient(operation), operation, dx.shape, y, dx)


def _log_jvp(y: Array, dx: Array, *, operation: _Softmax, shape: Shape) -> Array:
    """The library has no kernel for this. It is a primitive so that its transpose can have one."""
    return dx - operation.total(jnp.exp(y) * dx)


def _log_jvp_along_y(
    tangent: Array, y: Array, dx: Array, *, operation: _Softmax, shape: Shape
) -> Array:
    return jnp.broadcast_to(-operation.total(tangent * jnp.exp(y) * dx), shape)


def _log_jvp_transpose(operation: _Softmax, at: int, shape: Shape, y: Array, dy: Array) -> Array:
    return compute(_gradient_p, operation, dy.shape, y, dy)


_softmax_p = new_primitive("softmax")
ad.defjvp2(_softmax_p, _softmax_jvp)

_gradient_p = new_primitive("softmax_grad")
define_linear_in_second(_gradient_p, _gradient_along_y, _gradient_transpose)

_log_jvp_p = new_primitive("log_softmax_jvp", _log_jvp)
define_linear_in_second(_log_jvp_p, _log_jvp_along_y, _log_jvp_transpose)
