"""The JVP and transpose rules of primitives that are linear in an operand."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import ad

from convkern.runtime.libraries import Array, Shape

Transpose = Callable[[Any, int, Shape, Array, Array], Array]
"""Gives the cotangent of the linear one of two operands.

It takes the operation, that operand's position and shape, the other operand, and the result's
cotangent. It need not sum over the axes along which the operand was broadcast.
"""


def define_bilinear(primitive: Primitive, transpose: Transpose) -> None:
    def along_first(tangent: Array, first: Array, second: Array, **params: Any) -> Array:
        return primitive.bind(tangent, second, **params)

    define_linear_in_second(primitive, along_first, transpose)


def define_linear_in_second(
    primitive: Primitive, along_first: Callable[..., Array], transpose: Transpose
) -> None:
    """`along_first` is the JVP rule for a tangent of the first operand."""

    def along_second(tangent: Array, first: Array, second: Array, **params: Any) -> Array:
        return primitive.bind(first, tangent, **params)

    ad.defjvp(primitive, along_first, along_second)
    ad.primitive_transposes[primitive] = partial(_cotangents, transpose)


def _cotangents(
    transpose: Transpose, cotangent: Array, *operands: Any, operation: Any, shape: Shape
) -> list[Array | None]:
    (at,) = (at for at, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    cotangents: list[Array | None] = [None, None]
    if not isinstance(cotangent, ad.Zero):
        wanted = operands[at].aval.shape
        cotangents[at] = _sum_to(
            wanted, transpose(operation, at, wanted, operands[1 - at], cotangent)
        )
    return cotangents


def _sum_to(shape: Shape, array: Array) -> Array:
    axes = tuple(axis for axis, size in enumerate(shape) if size != array.shape[axis])
    return array.sum(axes, keepdims=True) if axes else array
