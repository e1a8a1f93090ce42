"""Softmax and its kin in float32, beside PyTorch on the GPU, and SciPy too on the CPU."""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from statistics import geometric_mean, median

import convkern as ck
from bench.figures import Figure
from bench.rows import Row
from bench.standalone import Standalone
from convkern.ops.softmax.native import thread_count
from convkern.profiler.arrays import relative_error, rotation
from convkern.runtime import driver, timer
from convkern.runtime.libraries import Array

SHAPES = {
    "65536x1000": ((65536, 1000), 1),
    "215^3/last": ((215, 215, 215), 2),
    "215^3/middle": ((215, 215, 215), 1),
    "256x20000": ((256, 20_000), 1),
    "4096x131072": ((4096, 131_072), 1),
    "32x21x512x512": ((32, 21, 512, 512), 1),
    "4x4000000": ((4, 4_000_000), 1),
}
"""Each with its axis."""
TOLERANCE = 1e-6
CHECKED = 4
"""Of the entries along the first axis."""
HOST_SAMPLES, HOST_SECONDS = 9, 1.0
"""A call on the CPU is timed so often, or for so long."""
SETTLING_SECONDS = 0.05
"""For the threads of one library to stop spinning before the next is timed."""


def on_gpu(function: str, name: str) -> Row:
    import torch

    ours, peer, arrays = _prepared(function, name, "cuda:0")
    error = _checked(ours(*arrays), peer, arrays)
    device = driver.device(0)
    turns = cycle(rotation(arrays, device.attribute("L2_CACHE_SIZE")))
    calls = [partial(lambda call: call(*next(turns)), each) for each in (ours, peer)]
    timing, peer_timing = timer.measure(calls, device, torch.cuda.current_stream().cuda_stream)
    return Row(
        name,
        algorithm=str(ck.plan(ours.func, *arrays, **ours.keywords).algorithm),
        error=error,
        seconds=timing.seconds,
        spread=timing.spread,
        peer_seconds=peer_timing.seconds,
        others={"TB/s": (len(arrays) + 1) * arrays[0].nbytes / timing.seconds / 1e12},
    )


def on_cpu(name: str) -> Row:
    import torch
    from scipy import special

    torch.set_num_threads(threads := thread_count())
    ours, peer, (tensor,) = _prepared("softmax", name, "cpu")
    x = tensor.numpy()
    error = _checked(torch.from_numpy(ours(x)), peer, [tensor])
    seconds = _host_seconds(partial(ours, x))
    against_scipy = _host_seconds(partial(special.softmax, x, **ours.keywords)) / seconds
    return Row(
        name,
        error=error,
        seconds=seconds,
        peer_seconds=_host_seconds(partial(peer, tensor)),
        others={"against SciPy": against_scipy, "threads": threads},
    )


def _prepared(
    function: str, name: str, device: str
) -> tuple["partial[Array]", Callable[..., Array], list[Array]]:
    """Our call, PyTorch's, and the tensors that both take."""
    import torch

    (shape, axis), forward = SHAPES[name], function.removesuffix("_grad")
    normal = partial(torch.randn, shape, device=device, generator=torch.Generator(device))
    ours, peer = partial(getattr(ck, function), axis=axis), getattr(torch, forward)
    if function == forward:
        return ours, partial(peer, dim=axis), [normal()]
    backward = getattr(torch, f"_{forward}_backward_data")
    return ours, lambda y, dy: backward(dy, y, axis, y.dtype), [peer(normal(), axis), normal()]


def _checked(result: Array, peer: Callable[..., Array], arrays: list[Array]) -> float:
    sample = [i * (len(result) - 1) // (CHECKED - 1) for i in range(CHECKED)]
    error = relative_error(result[sample], peer(*(each[sample].double() for each in arrays)))
    if not error <= TOLERANCE:
        raise ArithmeticError(f"error {error:.1e}, over {TOLERANCE:.0e}")
    return error


def _host_seconds(call: Callable[[], object]) -> float:
    time.sleep(SETTLING_SECONDS)
    times: list[float] = []
    while len(times) < HOST_SAMPLES and sum(times) < HOST_SECONDS:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return median(times)


_ALL = [*SHAPES]
_AGAINST_PYTORCH = [
    Figure("against PyTorch, geometric mean", geometric_mean, "ratio", _ALL),
    Figure("against PyTorch, least", min, "ratio", _ALL),
]
_BANDWIDTH = [
    Figure(f"TB/s on {name}", min, "TB/s", [name]) for name in ("65536x1000", "32x21x512x512")
]
_AGAINST_SCIPY = [
    Figure("against SciPy, geometric mean", geometric_mean, "against SciPy", _ALL),
    Figure("against SciPy, least", min, "against SciPy", _ALL),
]

EXPERIMENTS = [
    *(
        Standalone(
            function.replace("_", "-"),
            dict.fromkeys(SHAPES, partial(on_gpu, function)),
            _AGAINST_PYTORCH + _BANDWIDTH,
        )
        for function in ("softmax", "log_softmax", "softmax_grad", "log_softmax_grad")
    ),
    Standalone("softmax-cpu", dict.fromkeys(SHAPES, on_cpu), _AGAINST_PYTORCH + _AGAINST_SCIPY),
]
