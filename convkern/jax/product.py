"""The matrix product."""

import jax
import jax.numpy as jnp

import convkern as ck
from convkern.jax.callback import compute, stand_in
from convkern.layers import LayerCall
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array
from convkern.selection.options import Options, captured_options


def matmul(a: Array, b: Array, *, precision: str | None = None) -> Array:
    """`convkern.matmul` on JAX's arrays."""
    a, b = jnp.asarray(a), jnp.asarray(b)
    shape = call_of(ck.matmul, stand_in("a", a), stand_in("b", b)).describe().result.shape
    b = b[:, None] if b.ndim == 1 else b
    a, b = (jax.lax.broadcast_to_rank(each, max(a.ndim, b.ndim)) for each in (a, b))
    return _product(captured_options(precision), (False, False), a, b).reshape(shape)


Turned = tuple[bool, bool]
"""Whether each of the two is to be transposed, which is cheaper here than for XLA."""


def _turn(array: Array, wanted: bool) -> Array:
    return array.swapaxes(-1, -2) if wanted else array


_CALLS = {
    turned: lambda *arrays, turned=turned: LayerCall(ck.matmul, (*map(_turn, arrays, turned),), {})
    for turned in ((False, False), (False, True), (True, False), (True, True))
}


def _computed(options: Options, turned: Turned, a: Array, b: Array) -> Array:
    """Of arrays with equally many axes."""
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2 + turned[0]], b.shape[-1 - turned[1]])
    return compute(_CALLS[turned], options, shape, "expand_dims", a, b)


def _forward(
    options: Options, turned: Turned, a: Array, b: Array
) -> tuple[Array, tuple[Array, Array]]:
    return _product(options, turned, a, b), (a, b)


def _backward(
    options: Options, turned: Turned, saved: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    a, b = saved

    def gradient(like: Array, is_turned: bool, turns: Turned, left: Array, right: Array) -> Array:
        if is_turned:
            turns, left, right = (not turns[1], not turns[0]), right, left
        if turns == (True, False) and like.size == like.shape[-2] * like.shape[-1]:
            # The batch joins the depth, and needs no result of its own.
            left, right = (jax.lax.collapse(each, 0, each.ndim - 1) for each in (left, right))
            return _product(options, turns, left, right).reshape(like.shape)
        repeated = tuple(axis for axis, size in enumerate(like.shape[:-2]) if size == 1)
        return _product(options, turns, left, right).sum(repeated, keepdims=True)

    return (
        gradient(a, turned[0], (False, not turned[1]), dy, b),
        gradient(b, turned[1], (not turned[0], False), a, dy),
    )


_product = jax.custom_vjp(_computed, nondiff_argnums=(0, 1))
_product.defvjp(_forward, _backward)
