"""What all primitives share: their type, their rule for `vmap`, and their lowering."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.experimental.buffer_callback  # It registers the targets.
import jax.numpy as jnp
import numpy as np
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla
from jax.sharding import NamedSharding, PartitionSpec

from convkern.jax.callback import Computation, callback
from convkern.jax.partitioning import partitioned
from convkern.jax.varying import varying_alike
from convkern.runtime.libraries import Array, Shape

_TARGETS = {"cpu": "xla_buffer_python_cpu_callback", "cuda": "xla_buffer_python_gpu_callback"}


def new_primitive(name: str, formula: Callable[..., Array] | None = None) -> Primitive:
    """A primitive with no derivatives yet. It calls the library, or has XLA compute a `formula`."""
    primitive = Primitive(f"convkern_{name}")
    primitive.def_impl(partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(_type)
    batching.primitive_batchers[primitive] = partial(_batched, primitive)
    if formula:
        mlir.register_lowering(primitive, mlir.lower_fun(formula, multiple_results=False))
    else:
        prim_requires_devices_during_lowering.add(primitive)
        for platform, target in _TARGETS.items():
            mlir.register_lowering(primitive, partial(_lowered, target), platform)
    return primitive


def compute(primitive: Primitive, operation: Computation, shape: Shape, *operands: Array) -> Array:
    """The operation's result, which has this shape."""
    return primitive.bind(*varying_alike(*operands), operation=operation, shape=tuple(shape))


def _type(first: Any, *others: Any, operation: Computation, shape: Shape) -> Any:
    """The result varies over the same mesh axes as the operands, which vary alike."""
    sharding = NamedSharding(first.sharding.mesh, PartitionSpec())
    return first.update(shape=shape, weak_type=False, sharding=sharding)


def _batched(
    primitive: Primitive,
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    operation: Computation,
    shape: Shape,
) -> tuple[Array, int]:
    stacks = [
        each[None] if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(operands, axes, strict=True)
    ]
    count = jnp.broadcast_shapes(*(each.shape[:1] for each in stacks))
    return compute(primitive, operation, (*count, *shape), *stacks), 0


def _lowered(target: str, context: Any, *values: Any, operation: Computation, shape: Shape) -> Any:
    """Lowers as `buffer_callback` does, whose callback `custom_partitioning` would lose.

    A shard's code is lowered as a module apart, but XLA looks callbacks up in the main one.
    """
    index = np.uint64(len(context.module_context.host_callbacks))
    context.module_context.add_host_callback(partial(callback, operation))

    def on_shards(shape: Shape, *shards: Array) -> Array:
        if not (prod(shape) and all(shard.size for shard in shards)):
            return jnp.zeros(shape, shards[0].dtype)
        result = jax.ShapeDtypeStruct(shape, shards[0].dtype)
        return jax.ffi.ffi_call(target, result)(*shards, index=index)

    on_arrays = partial(partitioned, on_shards, operation.subscripts, shape)
    return mlir.lower_fun(on_arrays, multiple_results=False)(context, *values)
