"""Exported C asks of the driver exactly what Python does."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.arch.target import TARGETS
from convkern.layers import placeholder
from tests.export.building import C99, CPP, differences, run_program
from tests.export.cases import four_cases
from tests.export.fake import WORKSPACE, Exported

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, NO_BINARY, MISALIGNED = 1, 2, 201, 209, 716


def array(*shape, dtype="float32"):
    return placeholder(shape, dtype)


def assert_same_launches(exported, gpu, scalars=None, values=None):
    before = len(gpu.launches())
    exported.launch_in_python(values)
    expected = gpu.launches()[before:]
    assert exported.launch(scalars) == 0
    assert gpu.launches()[before:] == expected * 2 != []


def shared():
    """So many batch sizes have been seen that this one shares its kernels."""
    for n in range(3, 11):
        plan = ck.plan(ck.softmax, array(n * 100, 1000))
    return plan


def in_four_real_products():
    with ck.options(workspace_limit=0):
        return ck.plan(ck.matmul, *[array(64, 64, dtype="complex64")] * 2)


def every_kind_of_number(y, counts, mask):
    picked = np.where(mask | True, y * 0.1, -np.inf) + (counts + -3) * np.float64(1e-300)
    return np.minimum(picked, np.nan), y * -0.0 + np.float16(0.3)


PLANS = {
    "tiled maps": (
        lambda: ck.plan(ck.matmul, *[array(4096, 4096, dtype="bfloat16")] * 2),
        "false, {0}, {0}",
    ),
    "strided im2col in 3-D": (
        lambda: ck.plan(
            ck.conv3d,
            array(4, 9, 30, 40, 128, dtype="float16"),
            array(256, 3, 2, 3, 128, dtype="float16"),
            stride=(1, 2, 3),
            padding=(1, 0, 2),
            layout="NDHWC",
        ),
        "{1, 3, 2, 1, 1}, true",
    ),
    "TF32": (
        lambda: ck.plan(
            ck.sgemm, array(2048, 512), array(1024, 512), trans_b=True, precision="tf32"
        ),
        "TFLOAT32",
    ),
    "a cluster": (lambda: ck.plan(ck.sgemm, array(64, 512), array(512, 64)), ", 8, true};"),
    "offsets into arrays": (in_four_real_products, "out + 4;"),
    "64-bit sizes": (
        lambda: ck.plan(ck.matmul, array(2**32, 8), array(8, 8), epilogue=lambda y: y.sum(0)),
        "int64_t sizes",
    ),
    "shared kernels": (shared, "int32_t sizes"),
    "negative strides": (lambda: ck.plan(ck.sgemm, array(64, 32)[::-1], array(32, 8)), "{a, -"),
    "several results": (lambda: ck.plan(ck.qr, array(10, 8, 8)), "CUdeviceptr r,"),
    "every kind of number": (
        lambda: ck.plan(
            ck.matmul,
            array(64, 32),
            array(32, 8),
            epilogue=every_kind_of_number,
            operands=(array(8, dtype="int16"), array(8, dtype="bool")),
        ),
        "-INFINITY",
    ),
}


@pytest.mark.parametrize(("number", "case"), [*enumerate(PLANS)], ids=[*PLANS])
def test_the_launches_are_those_of_python(number, case, gpu, tmp_path):
    make, sign = PLANS[case]
    exported = Exported(make(), tmp_path, gpu, CPP if number % 2 else C99)
    assert sign in exported.source, "the case no longer tests what it is named for"
    assert exported.library.it_workspace_bytes() == exported.plan.workspace_bytes
    assert_same_launches(exported, gpu)


def test_the_cases_of_the_gpu_and_their_program(gpu, tmp_path):
    arrays = {}
    for name, case in four_cases().items():
        plan = case.plan()
        assert_same_launches(Exported(plan, tmp_path / name, gpu, CPP), gpu)
        plan.export(tmp_path, name)
        results = [bytes(each.nbytes) for each in plan._described().describe().results]
        arrays[name] = [each.tobytes() for each in case.inputs] + results
    done = run_program(tmp_path, arrays, gpu.path)
    assert (done.returncode, done.stderr, differences(tmp_path, arrays)) == (0, "", {})
    lines = done.stdout.splitlines()
    assert lines == ["layer 7", "fused 0", "wgrad 0", "sgemm 0"] * 2, "FP16x3 has a counter"


@pytest.mark.parametrize("version", [12020, 13020])
def test_what_depends_on_the_drivers_version(version, gpu, tmp_path):
    """The first cannot capture PDL, and only the last makes small tensor maps rightly."""
    gpu.variable("version").value = version
    x, w = np.zeros((8, 28, 28, 128), bfloat16), np.zeros((256, 1, 1, 128), bfloat16)
    exported = Exported(ck.plan(ck.conv2d, x, w, layout="NHWC"), tmp_path, gpu)
    assert "B, true," in exported.source and "true};" in exported.source
    assert_same_launches(exported, gpu)


def test_a_gpu_with_neither_tma_nor_pdl(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "target", TARGETS[86])
    exported = Exported(ck.plan(ck.sgemm, array(64, 8192), array(8192, 64)), tmp_path, gpu)
    assert exported.launch() == NO_BINARY
    gpu.variable("capability").value = 86
    assert_same_launches(exported, gpu)


@pytest.fixture
def sgemm(gpu, tmp_path):
    """It has scalars and a workspace, and may update `c` in place."""
    a, b, c = array(128, 65536), array(65536, 128), array(128, 128)
    plan = ck.plan(ck.sgemm, a, b, c, alpha=2.0, beta=0.5)
    assert plan.workspace_bytes
    return Exported(plan, tmp_path, gpu)


def test_other_scalars(sgemm, gpu):
    assert "float alpha; /* 2.0f */\n  float beta; /* 0.5f */" in sgemm.header
    assert_same_launches(sgemm, gpu, (ctypes.c_float * 2)(-3, 0.1), (-3, 0.1))


def test_what_is_refused_queues_nothing(sgemm, gpu):
    at = sgemm.addresses
    for name, address in at.items():
        assert sgemm.launch(**{name: 0}) == INVALID_VALUE
        assert sgemm.launch(**{name: address + 8}) == MISALIGNED
    assert sgemm.launch(workspace=WORKSPACE + 128) == MISALIGNED
    size = 128 * 128 * 4
    for out in (at["a"], at["b"] - size + 16, at["c"] + size - 16, WORKSPACE + 256):
        assert sgemm.launch(out=out) == INVALID_VALUE
    gpu.variable("capability").value = 100
    assert sgemm.launch() == NO_BINARY
    gpu.variable("capability").value = 90
    gpu.library.cuCtxSetCurrent(None)
    assert sgemm.launch() == INVALID_CONTEXT
    gpu.library.cuCtxSetCurrent(ctypes.c_void_p(1))
    assert gpu.variable("loads").value == 0
    gpu.variable("failing_loads").value = 1
    assert sgemm.launch() == OUT_OF_MEMORY
    assert gpu.launches() == []

    for out in (at["c"], at["c"] + size, at["c"] - size):
        assert sgemm.launch(out=out) == 0
    assert sgemm.launch(a=at["b"]) == 0


def test_threads_with_contexts_of_their_own_load_each_kernel_once(sgemm, gpu):
    with ThreadPoolExecutor(8) as pool:
        assert {*pool.map(lambda _: sgemm.launch(), range(64))} == {0}
    kernels = len({*gpu.launches()})
    assert (gpu.variable("loads").value, len(gpu.launches())) == (kernels, 64 * kernels)
