"""The time and the error of one call on several sets of data, which need not be finite."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle

import torch

from bench.rows import Row
from bench.workload import Workload
from convkern.profiler.arrays import rotation
from convkern.runtime import driver, timer
from convkern.runtime.libraries import Array

Arrays = tuple[Array, ...]


def measure(workload: Workload, data: Sequence[Arrays]) -> Iterator[Row]:
    """A row for each set of arrays, with its time over that of the first."""
    device, algorithm = driver.device(0), str(workload.plan().algorithm)
    rotations = [cycle(rotation(each, device.attribute("L2_CACHE_SIZE"))) for each in data]
    calls = [partial(lambda turns: workload.ours(*next(turns)), turns) for turns in rotations]
    timings = timer.measure(calls, device, torch.cuda.current_stream().cuda_stream, samples=5)
    for arrays, timing in zip(data, timings, strict=True):
        before = device.fallbacks()
        error, others = _accuracy(workload, arrays)
        yield Row(
            workload.layer.name,
            algorithm=algorithm,
            error=error,
            seconds=timing.seconds,
            spread=timing.spread,
            fallbacks=device.fallbacks() - before,
            others={"slowdown": timing.seconds / timings[0].seconds, **others},
        )


def _accuracy(workload: Workload, arrays: Arrays) -> tuple[float | None, dict[str, float]]:
    """The RMS error of the finite results, each against the L2 norm of its own terms.

    On plain data that is the relative L2 error, in which an outlier would hide all other results.
    """
    sample, expected = workload.reference(*arrays)
    _, squares = workload.reference(*(array.double().square() for array in arrays))
    call = workload.call.on(*arrays)
    auto = call.run()[sample]
    ieee = call._replace(keywords=call.keywords | {"precision": "ieee"}).run()[sample]
    others = {"misplaced": float((auto.isfinite() != expected.isfinite()).sum())}
    counted = expected.isfinite() & auto.isfinite() & ieee.isfinite() & (squares > 0)
    if not counted.any():
        return None, others
    error, ieee_error = (
        float(((result - expected).square() / squares)[counted].mean().sqrt())
        for result in (auto, ieee)
    )
    return error, others | {"error_over_ieee": error / ieee_error}
