"""The machine code of real layers with epilogues."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from bench import epilogues
from convkern.arch.target import H100, TARGETS
from convkern.jit.cache import cubins
from convkern.jit.render import lower
from convkern.jit.sass import disassemble, instruction_mix
from convkern.layers import placeholder
from convkern.ops.fusion import traced
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests.compile.test_nvrtc_versions import COMPILE, run

PIXELS = 0, 1, 2


def gradient_of_a_block(y, skip, z, x, mean):
    gradient = np.where(z > 0, y + skip, 0)
    return gradient.astype(bfloat16), gradient.sum(PIXELS), (gradient * (x - mean)).var(PIXELS)


def kernels_of_a_gradient(target):
    shape = 128, 28, 28, 512
    w, dy, *full = (
        placeholder(s, "bfloat16") for s in [(128, 1, 1, 512), (128, 28, 28, 128), *[shape] * 3]
    )
    settings = dict(epilogue=gradient_of_a_block, operands=(*full, placeholder((512,), "float32")))
    call = traced(call_of(ck.conv2d_grad_input, shape, w, dy, layout="NHWC", **settings))
    return lower(heuristic.choose(call.describe().problem, target, Options())[1]).kernels


def compiled(kernels, target=H100):
    pytest.importorskip("cuda.bindings.nvrtc")
    return cubins([kernel.source for kernel in kernels], target.architecture)


def test_a_scale_shift_and_relu_take_one_instruction_an_element():
    _, fused = epilogues.programs(epilogues.scale_shift_relu, "s2_expand", H100)
    (cubin,) = compiled(lower(fused).kernels)
    mix = instruction_mix(disassemble(cubin))
    assert not (cubin.spill_bytes or mix["FMNMX"] or mix["FADD"] or mix["FMUL"])
    assert mix["FFMA"] == 2 * mix["F2FP"] > 0


def test_full_size_operands_come_through_shared_memory():
    clear, main, finish = kernels = kernels_of_a_gradient(H100)
    assert (clear.name, main.name, finish.name) == (
        "clear_totals",
        "sm90_wgmma_gemm",
        "finish_totals",
    )
    cubin = compiled(kernels)[1]
    mix = instruction_mix(disassemble(cubin))
    assert mix["LDGSTS"] and mix["LDSM"] == 3 * mix["STSM"] and not cubin.spill_bytes
    assert "serialized" not in cubin.log


def test_the_oldest_gpu_and_the_oldest_compiler_take_them():
    oldest = min(TARGETS.values(), key=lambda target: target.capability)
    assert all(compiled(kernels_of_a_gradient(oldest), oldest))
    for kernel in kernels_of_a_gradient(H100):
        result = run("oldest", COMPILE, H100.architecture, source=kernel.source)
        assert "registers" in result.stdout and "serialized" not in result.stdout, result.stderr
