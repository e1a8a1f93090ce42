"""A complex tensor as a real one with longer axes (see `templates/prepass/signed_sums.cu`)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from convkern.ir.contraction import Linear, merge_axes
from convkern.ir.dim import Dim, ceil_div
from convkern.ir.program import Launch, Program
from convkern.ir.tensor import Tensor
from convkern.kernels.addressing import Walk, may_overflow

THREADS, ITEMS = 256, 4


def real_view(tensor: Tensor, axis: int) -> Tensor | None:
    """The view with each element's parts as neighbours along an axis, if the strides allow it."""
    if tensor.shape[axis] > 1 and tensor.strides[axis] != 1:
        return None
    real = tensor.as_real()
    shape, strides = [*real.shape[:-1]], [*real.strides[:-1]]
    shape[axis], strides[axis] = 2 * shape[axis], 1
    return replace(real, shape=(*shape,), strides=(*strides,))


class Entry(NamedTuple):
    """One of the real values that stand for a complex element."""

    place: tuple[int, ...]
    """Its index among them, 0 or 1, along each doubled axis."""
    part: int
    sign: int = 1


@dataclass(frozen=True)
class RealCopy:
    """A workspace buffer that stands for a complex tensor, with some axes twice as long."""

    original: Tensor
    doubled: tuple[int, ...]
    entries: tuple[Entry, ...]

    @cached_property
    def real(self) -> Tensor:
        """It keeps the original's memory order, and any other axis that is broadcast."""
        shape = [n * 2 if i in self.doubled else n for i, n in enumerate(self.original.shape)]
        stored = [n if i in self._order else 1 for i, n in enumerate(shape)]
        name, dtype = f"real {self.original.name}", self.original.dtype.real
        return replace(Tensor.dense(name, dtype, stored, self._order), shape=(*shape,))

    @property
    def moved_bytes(self) -> int:
        return self.original.stored_bytes + self.real.stored_bytes

    def fill(self) -> Program:
        """Writes the copy, from the original."""
        sums = {self._offset(each): [(each.sign, each.part)] for each in self.entries}
        return self._program(self.original, self.real, sums)

    def drain(self) -> Program:
        """Writes each part of the original, as the signed sum of its entries in the copy."""
        sums = {
            part: [(each.sign, self._offset(each)) for each in self.entries if each.part == part]
            for part in (0, 1)
        }
        return self._program(self.real, self.original, sums)

    @cached_property
    def _order(self) -> list[int]:
        """The axes that the copy stores, outermost first."""
        shape, strides = self.original.shape, self.original.strides
        stored = (i for i, n in enumerate(shape) if strides[i] or not n or i in self.doubled)
        return sorted(stored, key=lambda i: (-abs(strides[i]), -shape[i]))

    def _offset(self, entry: Entry) -> int:
        pairs = zip(entry.place, self.doubled, strict=True)
        return sum(index * self.real.strides[axis] for index, axis in pairs)

    def _elements(self, tensor: Tensor) -> Linear:
        """Where each complex element starts, in real values, in the original or in the copy."""
        in_pairs = self.doubled if tensor == self.real else self._order
        return Linear({f"{i}": tensor.strides[i] * (1 + (i in in_pairs)) for i in self._order})

    def _program(
        self, source: Tensor, target: Tensor, sums: Mapping[int, Sequence[tuple[int, int]]]
    ) -> Program:
        """`sums` has, for each offset from an element of the target, its signs and offsets."""
        forms = self._elements(source), self._elements(target)
        sizes: dict[str, Dim] = {f"{i}": self.original.shape[i] for i in self._order}
        count, reads = (
            prod(sizes.values()),
            sorted({at for each in sums.values() for _, at in each}),
        )
        wide = may_overflow(forms, sizes, [count])
        axes = merge_axes((*sizes,), sizes, forms)
        launch = Launch(
            "prepass/signed_sums.cu",
            dict(dtype=self.real.dtype, elements=Walk.over(forms, sizes, axes), count=count)
            | dict(items=ITEMS, reads=(*reads,), writes=(*sums,), sums=sums),
            {"source": source.name, "target": target.name},
            ceil_div(count, THREADS * ITEMS),
            THREADS,
            wide=wide,
            is_loose=True,
            pdl=True,
        )
        return Program((launch,) if count else (), {self.real.name: self.real.stored_bytes})
