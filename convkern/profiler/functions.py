"""The profile of a function that is not the library's: a user's kernel, or a PyTorch call."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from convkern.arch.target import Pipe
from convkern.ir.dtype import COMPLEX_DTYPES, DTYPES, DType
from convkern.profiler.function_timer import time_function
from convkern.profiler.peaks import peak, pipes
from convkern.profiler.rates import Rates, as_text
from convkern.runtime import driver
from convkern.runtime.libraries import Array, DeviceLibrary, library_of

_FLOATS = DTYPES | COMPLEX_DTYPES


@dataclass(frozen=True)
class FunctionReport:
    """It has the public attributes of a `Report`. Those that need `flops` are None without."""

    rates: Rates
    """They leave the operations out where the pipe's peak is not known."""
    flops: int
    notes: tuple[str, ...]
    peer_seconds = None

    @property
    def seconds(self) -> float:
        return self.rates.seconds

    @property
    def flops_per_second(self) -> float | None:
        return self.flops / self.seconds or None

    @property
    def efficiency(self) -> float | None:
        return self.rates.efficiency or None

    def __str__(self) -> str:
        notes = (("Note", note) for note in self.notes)
        return as_text([self.rates.time_line(), *self.rates.rate_lines(), *notes])


def measure_function(
    function: Callable[..., object],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    flops: int = 0,
    bytes: int = 0,
) -> FunctionReport:
    if not driver.gpu_count():
        raise RuntimeError("profile times GPU work, but there is no GPU, or no driver for it")
    arrays = [*_cuda_arrays([*args, *kwargs.values()])]
    device = driver.device(_ordinal({ordinal for ordinal, _ in arrays}))
    with device.current():
        streams = _current_streams(device.ordinal)
        if any(map(driver.is_capturing, streams)):
            raise RuntimeError("profile cannot time kernels while a CUDA graph is being captured")
        timing, doubts = time_function(partial(function, *args, **kwargs), device, streams)
    dtype = _narrowest(array for _, array in arrays)
    pipe = _pipe(dtype or DType.FLOAT32, flops / timing.seconds, device)
    peaks = peak(device, pipe), peak(device, None)
    unrated = flops and _eight_bit_type([array for _, array in arrays], dtype)
    rates = Rates(timing.seconds, timing.spread, 0 if unrated else flops, bytes, pipe, 1, *peaks)
    for doubt in doubts:
        warnings.warn(doubt, RuntimeWarning, stacklevel=3)
    notes = [*doubts, *_notes(rates, flops, dtype, device)]
    if unrated:
        rate = flops / timing.seconds / 1e12
        notes.append(f"That is {rate:.2f} TOP/s, but the peak for {unrated} is not known.")
    return FunctionReport(rates, flops, (*notes,))


def _cuda_arrays(values: Iterable[object]) -> Iterator[tuple[int, Array]]:
    """Each array with its GPU, from tuples and lists too, as a `RawKernel` takes them so."""
    for value in values:
        if isinstance(value, tuple | list):
            yield from _cuda_arrays(value)
        elif isinstance(library := library_of(type(value)), DeviceLibrary):
            ordinal = library.device(value) if getattr(value, "is_cuda", True) else None
            yield from [] if ordinal is None else [(ordinal, value)]


def _ordinal(of_arrays: set[int]) -> int:
    if len(of_arrays) > 1:
        raise ValueError(f"profile times one GPU, but the arrays are on GPUs {sorted(of_arrays)}")
    try:
        return of_arrays.pop() if of_arrays else int(driver.call("cuCtxGetDevice"))
    except driver.NoContextError:  # This thread has not used a GPU yet.
        return 0


def _current_streams(ordinal: int) -> list[int]:
    """CuPy and PyTorch each have their own, and the arguments do not tell which will launch."""
    streams = []
    if cupy := sys.modules.get("cupy"):
        streams.append(cupy.cuda.get_current_stream(ordinal).ptr)
    if torch := sys.modules.get("torch"):
        cuda = torch.cuda
        streams.append(cuda.current_stream(ordinal).cuda_stream if cuda.is_initialized() else 0)
    return [*dict.fromkeys(streams)] or [0]


def _narrowest(arrays: Iterable[Array]) -> DType | None:
    """The type of the factors, as sums and results are no narrower."""
    floats = (_FLOATS[label].real for label in map(_label, arrays) if label in _FLOATS)
    return min(floats, key=lambda dtype: dtype.itemsize, default=None)


def _eight_bit_type(arrays: Iterable[Array], narrowest: DType | None) -> str | None:
    """Beside floating-point arrays, one of int8 is more likely a mask than a factor."""
    prefixes = ("float8",) if narrowest else ("float8", "int8")
    return next((label for label in map(_label, arrays) if label.startswith(prefixes)), None)


def _label(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


def _pipe(dtype: DType, flops_per_second: float, device: driver.Device) -> Pipe:
    """The slowest pipe for a type that is fast enough to have done the work."""
    suited = [dtype.fma_pipe, dtype.tensor_pipe] + [Pipe.HALF] * (dtype is DType.FLOAT32)
    present = [pipe for pipe in suited if pipe in pipes(device.target)]
    *slower, fastest = present[-1:] if dtype.is_half else present
    return next((p for p in slower if peak(device, p).per_second >= flops_per_second), fastest)


def _notes(rates: Rates, flops: int, dtype: DType | None, device: driver.Device) -> Iterator[str]:
    if rates.flops:
        basis = f"the arguments' {dtype.label}" if dtype else "float32, as no argument says"
        yield f"The pipe is inferred from the rate and from {basis}."
    if not (flops and rates.bytes):
        yield "Pass flops and bytes for the share of the peak and of the whole roofline."
    is_cached = rates.bytes <= device.attribute("L2_CACHE_SIZE")
    if rates.bytes and is_cached:
        yield "The bytes fit in the L2 cache, where repeated calls find them faster than in memory."
    if rates.efficiency > 1 or (rates.share_of_bandwidth > 1 and not is_cached):
        yield "That is more than this GPU can do: check flops and bytes."
