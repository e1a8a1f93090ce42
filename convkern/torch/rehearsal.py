"""Whether this thread is going through a model for `prepare`, on tensors that have no memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

import torch

from convkern.torch.passes import Pass, Results
from convkern.torch.tensors import TORCH_TYPES

_thread = threading.local()


@contextmanager
def collecting() -> Iterator[list[list[Pass]]]:
    """Gives the passes of each call that the model makes: forward, and any that is to follow."""
    _thread.calls = []
    try:
        yield _thread.calls
    finally:
        _thread.calls = None


def is_on() -> bool:
    return getattr(_thread, "calls", None) is not None


def note(passes: list[Pass]) -> None:
    _thread.calls.append(passes)


def idle(real: Pass) -> Pass:
    """A pass that only allocates its results."""

    def run(x: torch.Tensor, *others: torch.Tensor) -> Results:
        results = filter(None, real.results)
        return (
            *(x.new_empty_strided(t.shape, t.strides, dtype=TORCH_TYPES[t.dtype]) for t in results),
        )

    twin = copy(real)
    twin.run = run
    return twin
