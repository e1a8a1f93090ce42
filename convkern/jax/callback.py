"""A call of the library as an operation of XLA's, on XLA's own buffers and stream."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from math import prod
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from convkern.layers import LayerCall, placeholder
from convkern.ops import dispatch
from convkern.problems.dtypes import DTYPES
from convkern.runtime.libraries import Array, Shape
from convkern.selection.options import Options

MakeCall = Callable[..., LayerCall]
"""Takes the arrays. It must be hashable, so that equal operations are compiled once."""

_DLPACK_CPU = 1


def stand_in(name: str, array: Array) -> Array:
    """A NumPy array of the same shape and type, on which the library can check a call."""
    if array is None:
        return None
    if array.dtype.name not in DTYPES:
        raise TypeError(f"{name} has dtype {array.dtype.name}; the dtypes are {', '.join(DTYPES)}")
    return placeholder(array.shape, array.dtype.name)


def compute(
    make_call: MakeCall, options: Options, shape: Shape, vmap: str, *arrays: Array
) -> Array:
    if not (prod(shape) and all(array.size for array in arrays)):
        return jax.numpy.zeros(shape, arrays[0].dtype)
    result = jax.ShapeDtypeStruct(shape, arrays[0].dtype)
    return buffer_callback(_callback(make_call, options), result, vmap_method=vmap)(*arrays)


@lru_cache(maxsize=4096)
def _callback(make_call: MakeCall, options: Options) -> Callable[..., None]:
    def run(out: Array, *arrays: Array) -> None:
        call = make_call(*arrays)
        dispatch.run(call._replace(keywords={**call.keywords, "out": out}).prepared(), options)

    def callback(context: Any, *buffers: Any) -> None:
        kind, ordinal = buffers[0].__dlpack_device__()
        if kind == _DLPACK_CPU:
            return run(*map(np.asarray, buffers))
        with _cupy().cuda.Device(ordinal), _stream(ordinal, context.stream):
            return run(*map(partial(_view, ordinal), buffers))

    return callback


def _view(ordinal: int, buffer: Any) -> Array:
    cuda, (address, _) = _cupy().cuda, buffer.__cuda_array_interface__["data"]
    memory = cuda.UnownedMemory(
        address, prod(buffer.shape) * buffer.dtype.itemsize, buffer, ordinal
    )
    return _cupy().ndarray(buffer.shape, buffer.dtype, cuda.MemoryPointer(memory, 0))


@cache
def _stream(ordinal: int, handle: int) -> Any:
    return _cupy().cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "JAX on a GPU needs CuPy: install convkern[cuda12] or [cuda13]"
        ) from error
    return cupy
