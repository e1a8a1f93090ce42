"""The matrix product."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

import convkern as ck
from convkern.jax.callback import Subscripts, stand_in
from convkern.jax.derivatives import define_bilinear
from convkern.jax.explicit import with_auto_axes
from convkern.jax.primitive import compute, new_primitive
from convkern.layers import LayerCall
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array, Shape
from convkern.tuning.options import Options, captured_options


def matmul(a: Array, b: Array, *, precision: str | None = None) -> Array:
    """`convkern.matmul` on JAX's arrays."""
    a, b = jnp.asarray(a), jnp.asarray(b)
    shape = call_of(ck.matmul, stand_in("a", a), stand_in("b", b)).describe().result.shape
    b = b[:, None] if b.ndim == 1 else b
    a, b = (jax.lax.broadcast_to_rank(each, max(a.ndim, b.ndim)) for each in (a, b))
    product = _Product((False, False), captured_options(precision))
    return with_auto_axes(partial(_product, product), _spec(a, b), a, b).reshape(shape)


def _spec(a: Array, b: Array) -> PartitionSpec:
    """The product is sharded as the batch and rows of `a`, or else the batch and columns of `b`."""
    (*of_a, _), (*of_b, _, columns) = (jax.typeof(each).sharding.spec for each in (a, b))
    return PartitionSpec(*of_a) if any(of_a) else PartitionSpec(*of_b, None, columns)


Transposes = tuple[bool, bool]
"""Whether each operand is to be transposed, which is cheaper here than for XLA."""


@dataclass(frozen=True)
class _Product:
    """A product of arrays with equally many axes."""

    trans: Transposes
    options: Options

    @property
    def subscripts(self) -> Subscripts:
        return "km" if self.trans[0] else "mk", "nk" if self.trans[1] else "kn", "mn"

    def calls(self, out: Array, *operands: Array) -> Iterator[LayerCall]:
        pairs = zip(operands, self.trans, strict=True)
        views = tuple(array.swapaxes(-1, -2) if trans else array for array, trans in pairs)
        yield LayerCall(ck.matmul, views, {"out": out})


def _product(product: _Product, a: Array, b: Array) -> Array:
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = *batch, a.shape[-2 + product.trans[0]], b.shape[-1 - product.trans[1]]
    return compute(_matmul_p, product, shape, a, b)


def _transpose(product: _Product, at: int, shape: Shape, other: Array, dy: Array) -> Array:
    if at == 0:
        trans, left, right = (False, not product.trans[1]), dy, other
    else:
        trans, left, right = (not product.trans[0], False), other, dy
    if product.trans[at]:
        trans, left, right = (not trans[1], not trans[0]), right, left
    gradient = replace(product, trans=trans)
    if trans == (True, False) and prod(shape[:-2]) == 1:
        # The batch joins K, and needs no result of its own.
        left, right = (jax.lax.collapse(each, 0, each.ndim - 1) for each in (left, right))
        return _product(gradient, left, right).reshape(shape)
    return _product(gradient, left, right)


_matmul_p = new_primitive("matmul")
define_bilinear(_matmul_p, _transpose)
