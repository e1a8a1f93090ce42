"""How long a layer keeps the device busy, under our kernels and under the peer's."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle

import torch

import convkern as ck
from bench.gradients import workload_for
from bench.rows import Row
from bench.settings import Settings
from bench.workload import Function, Workload
from convkern.arch.target import Target
from convkern.ir.problem import Problem
from convkern.kernels.gemm.sm80_mma import Sm80Mma
from convkern.layers import Layer
from convkern.ops.dispatch import effective
from convkern.profiler.arrays import rotation
from convkern.runtime import driver, executable, timer
from convkern.tuning import heuristic, shortlist
from convkern.tuning.options import Options, current_options

LONG_KERNEL_FLOPS = 1e11
"""From here on, a few samples agree as well as many."""


def compile_ahead(layers: Sequence[Layer], settings: Settings) -> None:
    """Compiles for all layers side by side. One that fails will fail again in its own row."""

    def compile_for(layer: Layer) -> None:
        _, target, _ = task = _task(workload_for(layer, settings))
        if settings.tuned:
            programs = [candidate.program for candidate in shortlist.shortlist(*task)]
        else:
            programs = [heuristic.choose(*task)[1]]
        executable.compile_ahead(programs, target.architecture)

    with ThreadPoolExecutor(4 if settings.tuned else None) as pool:
        for layer in layers:
            pool.submit(compile_for, layer)


def measure(layer: Layer, settings: Settings) -> Row:
    workload = workload_for(layer, settings).fill()
    if settings.portable:
        offered = (
            candidate.algorithm for candidate in shortlist.ranked_candidates(*_task(workload))
        )
        workload.call.keywords["algorithm"] = next(a for a in offered if isinstance(a, Sm80Mma))
    untuned = workload.plan()
    if not settings.tuned:
        return _compare(workload, untuned)
    fallbacks = driver.device(0).fallbacks()
    with ck.options(tune=True):
        tuned = workload.plan()
        row = _compare(workload, tuned, None if untuned.algorithm == tuned.algorithm else untuned)
    return replace(
        row,
        untuned_algorithm=str(untuned.algorithm),
        untuned_seconds=row.untuned_seconds or row.seconds,
        fallbacks=driver.device(0).fallbacks() - fallbacks,
    )


def _task(workload: Workload) -> tuple[Problem, Target, Options]:
    call = workload.call.prepared()
    return call.describe().problem, driver.device(0).target, effective(call, current_options())


def _compare(workload: Workload, plan: ck.Plan, untuned: ck.Plan | None = None) -> Row:
    """Times the public call, which `plan` describes, in turns with the peer and `untuned`."""
    error = workload.check(workload.ours)
    functions = [workload.ours, workload.peer]
    if untuned:
        workload.check(untuned)
        functions.append(untuned)
    ours, peer, *others = _timings(workload, functions)
    rate = workload.layer.flops / ours.seconds
    return Row(
        workload.layer.name,
        algorithm=str(plan.algorithm),
        error=error,
        seconds=ours.seconds,
        spread=ours.spread,
        peer_seconds=peer.seconds,
        tflops=rate / 1e12,
        share_of_fma_peak=rate / driver.device(0).target.fma_flops_per_second,
        untuned_seconds=others[0].seconds if others else None,
    )


def _timings(workload: Workload, functions: Sequence[Function]) -> list[timer.Timing]:
    device = driver.device(0)
    # All draw on one rotation, so that none finds its input left in the cache by another.
    arrays = cycle(rotation(workload.call.arrays, device.attribute("L2_CACHE_SIZE")))

    def call(function: Function) -> None:
        function(*next(arrays))

    calls = [partial(call, function) for function in functions]
    samples = 5 if workload.layer.flops >= LONG_KERNEL_FLOPS else 9
    return timer.measure(calls, device, torch.cuda.current_stream().cuda_stream, samples=samples)
