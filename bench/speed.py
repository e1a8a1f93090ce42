"""How long a layer keeps the device busy, under our kernels and under the peer's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import cycle

import torch

import convkern as ck
from bench import planning
from bench.gradients import workload_for
from bench.rows import Row
from bench.settings import Settings
from bench.workload import Function, Workload, set_up_peer
from convkern.layers import Layer
from convkern.profiler.arrays import rotation
from convkern.runtime import driver, timer
from convkern.runtime.libraries import Array
from convkern.tuning import winners

LONG_KERNEL_FLOPS = 1e11
"""From here on, a few samples agree as well as many."""


def measure(layer: Layer, settings: Settings, peers: Sequence[bool]) -> Row:
    """`peers` has each `peer_tf32` that the run wants for this call. They share one timing."""
    rows = _rows(layer, replace(settings, peer_tf32=False), (*peers,))
    return rows[peers.index(settings.peer_tf32)]


@cache
def _rows(layer: Layer, settings: Settings, peers: Sequence[bool]) -> list[Row]:
    workload, device = workload_for(layer, settings).fill(), driver.device(0)
    task = planning.task_for(layer, settings, device.target)
    if winners.recall(*task):
        raise ValueError("a stored winner would pass for the untuned choice: use another cache")
    if settings.portable:
        workload.call.keywords["algorithm"] = planning.portable(task).algorithm
    untuned = workload.plan()
    if not settings.tuned:
        return _compare(workload, peers, untuned)
    with ck.options(tune=True):
        tuned = workload.plan()
        differ = untuned.algorithm != tuned.algorithm
        rows = _compare(workload, peers, tuned, untuned if differ else None)
    seconds = rows[0].untuned_seconds or rows[0].seconds
    return [
        replace(r, untuned_algorithm=str(untuned.algorithm), untuned_seconds=seconds) for r in rows
    ]


def _compare(
    workload: Workload, peers: Sequence[bool], plan: ck.Plan, untuned: ck.Plan | None = None
) -> list[Row]:
    """Times the public call, which `plan` describes, in turns with each peer and `untuned`."""
    device = driver.device(0)
    before = device.fallbacks()
    error = workload.check(workload.ours)
    functions: list[Function] = [workload.ours, *(partial(_peer, workload, tf32) for tf32 in peers)]
    if untuned:
        workload.check(untuned)
        functions.append(untuned)
    ours, *others = _timings(workload, functions)
    rate = workload.flops / ours.seconds
    row = Row(
        workload.layer.name,
        algorithm=str(plan.algorithm),
        error=error,
        seconds=ours.seconds,
        spread=ours.spread,
        tflops=rate / 1e12,
        share_of_fma_peak=rate / device.target.fma_flops_per_second,
        untuned_seconds=others.pop().seconds if untuned else None,
        fallbacks=device.fallbacks() - before if workload.settings.precision == "auto" else None,
    )
    return [replace(row, peer_seconds=peer.seconds) for peer in others]


def _peer(workload: Workload, tf32: bool, *arrays: Array) -> Array:
    set_up_peer(tf32)
    return workload.peer(*arrays)


def _timings(workload: Workload, functions: Sequence[Function]) -> list[timer.Timing]:
    device = driver.device(0)
    # All draw on one rotation, so that none finds its input left in the cache by another.
    arrays = cycle(rotation(workload.call.arrays, device.attribute("L2_CACHE_SIZE")))

    def call(function: Function) -> None:
        function(*next(arrays))

    calls = [partial(call, function) for function in functions]
    samples = 5 if workload.layer.flops >= LONG_KERNEL_FLOPS else 9
    return timer.measure(calls, device, torch.cuda.current_stream().cuda_stream, samples=samples)
