"""Arrays set in the midst of NaNs, so that a stray read or write shows."""

from dataclasses import dataclass
from math import prod

import numpy as np

GUARD_ELEMENTS = 256


def garbage(size, alignment=256):
    """Aligned bytes that read as NaN in every type, though not as the NaN that a GPU produces."""
    memory = np.full(size + alignment, 0xFF, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


@dataclass(frozen=True)
class Placement:
    """How an array lies in memory."""

    order: tuple[int, ...] | None = None
    """The axes, outermost first."""
    shift: int = 0
    """The elements from an aligned address to the start."""
    steps: tuple[int, ...] | None = None
    """For each axis: 1 if it is dense, 2 if every other one is left out, -1 if it is reversed."""
    margin: int = 0
    """The unused elements at the end of each innermost line."""
    repeated: int | None = None
    """The axis that is broadcast from its first entry."""


DENSE = Placement()


class Guarded:
    """An array between two guard bands, which also fill any gaps between its elements."""

    def __init__(self, values, placement=DENSE):
        self.shape, self.dtype, self.placement = values.shape, values.dtype, placement
        self._order = placement.order or tuple(range(values.ndim))
        self._steps = placement.steps or (1,) * values.ndim
        if placement.repeated is not None:
            values = values.take([0], placement.repeated)
        self._spans = [n * abs(step) for n, step in zip(values.shape, self._steps, strict=True)]
        self._stored_shape = [self._spans[axis] for axis in self._order]
        if placement.margin and values.ndim:
            self._stored_shape[-1] += placement.margin
        elements = prod(self._stored_shape) + placement.shift + 2 * GUARD_ELEMENTS
        self.memory = garbage(elements * self.dtype.itemsize)
        self._distinct(self.memory)[...] = values

    @staticmethod
    def unwritten(shape, dtype, placement=DENSE):
        """An array that holds the same bytes as its guard bands."""
        return Guarded(garbage(prod(shape) * dtype.itemsize).view(dtype).reshape(shape), placement)

    @property
    def values(self):
        """In float64, or complex128."""
        return self.view(self.memory).astype(complex if self.dtype.kind == "c" else float)

    def copy_of_memory(self):
        memory = garbage(self.memory.size)
        memory[:] = self.memory
        return memory

    def view(self, memory, library=np):
        """The array within a copy of `self.memory`. The library is NumPy or CuPy."""
        array = self._distinct(memory)
        return array if array.shape == self.shape else library.broadcast_to(array, self.shape)

    def guards_are_intact(self, memory):
        restored = memory.copy()
        self._distinct(restored)[...] = self._distinct(self.memory)
        return np.array_equal(restored, self.memory)

    def _distinct(self, memory):
        """The view before any broadcasting."""
        first = GUARD_ELEMENTS + self.placement.shift
        stored = memory.view(self.dtype)[first : first + prod(self._stored_shape)]
        if not self.shape:
            return stored.reshape(())
        stored = stored.reshape(self._stored_shape).transpose(np.argsort(self._order).tolist())
        stored = stored[tuple(slice(span) for span in self._spans)]
        return stored[tuple(slice(None, None, step) for step in self._steps)]
