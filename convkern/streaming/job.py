"""What the threads of one call share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from convkern.runtime.libraries import Array
from convkern.streaming.pieces import Cut, HostArray, Piece
from convkern.streaming.results import Results
from convkern.tuning.options import Options


class StoppedError(Exception):
    """Ends a lane, as another has failed or the caller was interrupted."""


@dataclass(eq=False)
class Job:
    fn: Callable[..., Array]
    inputs: list[HostArray]
    cut: Cut
    results: Results
    options: Options
    in_place: bool
    """Whether the results overwrite the inputs."""

    def __post_init__(self) -> None:
        self.finished = 0
        """How many of the first slices are done."""
        self.failure: BaseException | None = None
        """The error that stopped the job."""
        self._under_way: dict[int, Piece] = {}
        """The pieces under way by their starts, which halving keeps."""
        self._ahead: dict[int, int] = {}
        """The start and the stop of each piece that has finished before an earlier one."""
        self._admitted = 0
        """How many of the first slices have been allowed to overwrite the inputs."""
        self._writers = 0
        self._stopped = False
        self._changed = threading.Condition()

    def begin(self, piece: Piece) -> None:
        with self._changed:
            self.raise_if_stopped()
            self._under_way[piece.start] = piece

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise StoppedError

    def finish(self, piece: Piece, targets: list[HostArray]) -> None:
        if self.results.ordered:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self.finished == piece.start)
            self.raise_if_stopped()
        self.results.commit(targets)
        self._count(piece)

    @contextmanager
    def overwriting(self, piece: Piece) -> Iterator[None]:
        """Pieces enter in their order, and none after a stop. Many may be inside at once."""
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or self._admitted == piece.start)
            self.raise_if_stopped()
            self._admitted = piece.stop
            self._writers += 1
            self._changed.notify_all()
        try:
            yield
            self._count(piece)
        finally:
            with self._changed:
                self._writers -= 1
                self._changed.notify_all()

    def stop(self, failure: BaseException | None = None) -> None:
        with self._changed:
            if not self._stopped:
                self._stopped, self.failure = True, failure
            self._changed.notify_all()

    def halt(self) -> None:
        """Stops, and waits until nothing overwrites the inputs, however often Ctrl-C is pressed."""
        while True:
            with suppress(KeyboardInterrupt), self._changed:
                self.stop()
                self._changed.wait_for(lambda: not self._writers)
                return

    def earliest(self) -> Piece | None:
        """The first of the pieces under way."""
        with self._changed:
            return self._under_way[min(self._under_way)] if self._under_way else None

    def outcome(self) -> str:
        slices = f"the first {self.finished} of {self.cut.length} slices along axis {self.cut.axis}"
        if not self.in_place:
            return f"finished {slices}"
        return f"overwritten {slices}; those from {self._admitted} on are untouched"

    def _count(self, piece: Piece) -> None:
        with self._changed:
            del self._under_way[piece.start]
            self._ahead[piece.start] = piece.stop
            while self.finished in self._ahead:
                self.finished = self._ahead.pop(self.finished)
            self._changed.notify_all()
