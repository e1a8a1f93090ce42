"""What layers of every kind share: the call that computes one, and arrays to plan it with."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from convkern.ops.call import Call
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array, Shape

ArrayMaker = Callable[[Shape, str], Array]
"""What makes an array from a shape and the name of a dtype, as `numpy.ones` does."""

DIRECTIONS = ("forward", "grad-input", "grad-weight")
"""The command line's names for fprop, dgrad and wgrad."""


class LayerCall(NamedTuple):
    """`function(*arguments, **keywords)` computes a layer; `convkern.plan` takes the same three."""

    function: Callable[..., Array]
    arguments: tuple[Array | Shape, ...]
    keywords: dict[str, Any]

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The arguments, but for the shape that a gradient takes."""
        return tuple(each for each in self.arguments if not isinstance(each, tuple))

    def on(self, *arrays: Array) -> "LayerCall":
        """The same call on other arrays."""
        others = iter(arrays)
        arguments = (each if isinstance(each, tuple) else next(others) for each in self.arguments)
        return self._replace(arguments=tuple(arguments))

    def prepared(self) -> Call:
        return call_of(self.function, *self.arguments, **self.keywords)

    def run(self) -> Array:
        return self.function(*self.arguments, **self.keywords)


def placeholder(shape: Shape, dtype: str) -> Array:
    """An array to plan with. It has no memory, and must never be read."""
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  It teaches NumPy the name.
    itemsize = np.dtype(dtype).itemsize
    if prod(shape) * itemsize >= 2**63:
        raise MemoryError(f"an array of shape {shape} is larger than any memory")
    strides = [itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]
    array = np.lib.stride_tricks.as_strided(np.empty(64, f"u{itemsize}"), shape, strides)
    return array.view(dtype)
