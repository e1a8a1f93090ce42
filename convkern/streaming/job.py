"""What the threads of one call share."""

import threading
from collections.abc import Callable

from convkern.runtime.libraries import Array
from convkern.selection.options import Options
from convkern.streaming.pieces import Cut, HostArray, Piece
from convkern.streaming.results import Results


class StoppedError(Exception):
    """Ends a lane, as another has failed or the caller was interrupted."""


class Job:
    def __init__(
        self,
        fn: Callable[..., Array],
        inputs: list[HostArray],
        cut: Cut,
        results: Results,
        options: Options,
    ) -> None:
        self.fn, self.inputs, self.cut = fn, inputs, cut
        self.results, self.options = results, options
        self.finished = 0
        """How many slices are done."""
        self.failure: BaseException | None = None
        """The first."""
        self._under_way: dict[int, Piece] = {}
        """By their starts, which halving keeps."""
        self._stopped = False
        self._changed = threading.Condition()

    def begin(self, piece: Piece) -> None:
        with self._changed:
            self.go_on()
            self._under_way[piece.start] = piece

    def go_on(self) -> None:
        if self._stopped:
            raise StoppedError

    def finish(self, piece: Piece, targets: list[HostArray]) -> None:
        if self.results.ordered:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self.finished == piece.start)
            self.go_on()
        self.results.commit(targets)
        with self._changed:
            self.finished += len(self._under_way.pop(piece.start))
            self._changed.notify_all()

    def stop(self, failure: BaseException | None = None) -> None:
        with self._changed:
            if not self._stopped:
                self._stopped, self.failure = True, failure
            self._changed.notify_all()

    def position(self) -> str:
        with self._changed:
            done = f"with {self.finished} of {self.cut.length} slices done"
            if not self._under_way:
                return done
            return f"at {self.cut.name(self._under_way[min(self._under_way)])}, {done}"
