"""Derivatives under `shard_map`, where an array's type names the mesh axes that it varies over."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from convkern.jax.callback import Computation
from convkern.jax.primitive import compute
from convkern.runtime.libraries import Array


def differentiable(
    backward: Callable[..., Any], *, saves_result: bool = False
) -> Callable[..., Array]:
    """`compute` as a `custom_vjp`, for one or two operands, which are cast to vary alike.

    `backward` takes the operation, its saved operands or result, and the result's cotangent.
    The cast's transpose is the `psum` of a shared operand's gradient, so it stays outside.
    """

    def call(operation: Computation, *operands: Array) -> Array:
        if len(operands) == 2 and jax.sharding.get_abstract_mesh().manual_axes:
            operands = _varying_like(*operands), _varying_like(*operands[::-1])
        return with_vjp(operation, *operands)

    def forward(operation: Computation, *operands: Array) -> tuple[Array, Any]:
        result = call(operation, *operands)
        return result, result if saves_result else operands

    with_vjp: Any = jax.custom_vjp(compute, nondiff_argnums=(0,))
    with_vjp.defvjp(forward, backward)
    return call


def _varying_like(array: Array, other: Array) -> Array:
    if missing := tuple(sorted(_axes(other) - _axes(array))):
        if hasattr(jax.lax, "pcast"):
            array = jax.lax.pcast(array, missing, to="varying")
        else:
            array = jax.lax.pvary(array, missing)
    return _tie.bind(array, other)


def _axes(array: Array) -> frozenset[str]:
    type_ = jax.typeof(array)
    return frozenset(type_.mat.varying if hasattr(type_, "mat") else type_.vma)


def _batched(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int | None]:
    """`vmap` with `spmd_axis_name` makes mapped arrays vary more, and lets no others do so."""
    (array, other), (axis, other_axis) = operands, axes
    if axis is None and other_axis is not None and _axes(other) - _axes(array):
        array, axis = jax.lax.broadcast(array, [other.shape[other_axis]]), 0
    return _varying_like(array, other), axis


# The identity on its first operand. It is there to cast again under `vmap`.
_tie = Primitive("convkern_varying_like")
_tie.def_impl(lambda array, other: array)
_tie.def_abstract_eval(lambda array, other: array)
mlir.register_lowering(_tie, lambda context, array, other: [array])
ad.defjvp(_tie, lambda tangent, array, other: _tie.bind(tangent, other), None)
ad.primitive_transposes[_tie] = lambda cotangent, array, other: [cotangent, None]
batching.primitive_batchers[_tie] = _batched
