"""The layers of `resnet50` with an epilogue, in bfloat16 and channels-last.

The peer is our own plain convolution, so a ratio is the share of its speed that is left.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from statistics import geometric_mean
from typing import Any

import numpy as np

import convkern as ck
from bench import planning
from bench.figures import Figure
from bench.rows import Row, WrongResultError
from bench.settings import Settings
from bench.standalone import Standalone
from convkern.arch.target import Target
from convkern.ir.program import Program
from convkern.layers import LayerCall, named_layer, placeholder, suite
from convkern.ops.fusion import traced
from convkern.profiler.arrays import relative_error, rotation
from convkern.runtime import driver, timer
from convkern.runtime.libraries import Array
from convkern.tuning import heuristic

SETTINGS = Settings("bfloat16", "NHWC")
PIXELS = 0, 2, 3
TOLERANCE = 8e-3
"""Against the same function of the plain result, which is rounded once more."""

Epilogue = Callable[..., tuple[Array, ...]]


def scale_shift_relu(y: Array, scale: Array, shift: Array) -> tuple[Array, ...]:
    return (np.maximum(y * scale + shift, 0).astype("bfloat16"),)


def with_statistics(y: Array, *_: Array) -> tuple[Array, ...]:
    return y.astype("bfloat16"), y.mean(PIXELS), y.var(PIXELS)


def measure(epilogue: Epilogue, name: str) -> Row:
    import torch

    from bench.workload import DEVICE, Workload

    workload, device = Workload(named_layer(name), SETTINGS).fill(), driver.device(0)
    plain = workload.call
    fused = _fused(plain, epilogue, partial(torch.randn, device=DEVICE))
    workload.check(workload.ours)
    y, results = plain.run().double(), fused.run()
    if epilogue is scale_shift_relu:
        scale, shift = fused.keywords["operands"]
        error = relative_error(results[0], torch.relu(y * scale + shift))
    else:  # The means are too near 0 for an error relative to them.
        rounded, mean, variance = results
        errors = relative_error(rounded, y), relative_error(variance, y.var(PIXELS, correction=0))
        error = max(*errors, float((mean - y.mean(PIXELS)).abs().max() / y.std()))
    if not error < TOLERANCE:
        raise WrongResultError(f"error {error:.1e}, over {TOLERANCE:.0e}")

    arrays = cycle(rotation(plain.arrays, device.attribute("L2_CACHE_SIZE")))
    calls = [partial(lambda call: call.on(*next(arrays)).run(), each) for each in (fused, plain)]
    ours, peer = timer.measure(calls, device, torch.cuda.current_stream().cuda_stream)
    algorithm = ck.plan(fused.function, *fused.arguments, **fused.keywords).algorithm
    return Row(name, None, str(algorithm), error, ours.seconds, ours.spread, peer.seconds)


def programs(epilogue: Epilogue, name: str, target: Target) -> Iterator[Program]:
    plain = planning.call_for(named_layer(name), SETTINGS)
    task = planning.Task.of(plain, target)
    fused = _fused(plain, epilogue, partial(placeholder, dtype="float32"))
    for problem in task.problem, traced(fused.prepared()).describe().problem:
        yield heuristic.choose(problem, target, task.options)[1]


def _fused(plain: LayerCall, epilogue: Epilogue, make_array: Callable[..., Any]) -> LayerCall:
    operands = [make_array((plain.arrays[1].shape[0], 1, 1)) for _ in range(2)]
    return plain._replace(keywords=plain.keywords | dict(epilogue=epilogue, operands=operands))


_LAYERS = [layer.name for layer in suite("resnet50")]
_FIGURES = [
    Figure("ratio to the plain convolution", geometric_mean, "ratio", _LAYERS),
    Figure("lowest ratio", min, "ratio", _LAYERS),
]
EXPERIMENTS = [
    Standalone(name, dict.fromkeys(_LAYERS, partial(measure, f)), _FIGURES, partial(programs, f))
    for name, f in (("epilogue-relu", scale_shift_relu), ("epilogue-statistics", with_statistics))
]
