"""What a call costs the host: once it is warm, and the first time."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import convkern as ck
import convkern.torch as ckt
from bench.processes import report_of
from bench.rows import Row, WrongResultError
from bench.settings import Settings
from bench.workload import DEVICE, Workload, geometry
from convkern.layers import ConvLayer, Layer

CALLERS = "cupy", "torch", "enable"
"""The library's function on either kind of array, and PyTorch's own under `enable()`."""
BURSTS = 31
CALLS_IN_A_BURST = 16
"""Far fewer than fill the launch queue, where the host would start to wait for the device."""


def warm_call(name: str, layer: Layer, settings: Settings, caller: str) -> Row:
    """`conv2d` for one of the `CALLERS`, against PyTorch's on tensors."""
    assert isinstance(layer, ConvLayer)
    workload = Workload(layer, settings).fill()
    x, w = tensors = workload.call.arrays
    if caller == "cupy":
        import cupy

        x, w = (cupy.asarray(tensor.cpu().numpy()) for tensor in tensors)
        error = workload.check(lambda *_: torch.tensor(workload.ours(x, w).get(), device=DEVICE))
    else:
        error = workload.check(workload.ours)
    ours = partial(ck.conv2d, x, w, None, *geometry(layer), precision=settings.precision)
    peer = partial(torch.nn.functional.conv2d, *tensors, None, *geometry(layer))
    burst = partial(_enabled_burst, peer, settings) if caller == "enable" else partial(_burst, ours)
    turns = [(burst(), _burst(peer)) for _ in range(BURSTS)]
    seconds, peer_seconds = map(statistics.median, zip(*turns, strict=True))
    algorithm = str(workload.plan().algorithm)
    return Row(name, algorithm=algorithm, error=error, seconds=seconds, peer_seconds=peer_seconds)


def first_call(name: str, layer: Layer, settings: Settings, cache: Path, compiles: bool) -> Row:
    """The first call of a new process, whose kernels are in the folder `cache` or else go there."""
    arguments = [layer.name, str(settings.precision), *["tuned"] * settings.tuned]
    report = report_of("bench.first_call", arguments, cache)
    if not report["error"] <= settings.tolerance:
        raise WrongResultError(f"error {report['error']:.1e}, over {settings.tolerance:.0e}")
    if bool(report["compiled"]) != compiles:
        raise WrongResultError(f"the process compiled {report['compiled']} kernels")
    return Row(name, error=report["error"], seconds=report["seconds"])


def _enabled_burst(call: Callable[[], object], settings: Settings) -> float:
    with ckt.enable(), ck.options(precision=settings.precision):
        return _burst(call)


def _burst(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    call()  # It may search or allocate, and it finds the host's caches cold after the wait.
    began = time.perf_counter()
    for _ in range(CALLS_IN_A_BURST):
        call()
    return (time.perf_counter() - began) / CALLS_IN_A_BURST
