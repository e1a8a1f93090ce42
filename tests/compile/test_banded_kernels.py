"""The machine code of the kernels for large depthwise filters."""

import pytest

from convkern.arch.target import H100, TARGETS
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.jit.sass import disassemble, instruction_mix, main_loop
from convkern.layers import ConvLayer, placeholder
from convkern.tuning.options import Options
from tests.candidates import candidates, picked, program_of

DEPTHWISE31 = ConvLayer(n=32, c=128, h=56, w=56, k=128, r=31, s=31, pad=15, groups=128)


@pytest.mark.parametrize("size_class", [None, 0], ids=["static", "dynamic"])
@pytest.mark.parametrize("direction", ["forward", "grad-weight"])
@pytest.mark.parametrize("target", [H100, TARGETS[80]], ids=lambda target: target.name)
def test_the_mainloop_leaves_the_tensor_cores_no_gaps(target, direction, size_class):
    call = DEPTHWISE31.call(placeholder, dtype="bfloat16", layout="NHWC", direction=direction)
    problem = call.prepared().describe().problem
    algorithm = picked(candidates(problem, target, Options()), None, problem, target)
    launch = program_of(algorithm, problem, target, size_class).launches[0]
    (cubin,) = cubins([render(launch).source], target.architecture)
    mix = instruction_mix(main_loop(disassemble(cubin)))
    assert launch.name.startswith("banded")
    assert cubin.spill_bytes == 0
    assert mix["LDS"] < mix["HMMA"], mix
    assert mix.total() < 5 * mix["HMMA"], mix
