"""Calls on a mesh with explicit axes, where an array's sharding is part of its type."""

from collections.abc import Callable

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes, reshard

from convkern.runtime.libraries import Array


def with_auto_axes(
    function: Callable[..., Array], spec: PartitionSpec, *arrays: Array | None
) -> Array:
    """Leaves explicit axes to the partitioner for one call, whose result is sharded as `spec`."""
    for array in jax.tree.leaves(arrays):
        mesh = jax.typeof(array).sharding.mesh
        if mesh.explicit_axes:
            sharding = NamedSharding(mesh, spec)
            return auto_axes(function, axes=mesh.explicit_axes, out_sharding=sharding)(*arrays)
    return function(*arrays)


def resharded(array: Array, out_sharding: NamedSharding | PartitionSpec) -> Array:
    try:
        return reshard(array, out_sharding)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"out_sharding={out_sharding} does not suit the result: {error}"
        ) from error
