"""How near the peak a call runs, why not nearer, and how it stands against its peer."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from convkern.ops.public import call_of
from convkern.runtime.libraries import Array

if TYPE_CHECKING:  # The profiler is imported by its first use.
    from convkern.profiler.report import Report


def profile(function: Callable[..., Array], /, *args: Any, **kwargs: Any) -> "Report":
    """Time and check `function(*args, **kwargs)` under the current options, beside its peer.

    The arrays are read, and none is written: not even `out`.

    Returns:
        A report to print, with `.seconds`, `.flops_per_second`, `.efficiency` (the share of the
        peak of the pipe in use) and `.peer_seconds` (None if cuDNN or cuBLAS could not be run).
    """
    from convkern.profiler.measure import measure

    return measure(call_of(function, *args, **kwargs))
