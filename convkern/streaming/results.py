"""What becomes of the pieces' results: they are checked, and joined or added."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convkern.runtime.libraries import Array, Shape
from convkern.streaming.arguments import Named
from convkern.streaming.pieces import Cut, HostArray, Order, Piece, empty, native, order_of


class Form(NamedTuple):
    """The shape and type of one array of the whole result."""

    shape: Shape
    dtype: np.dtype[Any]


class Results(ABC):
    """The first piece, which runs alone, settles what the results of all the others must be."""

    ordered = False
    """Whether `commit` must see the pieces in their order."""

    def __init__(self, cut: Cut, out: object, given: Named) -> None:
        """Takes the caller's `out`, and the views of it that `parse_out` has made."""
        self._cut, self._out, self._given = cut, out, given
        self._forms: list[Form] = []
        self._is_tuple = False
        self._arrays: list[HostArray] = []
        self.orders: list[Order] = []
        """How each array lies in the host's memory."""

    def check(self, piece: Piece, parts: Sequence[Array], is_tuple: bool) -> None:
        forms = [Form(self._whole_shape(piece, part.shape), native(part.dtype)) for part in parts]
        if not self._forms:
            self._check_out(forms, is_tuple)
            self._forms, self._is_tuple = forms, is_tuple
            self.orders = [*map(order_of, self._given.values() or parts)]
        if (len(forms), is_tuple) != (len(self._forms), self._is_tuple):
            raise ValueError(
                f"fn returned {_count(len(forms), is_tuple)}, "
                f"but {_count(len(self._forms), self._is_tuple)} for the first piece"
            )
        for part, form, first in zip(parts, forms, self._forms, strict=True):
            if form.shape != first.shape:
                raise ValueError(
                    f"the results' shapes disagree: fn returned shape {part.shape}, "
                    f"but the first piece's makes a whole of shape {first.shape}"
                )
            if form.dtype != first.dtype:
                raise TypeError(
                    f"the results' dtypes disagree: fn returned {form.dtype}, "
                    f"but {first.dtype} for the first piece"
                )

    @abstractmethod
    def targets(self, piece: Piece) -> list[HostArray]:
        """Where to download the results of a piece that has passed `check`."""

    @abstractmethod
    def commit(self, targets: list[HostArray]) -> None:
        """Takes the targets back, filled."""

    def whole(self) -> Array:
        if self._out is not None:
            return self._out
        return tuple(self._arrays) if self._is_tuple else self._arrays[0]

    @abstractmethod
    def _whole_shape(self, piece: Piece, shape: Shape) -> Shape: ...

    def _whole_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return dtype

    def _allocate(self) -> list[HostArray]:
        pairs = zip(self._forms, self.orders, strict=True)
        return [empty(np, shape, dtype, order) for (shape, dtype), order in pairs]

    def _check_out(self, forms: list[Form], is_tuple: bool) -> None:
        if not self._given:
            return
        given = len(self._given), isinstance(self._out, tuple)
        if given != (len(forms), is_tuple):
            raise ValueError(
                f"out is {_count(*given)}, but fn returned {_count(len(forms), is_tuple)}"
            )
        for (name, out), (shape, dtype) in zip(self._given.items(), forms, strict=True):
            if out.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {out.shape}")
            if native(out.dtype) != self._whole_dtype(dtype):
                raise TypeError(
                    f"{name} has dtype {out.dtype} but the result has dtype "
                    f"{self._whole_dtype(dtype)}, and nothing is cast"
                )


class Joined(Results):
    def targets(self, piece: Piece) -> list[HostArray]:
        self._arrays = self._arrays or [*self._given.values()] or self._allocate()
        return [self._cut.take(array, piece) for array in self._arrays]

    def commit(self, targets: list[HostArray]) -> None:
        """Does nothing, as the targets are views of the whole result."""

    def _whole_shape(self, piece: Piece, shape: Shape) -> Shape:
        axis, whole = self._cut.axis, list(shape)
        if not -len(shape) <= axis < len(shape) or shape[axis] != len(piece):
            raise ValueError(
                f"fn returned shape {shape} for a piece of length {len(piece)} along axis {axis}: "
                'a result must keep that length, unless reduce="sum"'
            )
        whole[axis] = self._cut.length
        return tuple(whole)


class Summed(Results):
    """Floats are added in double precision and rounded once, so more pieces cost no accuracy."""

    ordered = True

    def targets(self, piece: Piece) -> list[HostArray]:
        return self._allocate()

    def commit(self, targets: list[HostArray]) -> None:
        if not self._arrays:
            self._arrays = [part.astype(_accumulator(part.dtype)) for part in targets]
            return
        for total, part in zip(self._arrays, targets, strict=True):
            total += part

    def whole(self) -> Array:
        pairs = zip(self._arrays, self._forms, strict=True)
        self._arrays = [total.astype(self._whole_dtype(form.dtype)) for total, form in pairs]
        for out, array in zip(self._given.values(), self._arrays, strict=False):
            out[...] = array
        return super().whole()

    def _whole_shape(self, piece: Piece, shape: Shape) -> Shape:
        return shape

    def _whole_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Integers are widened, as by `numpy.sum`."""
        return _accumulator(dtype) if dtype.kind in "biu" else dtype


def _accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    wide = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype.kind, np.float64)
    return np.promote_types(dtype, wide)


def _count(arrays: int, is_tuple: bool) -> str:
    return f"a tuple of {arrays}" if is_tuple else "one array"
