"""An array without its data."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod

from convkern.ir.dim import Dim, Dynamic
from convkern.ir.dtype import DType

VECTOR_BYTES = 16
"""The widest load of one thread, and so the largest alignment that matters."""


@dataclass(frozen=True)
class Tensor:
    """A strided view of the memory behind the argument or workspace buffer called `name`."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The strides in elements. They may be negative or zero."""
    alignment: int = VECTOR_BYTES
    """The largest power of two, up to `VECTOR_BYTES`, that divides the address."""
    dynamic_sizes: tuple[int, ...] = ()
    dynamic_strides: tuple[int, ...] = ()
    """The axes whose sizes, and whose strides, are dynamic."""

    @staticmethod
    def dense(
        name: str, dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None
    ) -> "Tensor":
        """A tensor with no gaps, whose axes lie in memory in `order`, outermost first."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride *= shape[axis] or 1
        return Tensor(name, dtype, tuple(shape), tuple(strides))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def stored_bytes(self) -> int:
        """The bytes in memory: unlike `nbytes`, this counts a broadcast element once."""
        pairs = zip(self.shape, self.strides, strict=True)
        return prod(size for size, stride in pairs if stride) * self.dtype.itemsize

    @property
    def byte_range(self) -> tuple[int, int]:
        """The first byte and the one past the last, counted from the address."""
        if not self.size:
            return 0, 0
        moves = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(m for m in moves if m < 0), sum(m for m in moves if m > 0)
        return low * self.dtype.itemsize, (high + 1) * self.dtype.itemsize

    def widened(self) -> "Tensor":
        """The same shape and strides in the accumulator's type."""
        wide = self.dtype.accumulator
        return replace(self, dtype=wide, alignment=max(self.alignment, wide.itemsize))

    def as_real(self) -> "Tensor":
        """The view of a complex tensor with a last axis for its two parts."""
        strides = (*(2 * stride for stride in self.strides), 1)
        return replace(self, dtype=self.dtype.real, shape=(*self.shape, 2), strides=strides)

    def transpose(self, *axes: int) -> "Tensor":
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
        )

    def unsqueeze(self, axis: int) -> "Tensor":
        """The view with a new axis of one element at position `axis`, counted from the front."""
        return replace(
            self,
            shape=(*self.shape[:axis], 1, *self.shape[axis:]),
            strides=(*self.strides[:axis], 0, *self.strides[axis:]),
        )

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        """The view that NumPy's broadcasting gives. The caller has checked that there is one."""
        kept = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - self.ndim), *kept))

    def with_dynamic(self, sizes: Iterable[int], static_strides: Collection[int] = ()) -> "Tensor":
        """The same view with the given sizes, and all but the given strides, dynamic."""
        strides = (axis for axis in range(self.ndim) if axis not in static_strides)
        return replace(self, dynamic_sizes=(*sizes,), dynamic_strides=(*strides,))

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape as a kernel sees it."""
        return _marked(self.shape, self.dynamic_sizes)

    @property
    def dim_strides(self) -> tuple[Dim, ...]:
        return _marked(self.strides, self.dynamic_strides)


def _marked(values: Sequence[int], dynamic: Collection[int]) -> tuple[Dim, ...]:
    return tuple(Dynamic(value) if i in dynamic else value for i, value in enumerate(values))


def axis_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, outermost first in memory. One that is broadcast, or of length 1, stays put."""
    telling = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ranked = iter(sorted(telling, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in telling else axis for axis in range(len(shape)))
