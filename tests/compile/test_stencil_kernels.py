"""The machine code of the stencil."""

import numpy as np
import pytest

import convkern as ck
from convkern import ndimage
from convkern.arch.target import H100, TARGETS
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.jit.sass import disassemble, instruction_mix, main_loop
from convkern.ops.filter import call
from convkern.ops.public import call_of
from convkern.tuning.heuristic import favourite
from convkern.tuning.options import Options


def compiled(problem, target):
    (launch,) = (
        favourite(problem, target, Options(precision="auto")).build(problem, target).launches
    )
    (cubin,) = cubins([render(launch).source], target.architecture)
    assert cubin.stack_bytes == 0
    return cubin


@pytest.mark.parametrize(
    ("function", "shape", "taps"),
    [(ck.conv1d, (2**24,), (4097,)), (ck.conv2d, (4096,) * 2, (15, 15))],
)
def test_the_mainloop_is_nearly_all_ffma(function, shape, taps):
    x, w = (np.empty((1, 1, *each), "float32") for each in (shape, taps))
    cubin = compiled(call_of(function, x, w, padding="same").describe().problem, H100)
    mix = instruction_mix(main_loop(disassemble(cubin)))
    assert mix["FFMA"] > 0.85 * mix.total(), mix
    assert mix.total() < 2048, "the loop must stay under 32 KiB"


@pytest.mark.parametrize(
    ("capability", "dtype", "size"),
    [(75, "complex64", 512), (90, "uint16", 512), (120, "uint8", 8)],
)
def test_a_filter_compiles_with_no_spills(capability, dtype, size, monkeypatch):
    monkeypatch.setattr(call, "run", lambda each: each.describe().problem)
    problem = ndimage.correlate(np.empty((size, size), dtype), np.empty((3, 3)))
    compiled(problem, TARGETS[capability])
