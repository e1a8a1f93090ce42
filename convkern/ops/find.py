"""The search among all algorithms of a call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from convkern.ops import dispatch, fusion
from convkern.ops.call import Call
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array
from convkern.tuning.options import current_options
from convkern.tuning.progress import progress_bar

if TYPE_CHECKING:  # The search is imported by its first use.
    from convkern.tuning.tuner import Measurement, Outcome


def find(function: Callable[..., Array], /, *args: Any, **kwargs: Any) -> "list[Measurement]":
    """Check and time every algorithm for `function(*args, **kwargs)` under the current options.

    The winner is stored, and later calls of this shape run it, in new processes too. The arrays
    are neither read nor written. An algorithm that fails is left out, with a `RuntimeWarning`.

    Returns:
        The fastest first, each with its `.algorithm` and the `.seconds` that it takes on the
        device. Where the host takes longer over a call than that, fewer launches rank higher.
    """
    call = call_of(function, *args, **kwargs)
    return tune_call(call, function.__name__, thorough=True).ranking


def tune_call(call: Call, title: str, *, thorough: bool) -> "Outcome":
    """Tunes a call whether or not it has a winner, and shows the progress under a title."""
    from convkern.tuning.tuner import tune

    call = fusion.traced(call).adopted()
    problem, options = call.describe().problem, dispatch.effective(call, current_options())
    if call.algorithm is not None:
        raise ValueError(f"algorithm must be None for find, got {call.algorithm!r}")
    if (gpu := dispatch.gpu_of(call)) is None:
        first = call.operation.arrays[0]
        raise TypeError(f"find times GPU kernels, but {first} is a NumPy array: pass CUDA arrays")
    if gpu.is_capturing():
        raise RuntimeError("find cannot time kernels while a CUDA graph is being captured")
    with progress_bar(title) as report:
        outcome = tune(problem, gpu, options, thorough=thorough, report=report)
    dispatch.retire_runners(problem)
    return outcome
