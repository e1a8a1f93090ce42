"""`eigh` and `qr` in float32, beside PyTorch, CuPy and PyTorch's CPU.

The peers wait for the host, so the host's share counts on both sides: a time is the clock's, for
calls that follow each other. "lone_ratio" is for single calls that are each waited for.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import convkern as ck
from bench.figures import Figure
from bench.rows import Row, WrongResultError
from bench.standalone import Standalone
from convkern.profiler.arrays import rotation
from convkern.runtime import driver, timer

PATIENCE_SECONDS, MOST_TIMINGS, BURST = 0.1, 31, 16

Shape = tuple[int, int, int]


def measure(function: str, shape: Shape, name: str) -> Row:
    """The peer is the faster of PyTorch and CuPy."""
    import cupy
    import torch

    ours, on_cpu = getattr(ck, function), torch.randn(shape, generator=torch.manual_seed(0))
    if function == "eigh":
        on_cpu = on_cpu + on_cpu.mT
    a, device = on_cpu.cuda(), driver.device(0)
    error = _checked_error(function, a, ours(a))
    tensors = [each for (each,) in rotation([a], device.attribute("L2_CACHE_SIZE"))]
    arrays = [*map(cupy.asarray, tensors)]

    (alone, seconds), pytorch, in_cupy, cpu = (
        _seconds(callee, inputs, torch.cuda.synchronize)
        for callee, inputs in (
            (ours, arrays),
            (getattr(torch.linalg, function), tensors),
            (getattr(cupy.linalg, function), arrays),
            (getattr(torch.linalg, function), [on_cpu]),
        )
    )
    turns = cycle(arrays)
    (on_device,) = timer.measure([lambda: ours(next(turns))], device, 0)
    return Row(
        name,
        algorithm=str(ck.plan(ours, a).algorithm),
        error=error,
        seconds=seconds,
        peer_seconds=min(pytorch.in_a_run, in_cupy.in_a_run),
        others={
            "device_seconds": on_device.seconds,
            "pytorch_seconds": pytorch.in_a_run,
            "cupy_seconds": in_cupy.in_a_run,
            "cpu_ratio": cpu.in_a_run / seconds,
            "lone_ratio": min(pytorch.alone, in_cupy.alone) / alone,
        },
    )


class _Seconds(NamedTuple):
    alone: float
    in_a_run: float


def _seconds(
    function: Callable[[Any], object], inputs: list[Any], wait: Callable[[], None]
) -> _Seconds:
    """A slow function is timed twice, as its first call may allocate, and not in runs."""
    turns = cycle(inputs)

    def median(calls: int) -> float:
        times = list[float]()
        while len(times) < 2 or (sum(times[1:]) < PATIENCE_SECONDS and len(times) < MOST_TIMINGS):
            wait()
            began = time.perf_counter()
            for _ in range(calls):
                function(next(turns))
            wait()
            times.append(time.perf_counter() - began)
        return statistics.median_low(times) / calls

    alone = median(1)
    return _Seconds(alone, median(BURST) if alone * BURST < PATIENCE_SECONDS else alone)


def _checked_error(function: str, a: Any, results: tuple[Any, Any]) -> float:
    """The worst residual or loss of orthogonality of any matrix, in the Frobenius norm."""
    import torch

    first, second = (each.double() for each in results)
    q, rest = (second, first[..., None] * second.mT) if function == "eigh" else (first, second)
    norm = torch.linalg.matrix_norm
    skew = q.mT @ q - torch.eye(q.shape[-1], device=q.device)
    error = float(torch.maximum(norm(q @ rest - a) / norm(a), norm(skew)).max())
    if not error <= (bound := 10 * max(a.shape[-2:]) * torch.finfo(a.dtype).eps):
        raise WrongResultError(f"error {error:.1e}, over {bound:.1e}")
    return error


def _rows(function: str, *shapes: Shape) -> dict[str, Callable[[str], Row]]:
    return {"x".join(map(str, shape)): partial(measure, function, shape) for shape in shapes}


_QR = _rows("qr", (5000, 16, 16), (10_000, 300, 20))
_TINY = _rows("eigh", (500, 2, 2), (10_000, 3, 3))
_SMALL = _rows("eigh", (5000, 16, 16), (5000, 32, 32), (500, 64, 64))
_PAST_A_WARP = _rows("eigh", (5000, 33, 33))

EXPERIMENTS = [
    Standalone("qr", _QR, [Figure(f"seconds for {name}", max, "seconds", [name]) for name in _QR]),
    Standalone(
        "eigh",
        _TINY | _SMALL | _PAST_A_WARP,
        [
            Figure("least ratio for n up to 4", min, "ratio", [*_TINY]),
            Figure("least ratio for the rest", min, "ratio", [*_SMALL]),
            Figure("ratio to the CPU for 500x2x2", min, "cpu_ratio", ["500x2x2"]),
        ],
    ),
]
