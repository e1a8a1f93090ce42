"""How the devices of a sharded `jit` share out an operation.

It works on XLA's tilings, since one that comes through a reshape may have no partition spec.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import jax
import numpy as np
from jax._src.lib import xla_client
from jax._src.mesh import use_abstract_mesh
from jax._src.sharding_impls import GSPMDSharding
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AbstractMesh, Mesh

from convkern.jax.callback import Subscripts
from convkern.runtime.libraries import Array, Shape


def partitioned(
    on_shards: Callable[..., Array], subscripts: Subscripts, shape: Shape, *operands: Array
) -> Array:
    """Has each device compute its shard, as `on_shards(the shard's shape, *operands' shards)`."""
    factors = _factors(subscripts, [*(each.shape for each in operands), shape])
    *given, wanted = factors

    def partition(_: Any, operands: Sequence[Any], result: Any) -> tuple[Any, ...]:
        grid = _grid(factors, [*operands, result])
        shard_shape = tuple(
            size // grid.count(name) for name, size in zip(wanted, shape, strict=True)
        )
        groups = grid.groups([name for name in grid.splits if name not in wanted])

        def on_device(*shards: Array) -> Array:
            with use_abstract_mesh(AbstractMesh((), ())):  # The caller's does not apply to a shard.
                shard = on_shards(shard_shape, *shards)
                if len(groups[0]) == 1:
                    return shard
                return jax.lax.psum(shard, "devices", axis_index_groups=groups)

        mesh = Mesh(grid.devices, "devices")
        return mesh, on_device, grid.sharding(wanted), tuple(map(grid.sharding, given))

    def infer(_: Any, operands: Sequence[Any], result: Any) -> Any:
        return _grid(factors, operands).sharding(wanted)

    rule = f"{', '.join(map(' '.join, given))} -> {' '.join(wanted)}"
    function = custom_partitioning(lambda *arrays: on_shards(shape, *arrays))
    function.def_partition(partition, infer, decode_shardings=False, sharding_rule=rule)
    return function(*operands)


def _factors(subscripts: Subscripts, shapes: Sequence[Shape]) -> Subscripts:
    """A name for every axis. One that stays whole, or may broadcast, shares it with no other."""

    def named(array: int, last: Sequence[str], shape: Shape) -> list[str]:
        names = [*(f"batch{axis}" for axis in range(len(shape) - len(last))), *last]
        return [
            f"whole{array}_{axis}" if name == "_" or shape[axis] <= 1 else name
            for axis, name in enumerate(names)
        ]

    return list(map(named, range(len(shapes)), subscripts, shapes))


@dataclass(frozen=True)
class _Grid:
    """The devices, arranged as the shards of one array are."""

    devices: Sequence[Any]
    tiles: Array
    """Indices of `devices`, along the array's axes and then its replicas."""
    splits: dict[str, int]
    """The factors that are shared out, each with its axis of `tiles`."""

    def count(self, name: str) -> int:
        return int(self.tiles.shape[self.splits[name]]) if name in self.splits else 1

    def sharding(self, names: Sequence[str]) -> Any:
        axes = [self.splits[name] for name in names if name in self.splits]
        tiles = np.moveaxis(self.tiles, axes, range(len(axes)))
        tiles = tiles.reshape(*map(self.count, names), -1).copy()
        tiling = xla_client.HloSharding.subgroup_with_device_ordering(
            tiles, [xla_client.OpSharding.Type.REPLICATED]
        )
        return GSPMDSharding(self.devices, tiling)

    def groups(self, names: Sequence[str]) -> Any:
        """Lists of the devices that differ only along these factors."""
        tiles = np.moveaxis(self.tiles, [self.splits[name] for name in names], range(len(names)))
        return tiles.reshape(prod(map(self.count, names)), -1).T.tolist()


def _grid(factors: Subscripts, arrays: Sequence[Any]) -> _Grid:
    """The grid of the first array that is split evenly along a factor. The others follow it."""
    grids = [_grid_of(*each, factors[-1]) for each in zip(arrays, factors, strict=False)]
    return next((grid for grid in grids if grid.splits), grids[0])


def _grid_of(array: Any, names: Sequence[str], kept: Sequence[str]) -> _Grid:
    devices = array.sharding._device_assignment
    tiling = array.sharding._to_xla_hlo_sharding(len(names))
    if tiling.is_replicated():
        return _Grid(devices, np.arange(len(devices)), {})
    tiles = np.reshape(tiling.tile_assignment_devices(), tiling.tile_assignment_dimensions())
    # Under a `shard_map` of part of the mesh, XLA numbers the devices in a way that `psum` cannot.
    can_sum = tiles.size == len(devices)
    splits = {
        name: axis
        for axis, (name, size, count) in enumerate(
            zip(names, array.shape, tiles.shape, strict=False)
        )
        if count > 1 and size % count == 0
        if not name.startswith("whole") and (can_sum or name in kept)
    }
    return _Grid(devices, tiles, splits)
