"""Operands under `shard_map`, where an array's type names the mesh axes that it varies over."""

import jax

from convkern.runtime.libraries import Array


def varying_alike(*arrays: Array) -> list[Array]:
    """Casts each array to vary over all that any does. The cast's transpose is a `psum`."""
    axes = frozenset[str]().union(*map(_axes, arrays))
    return [_varying_over(array, axes) for array in arrays]


def _varying_over(array: Array, axes: frozenset[str]) -> Array:
    if not (missing := tuple(sorted(axes - _axes(array)))):
        return array
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, missing, to="varying")
    return jax.lax.pvary(array, missing)


def _axes(array: Array) -> frozenset[str]:
    type_ = jax.typeof(array)
    return frozenset(type_.mat.varying if hasattr(type_, "mat") else type_.vma)
