"""What the cost model makes of GPUs that are not at hand."""

import pytest

import convkern as ck
from convkern.arch.target import TARGETS
from convkern.layers import named_layer
from convkern.layers.layer import placeholder
from convkern.ops.public import call_of
from convkern.runtime import driver
from convkern.tuning import heuristic
from convkern.tuning.options import Options

THOR = {
    "COMPUTE_CAPABILITY_MAJOR": 11,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 20,
    "CLOCK_RATE": 1_575_000,
    "MEMORY_CLOCK_RATE": 4_266_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 256,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 << 10,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
}


def favourite(call, target):
    return heuristic.choose(call.describe().problem, target, Options(precision="auto"))[0]


@pytest.mark.parametrize("unknown", ["MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH", "CLOCK_RATE"])
def test_a_gpu_that_reports_0_for_a_clock_still_gets_a_choice(unknown, monkeypatch):
    monkeypatch.setattr(driver, "call", lambda *arguments: b"NVIDIA Thor\0")
    monkeypatch.setattr(driver.Device, "attribute", lambda _, name: (THOR | {unknown: 0})[name])
    target = driver.Device(0).target
    assert target.bytes_per_second == pytest.approx(273e9, rel=0.1)
    softmax = call_of(ck.softmax, placeholder((64, 1000), "float32"))
    for call in (named_layer("s2_3x3").call(placeholder).prepared(), softmax):
        assert 0 < favourite(call, target).estimate(call.describe().problem, target) < 1


def test_a_geforce_sums_float32_on_the_fma_pipe():
    geforce, call = TARGETS[120], named_layer("vae512").call(placeholder).prepared()
    peak = 2 * geforce.features.mma_lanes * geforce.multiprocessors * geforce.clock_hz
    assert peak == pytest.approx(209.5e12, rel=0.01)
    assert "fp16x3" not in repr(favourite(call, geforce))
    assert "fp16x3" in repr(favourite(call, TARGETS[80]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_image_that_is_all_padding_gets_an_algorithm(dtype):
    x, w = placeholder((2, 8, 0, 5), dtype), placeholder((4, 8, 1, 1), dtype)
    assert favourite(call_of(ck.conv2d, x, w, padding=1), TARGETS[90]).name == "simt"
