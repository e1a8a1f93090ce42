"""Calls of the library on XLA's own buffers and stream."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import prod
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from convkern.layers import LayerCall, placeholder
from convkern.ops import dispatch
from convkern.runtime.libraries import Array
from convkern.runtime.libraries.base import dtype_of
from convkern.tuning.options import Options

_DLPACK_CPU = 1

Subscripts = Sequence[Sequence[str]]
"""As in `einsum`, the names of the axes of each operand, and last of the result.

Devices may share out a named axis. One that is written `_` must stay whole.
"""


class Computation(Protocol):
    """A function with its settings. It is hashable, so that equal ones are compiled once."""

    @property
    def options(self) -> Options: ...

    @property
    def subscripts(self) -> Subscripts:
        """The names of the last axes. All arrays have equally many more, which broadcast."""

    def calls(self, out: Array, *operands: Array) -> Iterator[LayerCall]:
        """The calls that fill `out`. The arrays are contiguous, and may be a device's shards."""


def stand_in(name: str, array: Array) -> Array:
    """A NumPy array of the same shape and type, on which the library can check a call."""
    if array is None:
        return None
    return placeholder(array.shape, dtype_of(name, array.dtype.name).label)


def callback(operation: Computation, context: Any, *buffers: Any) -> tuple[()]:
    """What XLA calls, with the buffers of the operands and then of the result."""
    kind, ordinal = buffers[0].__dlpack_device__()
    if kind == _DLPACK_CPU:
        _run(operation, *map(np.asarray, buffers))
    else:
        with _cupy().cuda.Device(ordinal), _stream(ordinal, context.stream):
            _run(operation, *map(partial(_view, ordinal), buffers))
    return ()


def _run(operation: Computation, *arrays: Array) -> None:
    *operands, out = arrays
    for call in operation.calls(out, *operands):
        dispatch.run(call.prepared(), operation.options)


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
