"""Softmax and its logarithm."""

from functools import cache

import jax
import jax.numpy as jnp

import convkern as ck
from convkern.jax.callback import MakeCall, compute, stand_in
from convkern.layers import LayerCall
from convkern.ops.describe_softmax import parse_axis
from convkern.runtime.libraries import Array
from convkern.selection.options import Options, current_options

Settings = tuple[Options, int, bool]
"""The options, the axis counted from the back (`vmap` adds to the front), and whether it is log."""


def softmax(x: Array, axis: int = -1) -> Array:
    """`convkern.softmax` on JAX's arrays."""
    return _normalised(x, axis, log=False)


def log_softmax(x: Array, axis: int = -1) -> Array:
    """`convkern.log_softmax` on JAX's arrays."""
    return _normalised(x, axis, log=True)


def _normalised(x: Array, axis: int, log: bool) -> Array:
    x = jnp.asarray(x)
    from_the_back = parse_axis(axis, "x", stand_in("x", x).shape) - x.ndim
    return _softmax((current_options(), from_the_back, log), x)


@cache
def _call_maker(axis: int, log: bool) -> MakeCall:
    """One array is the logits, and two are `y` and `dy`."""
    functions = (ck.log_softmax, ck.log_softmax_grad) if log else (ck.softmax, ck.softmax_grad)
    return lambda *arrays: LayerCall(functions[len(arrays) - 1], arrays, {"axis": axis})


def _computed(settings: Settings, *arrays: Array) -> Array:
    options, axis, log = settings
    return compute(_call_maker(axis, log), options, arrays[0].shape, "broadcast_all", *arrays)


def _forward(settings: Settings, x: Array) -> tuple[Array, Array]:
    y = _softmax(settings, x)
    return y, y


def _backward(settings: Settings, y: Array, dy: Array) -> tuple[Array]:
    return (_gradient(settings, y, dy),)


def _gradient_forward(settings: Settings, y: Array, dy: Array) -> tuple[Array, tuple[Array, Array]]:
    return _gradient(settings, y, dy), (y, dy)


def _gradient_backward(
    settings: Settings, saved: tuple[Array, Array], ddx: Array
) -> tuple[Array, Array]:
    (_, axis, log), (y, dy) = settings, saved

    def total(terms: Array) -> Array:
        return terms.sum(axis, keepdims=True)

    if log:
        weighted = ddx * jnp.exp(y)
        return -weighted * total(dy), ddx - total(weighted)
    return ddx * (dy - total(y * dy)) - dy * total(ddx * y), _gradient(settings, y, ddx)


_softmax = jax.custom_vjp(_computed, nondiff_argnums=(0,))
_softmax.defvjp(_forward, _backward)
_gradient = jax.custom_vjp(_computed, nondiff_argnums=(0,))
_gradient.defvjp(_gradient_forward, _gradient_backward)
