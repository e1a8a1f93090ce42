"""What the problems that are not contractions are measured against."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from convkern.problems.companion import Companion
from convkern.problems.linalg import Eigh, Qr
from convkern.problems.softmax import Softmax
from convkern.profiler import linalg
from convkern.profiler.softmax import softmax_peer
from convkern.runtime.libraries import Array


class Yardstick(NamedTuple):
    peer: Callable[..., Callable[[], Array]]
    """Takes the problem, and then its inputs as PyTorch's tensors."""
    error: Callable[[Any, Sequence[Array], Sequence[Array]], float] | None = None
    """Takes the problem, the call's inputs and its results, the arrays widened to float64. None
    compares the one result with that of the same call in float64."""


YARDSTICKS: dict[type[Companion], Yardstick] = {
    Eigh: Yardstick(linalg.eigh_peer, linalg.eigh_error),
    Qr: Yardstick(linalg.qr_peer, linalg.qr_error),
    Softmax: Yardstick(softmax_peer),
}
