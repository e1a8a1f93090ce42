"""One thread's work: a piece goes up, through the function and down, and then the next."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Number
from typing import NamedTuple

import numpy as np

from convkern.ir.dim import ceil_div
from convkern.runtime.libraries import Array
from convkern.streaming.devices import Arena, Processor, Queue
from convkern.streaming.job import Job
from convkern.streaming.pieces import Piece, empty
from convkern.streaming.staging import Stager
from convkern.tuning.options import options


class SliceTooLargeError(MemoryError):
    """One slice has run out of memory, so there is nothing left to halve."""


class Station(NamedTuple):
    """What the lanes of one entry of `devices` have in common."""

    device: Processor
    stager: Stager
    queue: Queue


class Lane:
    def __init__(self, job: Job, station: Station, share: int, length: int) -> None:
        self._job, self._share = job, share
        self._device, self._stager, self._queue = station
        self._length = length
        """The most slices that it tries at once."""

    def run(self, pieces: Iterable[Piece]) -> None:
        """Does the pieces in turn, and hands any failure to the job."""
        try:
            with self._at_work() as arena:
                for piece in pieces:
                    while piece:
                        piece = piece[self._advance(piece, arena) :]
        except BaseException as error:
            self._job.stop(error)

    def run_first(self) -> int:
        """Does the job's first piece, and returns its length. Even an empty array has one."""
        with self._at_work() as arena:
            return self._advance(range(self._job.cut.length), arena)

    @contextmanager
    def _at_work(self) -> Iterator[Arena]:
        self._device.use()
        arena = self._device.arena(self._share, self._queue)
        with options(**self._job.options._asdict()), arena:
            try:
                yield arena
            except BaseException as error:
                _drop_locals(error)
                raise

    def _advance(self, slices: Piece, arena: Arena) -> int:
        """Does as many of the first slices as fit, and returns how many."""
        job, piece = self._job, slices[: self._length]
        try:
            while (parts := self._attempt(piece)) is None:
                arena.trim()
                self._length = ceil_div(len(piece), 2)
                piece = piece[: self._length]
            self._deliver(piece, parts)
        except BaseException as error:
            error.add_note(f"map_chunks failed at {job.cut.name(piece)}, on {self._device.name}")
            raise
        return len(piece)

    def _deliver(self, piece: Piece, parts: list[Array]) -> None:
        job, targets = self._job, self._job.results.targets(piece)
        if job.in_place:
            self._stager.download_all_or_none(parts, targets, job.overwriting(piece))
            return
        for part, target in zip(parts, targets, strict=True):
            self._stager.download(part, target)
        job.finish(piece, targets)

    def _attempt(self, piece: Piece) -> list[Array] | None:
        """The results on the device, or None if the piece is to be halved."""
        self._job.begin(piece)
        try:
            return self._compute(piece)
        except MemoryError as error:
            _drop_locals(error)
            if len(piece) > 1:
                return None
            raise SliceTooLargeError(
                f"one slice of x along axis {self._job.cut.axis} is too large for memory_limit or "
                f"for {self._device.name}, with what fn makes of it and a share of "
                f"{self._share} bytes for each piece under way: {error}"
            ) from error

    def _compute(self, piece: Piece) -> list[Array]:
        job, module = self._job, self._device.module
        inputs = [self._stager.upload(job.cut.take(array, piece)) for array in job.inputs]
        with self._queue.turn():
            job.raise_if_stopped()
            parts = self._apply(piece, inputs)
            if (size := sum(array.nbytes for array in (*inputs, *parts))) > self._share:
                raise MemoryError(f"x and the result take {size} bytes, of {self._share}")
            inputs.clear()
            # The function may return an array that its next call writes again, so a result is
            # copied even if it is dense and in the right order.
            copies = []
            for part, order in zip(parts, job.results.orders, strict=True):
                copies.append(empty(module, part.shape, part.dtype, order))
                module.copyto(copies[-1], part)
            return copies

    def _apply(self, piece: Piece, inputs: list[Array]) -> list[Array]:
        result = self._job.fn(*inputs)
        is_tuple = isinstance(result, tuple) and len(result) > 0
        parts = [self._adopt(part) for part in (result if is_tuple else [result])]
        self._job.results.check(piece, parts, is_tuple)
        return parts

    def _adopt(self, part: object) -> Array:
        is_masked = isinstance(part, np.ma.MaskedArray)
        if is_masked or not (hasattr(part, "dtype") or isinstance(part, Number)):
            raise TypeError(f"fn must return a plain array or a tuple of them, not {type(part)}")
        array = self._device.adopt(part)
        if array.dtype.hasobject:
            raise TypeError(f"fn must return arrays of numbers, not of dtype {array.dtype}")
        return array


def _drop_locals(error: BaseException) -> None:
    """Or the tracebacks would hold a piece's arrays for as long as anyone keeps the error."""
    pending, seen = [error], set()
    while pending:
        seen.add(id(error := pending.pop()))
        traceback.clear_frames(error.__traceback__)
        linked = error.__cause__, error.__context__
        pending += [other for other in linked if other is not None and id(other) not in seen]
