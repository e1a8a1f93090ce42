"""The kernels of the problems that are not contractions."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from convkern.kernels import softmax
from convkern.kernels.algorithm import Algorithm
from convkern.kernels.linalg import eigh, qr
from convkern.kernels.program import Launch
from convkern.problems.companion import Companion
from convkern.problems.linalg import Eigh, Qr
from convkern.problems.softmax import Softmax
from convkern.problems.target import Target
from convkern.selection.check_linalg import check_factors
from convkern.selection.check_softmax import check_softmax


class Kernels(NamedTuple):
    candidates: Callable[[Any, Target], Iterator[Algorithm]]
    check: Callable[[Any, Target], Launch]
    """It reads the problem's tensors, of which the outputs started as NaN. To "verdict", each of
    its threads writes two `u32`: how many elements it found to be NaN, and how many wrong."""


KERNELS: dict[type[Companion], Kernels] = {
    Eigh: Kernels(eigh.candidates, check_factors),
    Qr: Kernels(qr.candidates, check_factors),
    Softmax: Kernels(softmax.candidates, check_softmax),
}
