"""A convolution through the FFT of CuPy or NumPy, and whether that beats the direct sum."""

from collections.abc import Hashable
from contextlib import nullcontext
from functools import lru_cache
from itertools import count
from math import log2, prod

import numpy as np

from convkern.arch.target import Target
from convkern.cpu.tiling import Shape
from convkern.ir.problem import Problem
from convkern.ops import dispatch
from convkern.ops.filter.call import FilterCall, module_of
from convkern.ops.filter.signal import Request
from convkern.runtime import driver
from convkern.runtime.libraries import Array
from convkern.tuning import heuristic
from convkern.tuning.options import Options, current_options

# CuPy's three transforms, with their padding, product and cropping, as timed on Hopper:
GPU_START = 200e-6
GPU_BYTES, GPU_PASSES = 70, 44
"""A padded element takes as long as moving so many bytes, and itself so many times."""
TEMPORARIES = 4
"""The padded arrays that are alive at once."""
# The seconds of NumPy:
HOST_START, HOST_BUTTERFLY = 100e-6, 3e-9
HOST_TAP, HOST_TERM = 3e-6, 1e-9

_verdicts: dict[Hashable, bool] = {}


def convolve(in1: Array, in2: Array, request: Request) -> Array:
    """Integers go through float64, and are rounded."""
    xp, dtype = module_of(in1), np.result_type(in1.dtype, in2.dtype)
    wide = np.promote_types(dtype, np.float32 if dtype.kind in "fc" else np.float64)
    spans, sizes = request.spans(in1.shape, in2.shape), _sizes(in1.shape, in2.shape, request)
    with nullcontext() if xp is np else in1.device:
        in1, in2 = in1.astype(wide, copy=False), in2.astype(wide, copy=False)
        if not request.convolves:
            in2 = xp.flip(in2).conj()
        if sizes:
            forward, inverse = (xp.fft.rfftn, xp.fft.irfftn)
            if wide.kind == "c":
                forward, inverse = xp.fft.fftn, xp.fft.ifftn
            over = (*sizes.values(),), (*sizes,)
            full = inverse(forward(in1, *over) * forward(in2, *over), *over)
        else:
            full = in1 * in2
        kept = full[tuple(slice(span.start, span.stop) for span in spans)]
        if dtype.kind not in "fc":
            kept = xp.rint(kept).astype(np.int64)
        return kept.astype(dtype, order="C")


def would_spread(*arrays: Array) -> bool:
    """Whether an array on the host has a NaN or an infinity. On a GPU, a check would wait."""
    return module_of(*arrays) is np and not all(np.isfinite(each).all() for each in arrays)


def is_faster(call: FilterCall) -> bool:
    """Whether the FFT should take the place of a call. Integers stay with their exact sums."""
    options = current_options()
    key, _ = dispatch.identify(call, options)
    if (verdict := _verdicts.get(key)) is None:
        if len(_verdicts) >= dispatch.MOST_RUNNERS:
            _verdicts.clear()
        ordinal, (in1, in2), (request,) = call.device(), call.arrays, call.settings
        target = None if ordinal is None else driver.device(ordinal).target
        elements = padded_elements(in1.shape, in2.shape, request)
        verdict = _verdicts[key] = wins(call.describe().problem, elements, target, options)
    return verdict


def wins(problem: Problem, elements: int, target: Target | None, options: Options) -> bool:
    """Whether transforms of so many elements beat the direct sum, on a GPU or else on the host."""
    (out,), limit = problem.outputs, options.workspace_limit
    itemsize = out.dtype.accumulator.itemsize
    has_room = limit is None or TEMPORARIES * elements * itemsize <= limit
    if not (out.dtype.real.is_float and has_room):
        return False
    if target is None:
        direct = problem.inputs[1].size * HOST_TAP + problem.flops / 2 * HOST_TERM
        return HOST_START + HOST_BUTTERFLY * elements * log2(elements) < direct
    direct = heuristic.favourite(problem, target, options).estimate(problem, target)
    moved = elements * (GPU_BYTES + GPU_PASSES * itemsize)
    return max(GPU_START, moved / target.bytes_per_second) < direct


def padded_elements(first: Shape, second: Shape, request: Request) -> int:
    sizes = _sizes(first, second, request)
    return prod(sizes.get(axis, n) for axis, n in enumerate(map(max, first, second)))


@lru_cache(256)
def _sizes(first: Shape, second: Shape, request: Request) -> dict[int, int]:
    """The length of the transform along each axis that broadcasting does not take care of.

    The ends of the full result may wrap round, as long as they miss the span that is kept.
    """
    axes = enumerate(zip(first, second, request.spans(first, second), strict=True))
    return {
        axis: _smooth(max(n, m, span.stop, n + m - 1 - span.start))
        for axis, (n, m, span) in axes
        if min(n, m) > 1
    }


def _smooth(least: int) -> int:
    """The first even length from `least` on with no prime factor above 7."""
    odd = [1]
    for prime in (3, 5, 7):
        odd = [n * prime**i for n in odd for i in range(least.bit_length()) if n * prime**i < least]
    return min(next(n << i for i in count(1) if n << i >= least) for n in odd)
