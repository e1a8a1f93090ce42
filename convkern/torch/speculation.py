"""Compiles the layers that seem to come next, while a first call waits for its own kernels.

A guess only warms the cache of kernels. No pass is kept for it, and the real call plans as ever.
"""

import threading
import time
from collections import deque
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from convkern.arch.target import Target
from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.jit import cache
from convkern.jit.background import Urgency, compile_soon, drop_guesses
from convkern.runtime.libraries import Shape
from convkern.torch import foresight, passes, rehearsal
from convkern.torch.foresight import Guess
from convkern.torch.layer import Layer, remember
from convkern.torch.passes import Pass
from convkern.torch.steps import checked, planned
from convkern.tuning import sharing

GUESSES_PER_CORE = 2
"""How many wrong guesses each spare core may take, beyond one for each real layer."""


@dataclass
class _History:
    shapes: deque[Shape] = field(default_factory=lambda: deque(maxlen=foresight.REACH))
    """Those of the latest images that new layers took and gave."""
    sources: dict[Hashable, Sequence[str]] = field(default_factory=dict)
    """The kernels of each layer that was guessed, or none once it has been called."""
    credit: int = 0
    """A real layer that needs compiling earns one. A guess that does costs one until it is met."""


_history = _History()
_lock = threading.Lock()


def look_ahead(layer: Layer, forward: Pass, w_dtype: DType) -> None:
    """Is told of each new layer just before it runs. `w_dtype` is that of the module's weights."""
    if not forward.plan or rehearsal.is_on():  # `prepare` has no need to guess.
        return
    if _lock.acquire(blocking=False):  # One thread's guesses fill the cores.
        try:
            with suppress(Exception):  # Whatever a model holds, its real calls must go on.
                _look_ahead(layer, forward, w_dtype)
        finally:
            _lock.release()


def _look_ahead(layer: Layer, forward: Pass, w_dtype: DType) -> None:
    _history.shapes += foresight.shapes_of(layer)
    is_borne_out = bool(_history.sources.get(key := _key(layer)))
    must_wait = not _are_done(forward.compiling)
    _history.credit += 2 if is_borne_out else must_wait
    remember(_history.sources, key, ())
    if must_wait and not layer.options.tune:
        target = passes.target_of(layer.device)
        assert forward.plan and target
        sources, began = [each.source for each in forward.plan.kernels], time.perf_counter()
        wanted = compile_soon(sources, target.architecture, Urgency.NOW)
        _guess_until_done(wanted, layer, w_dtype, target)
        passes.note_waiting(time.perf_counter() - began)


def _guess_until_done(
    wanted: Sequence[Future[None]], layer: Layer, w_dtype: DType, target: Target
) -> None:
    """Earlier guesses stay in the queue only if they still follow from what has been seen."""
    drop_guesses()
    allowance = GUESSES_PER_CORE * (cache.usable_cpus() - 1)
    for guess in foresight.layers_after(layer, _history.shapes) if allowance else ():
        if (key := _key(guess.layer)) in _history.sources:
            compile_soon(_history.sources[key], target.architecture, Urgency.GUESSED)
        elif _history.credit + allowance > 0 and not _are_done(wanted):
            sources = _sources(guess, w_dtype, target)
            is_started = bool(compile_soon(sources, target.architecture, Urgency.GUESSED))
            remember(_history.sources, key, sources if is_started else ())
            _history.credit -= is_started


def _sources(guess: Guess, w_dtype: DType, target: Target) -> list[str]:
    """Those of its forward pass, or none if the library would refuse it."""
    layer = guess.layer
    bias = Tensor.dense("bias", w_dtype, layer.y_shape[1:2]) if guess.has_bias else None
    with sharing.uncounted(), suppress(TypeError, ValueError):
        plans = planned(map(checked, layer.forward_steps(w_dtype, bias)), target, layer.options)
        return [kernel.source for plan, _ in plans for kernel in plan.kernels]
    return []


def _are_done(futures: Sequence[Future[None]]) -> bool:
    return all(each.done() for each in futures)


def _key(layer: Layer) -> Hashable:
    """It leaves out the strides, as those of an axis of length 1 cannot be guessed."""
    outline = layer.x.dtype, layer.x.shape, layer.w.shape, layer.channels_last.y
    return *outline, layer.geometry, layer.device, layer.options
