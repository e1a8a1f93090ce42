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
def collecting() -> Iterator[list[Pass]]:
    _thread.passes = []
    try:
        yield _thread.passes
    finally:
        _thread.passes = None


def passes() -> list[Pass] | None:
    """The passes that the model has needed so far, or None outside a rehearsal."""
    return getattr(_thread, "passes", None)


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
