"""What `bench.streaming` measures. Run with a size in GiB, it reports its own host memory."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import cupy
import numpy as np

import convkern as ck
from convkern.runtime.libraries import Array
from convkern.streaming.gpu import GpuProcessor
from convkern.streaming.staging import Stager, thread_count

GIB = 2**30
LIMIT = GIB
IMAGE = (64, 64, 64)
"""1 MiB of float32."""
PLAIN_PIECE = 128
REPEATS = 3

Network = Callable[[Array], Array]


def times(layers: int, new_result: bool) -> dict[str, float]:
    x, fn = images(8), network(layers)
    out = None if new_result else images(8)
    sample, lengths, free = x[_sampled(x)], [], []

    def watched(piece: Array) -> Array:
        result = fn(piece)
        lengths.append(len(piece))
        free.append(cupy.cuda.runtime.memGetInfo()[0])
        return result

    def destination() -> Array:
        return np.empty_like(x) if out is None else out

    stream = partial(ck.map_chunks, x=x, memory_limit=LIMIT, out=out, progress=False)
    cupy.get_default_memory_pool().free_all_blocks()
    before = cupy.cuda.runtime.memGetInfo()[0]
    _check(stream(watched), sample, fn)
    fn(piece := cupy.asarray(x[: lengths[-2]]))

    def compute() -> None:
        for _ in range(len(x) // len(piece)):
            fn(piece)

    return {
        "whole_seconds": _seconds(partial(stream, fn)),
        "plain_seconds": _seconds(lambda: _plain_loop(fn, x, destination()), repeats=1),
        "compute_seconds": _seconds(compute, 1) * len(x) / (len(x) - len(x) % len(piece)),
        "device_gib": (before - min(free)) / GIB,
        **copies_alone(x, destination),
    }


def host_memory(gib: int) -> dict[str, float]:
    x, fn = images(gib), network(3)
    sample = x[_sampled(x)]
    ck.map_chunks(fn, x, memory_limit=LIMIT, out=x, progress=False)
    _check(x, sample, fn)
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {"host_gib": (1024 * int(peak_kib) - x.nbytes) / GIB}


def images(gib: int) -> Array:
    """No two are equal."""
    x = np.empty((1024 * gib, *IMAGE), np.float32)
    noise = np.random.default_rng(0).standard_normal((16, *IMAGE), np.float32)

    def fill(start: int) -> None:
        np.add(noise, start / len(x), out=x[start : start + len(noise)])

    _in_threads(fill, range(0, len(x), len(noise)), thread_count(1))
    return x


def network(layers: int) -> Network:
    shape, random = (layers, IMAGE[0], IMAGE[0], 3, 3), np.random.default_rng(1)
    scale = (2 / (9 * IMAGE[0])) ** 0.5  # Keeps the size of the values from layer to layer.
    weights = [*map(cupy.asarray, scale * random.standard_normal(shape, np.float32))]

    def fn(x: Array) -> Array:
        for w in weights:
            x = ck.conv2d(x, w, padding=1, activation="relu")
        return x

    return fn


def copies_alone(x: Array, destination: Callable[[], Array]) -> dict[str, float]:
    gpu, size = GpuProcessor(None), PLAIN_PIECE
    gpu.prepare()
    starts, on_device = range(0, len(x), size), cupy.asarray(x[:size])
    pinned = cupy.cuda.PinnedMemory(on_device.nbytes)

    def bare(upward: bool) -> None:
        ends = on_device.data.ptr, pinned.ptr
        target, source = ends if upward else ends[::-1]
        _in_threads(lambda _: gpu.copy(target, source, on_device.nbytes, upward), starts, 2)

    def upload() -> None:
        _in_threads(lambda start: stager.upload(x[start : start + size]), starts, 4)

    def download() -> Array:
        out = destination()
        _in_threads(lambda start: stager.download(on_device, out[start : start + size]), starts, 4)
        return out

    def both() -> Array:
        with ThreadPoolExecutor(1) as thread:
            uploading, out = thread.submit(upload), download()
            uploading.result()
        return out

    with closing(Stager(gpu, thread_count(1))) as stager:
        return {
            "upload_seconds": _seconds(upload),
            "download_seconds": _seconds(download),
            "both_copies_seconds": _seconds(both, 2),
            "bare_transfer_seconds": max(_seconds(partial(bare, up), 1) for up in (True, False)),
        }


def _plain_loop(fn: Network, x: Array, out: Array) -> Array:
    for start in range(0, len(x), PLAIN_PIECE):
        piece = slice(start, start + PLAIN_PIECE)
        fn(cupy.asarray(x[piece])).get(out=out[piece])
    return out


def _seconds(work: Callable[[], object], repeats: int = REPEATS) -> float:
    """The lower median. A result is freed off the clock."""
    samples = []
    for _ in range(repeats):
        cupy.cuda.runtime.deviceSynchronize()
        began = time.perf_counter()
        result = work()
        cupy.cuda.runtime.deviceSynchronize()
        samples.append(time.perf_counter() - began)
        del result
    return statistics.median_low(samples)


def _in_threads(work: Callable[[int], object], items: Sequence[int], threads: int) -> None:
    def discard(item: int) -> None:
        work(item)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(discard, items))


def _sampled(x: Array) -> Array:
    return np.linspace(0, len(x) - 1, PLAIN_PIECE).astype(int)


def _check(result: Array, sample: Array, fn: Network) -> None:
    """Against one call on images from all over the array."""
    expected = fn(cupy.asarray(sample)).get()
    error = np.linalg.norm(result[_sampled(result)] - expected) / np.linalg.norm(expected)
    if not error < 1e-5:
        raise RuntimeError(f"the streamed result is off by {error:.1e}")


if __name__ == "__main__":
    print(json.dumps(host_memory(int(sys.argv[1]))))
