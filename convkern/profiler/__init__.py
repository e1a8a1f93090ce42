"""How near the peak a call runs, why not nearer, and how it stands against its peer."""

from collections.abc import Callable
from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any

from convkern.ops.public import call_of, is_public

if TYPE_CHECKING:  # The profiler is imported by its first use.
    from convkern.profiler.functions import FunctionReport
    from convkern.profiler.report import Report


def profile(
    function: Callable[..., object],
    /,
    *args: Any,
    flops: float | None = None,
    bytes: float | None = None,
    **kwargs: Any,
) -> "Report | FunctionReport":
    """Time `function(*args, **kwargs)` on the GPU.

    One of the library's functions is also checked, under the current options, and timed beside its
    peer. Its arrays are read, and none is written: not even `out`.

    Any other function must launch on CuPy's or PyTorch's current stream. It is called many times
    on the same arguments, and writes whatever it writes.

    Args:
        flops: The operations of one call, with two for a multiply-add.
        bytes: What one call must read and write. The library's functions know both of their own.

    Returns:
        A report to print, with `.seconds`, `.flops_per_second`, `.efficiency` (the share of the
        peak of the pipe in use) and `.peer_seconds` (None if cuDNN or cuBLAS was not run).
    """
    from convkern.profiler.functions import measure_function
    from convkern.profiler.measure import measure

    if not callable(function):
        kind = type(function).__name__
        raise TypeError(f"profile takes a function and then its arguments, not a {kind}")
    counts = _counts(flops=flops, bytes=bytes)
    if is_public(function):
        return replace(measure(call_of(function, *args, **kwargs)), **counts)
    return measure_function(function, args, kwargs, **counts)


def _counts(**given: Any) -> dict[str, Any]:
    """Those that say something, as integers."""
    for name, value in given.items():
        if isinstance(value, bool) or not isinstance(value, Real | None):
            raise TypeError(f"{name} must be a number, got {type(value).__name__}")
        if value and not (isfinite(value) and float(value) >= 1):
            raise ValueError(f"{name} must be a count, got {value}")
    return {name: int(value) for name, value in given.items() if value}
