"""`profile` of a user's own function, on a simulated driver."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import convkern as ck
from convkern.profiler import functions, measure
from convkern.runtime import driver, timer
from convkern.runtime.libraries.of_cupy import CuPy
from tests.unit.fake_driver import FakeDriver
from tests.unit.reports import REPORT

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

OF_CUPY, OF_PYTORCH, ANOTHER = 11, 22, 33


class CuPyArray:
    def __init__(self, dtype, device=0):
        self.dtype, self.data = dtype, SimpleNamespace(device_id=device)


@pytest.fixture
def gpu(monkeypatch):
    """CuPy and PyTorch each have a current stream of their own."""
    stream = SimpleNamespace(ptr=OF_CUPY, cuda_stream=OF_PYTORCH)
    cuda = SimpleNamespace(is_initialized=lambda: True)
    cuda.get_current_stream = cuda.current_stream = lambda device: stream
    for name in ("cupy", "torch"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(functions, "library_of", {CuPyArray: object.__new__(CuPy)}.get)
    yield (fake := FakeDriver(monkeypatch))
    assert fake.live_events == 0


@pytest.mark.parametrize("stream", [OF_CUPY, OF_PYTORCH])
@pytest.mark.parametrize("seconds", [2e-6, 1e-4, 0.5])
def test_the_time_is_the_devices_on_either_librarys_stream(gpu, stream, seconds):
    report = ck.profile(gpu.launch, seconds, stream=stream)
    assert report.seconds == pytest.approx(seconds, rel=0.02)
    assert report.flops_per_second is report.efficiency is report.peer_seconds is None
    assert "Pass flops and bytes" in str(report)


def test_with_neither_library_the_default_stream_is_timed(gpu, monkeypatch):
    for name in ("cupy", "torch"):
        monkeypatch.delitem(sys.modules, name)
    assert ck.profile(gpu.launch, 1e-4).seconds == pytest.approx(1e-4, rel=0.01)


def test_the_timer_of_the_librarys_own_calls_agrees(gpu):
    (timing,) = timer.measure([lambda: gpu.launch(1e-4)], driver.device(0), 0)
    assert timing.seconds == pytest.approx(1e-4, rel=0.01)


def test_a_slow_host_does_not_count(gpu):
    def slow():
        gpu.now += 0.05
        gpu.launch(1e-4, OF_CUPY)

    assert ck.profile(slow).seconds == pytest.approx(1e-4, rel=0.03)


def test_a_sample_shrinks_until_the_drivers_queue_takes_it(gpu):
    report = ck.profile(lambda: [gpu.launch(1e-6, OF_CUPY) for _ in range(100)])
    assert report.seconds == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize("stream", [OF_CUPY, ANOTHER])
def test_a_function_that_waits_gets_an_upper_bound_and_a_warning(gpu, stream):
    with pytest.warns(RuntimeWarning, match="waits for the GPU") as caught:
        report = ck.profile(lambda: (gpu.launch(1e-3, stream), gpu.cuCtxSynchronize()))
    assert caught[0].filename == __file__
    assert 1e-3 < report.seconds < 1.1e-3
    assert "upper bound" in str(report)


@pytest.mark.parametrize("host_seconds", [0, 0.1])
def test_a_function_that_launches_nothing_is_refused(gpu, host_seconds):
    with pytest.raises(ValueError, match="launches no work on the current stream of GPU 0"):
        ck.profile(lambda: setattr(gpu, "now", gpu.now + host_seconds))


@pytest.mark.parametrize("first", [None, OF_CUPY])
def test_work_that_the_current_stream_does_not_wait_for_is_refused(gpu, first):
    with pytest.raises(ValueError, match=r"of 100\.0 us a call, only \d+\.0 are on one"):
        ck.profile(lambda: (first and gpu.launch(5e-5, first), gpu.launch(1e-4, ANOTHER)))


def test_a_side_stream_counts_if_it_is_joined(gpu):
    def forked():
        driver.call("cuStreamWaitEvent", ANOTHER, SimpleNamespace(time=gpu.launch(0, OF_CUPY)), 0)
        done = SimpleNamespace(time=gpu.launch(1e-4, ANOTHER))
        driver.call("cuStreamWaitEvent", OF_CUPY, done, 0)

    assert ck.profile(forked).seconds == pytest.approx(1e-4, rel=0.01)


def test_an_old_driver_says_what_it_cannot_check(gpu):
    gpu.version = 12040
    with pytest.warns(RuntimeWarning, match="other streams"):
        assert ck.profile(gpu.launch, 1e-4, OF_PYTORCH).seconds == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize(
    ("dtypes", "flops", "bytes", "texts"),
    [
        (["float32"], 33.45e9, 1e8, ["50.0% of 66.9 TFLOP/s", "50.0% of the compute roof"]),
        (["float32"], 1e9, 1.675e9, ["(float32 FMA)", "50.0% of the memory roof, at 0.6"]),
        (["float32"], 3e11, 1e6, ["(TF32 tensor)", "fit in the L2 cache"]),
        (["int8", "float32", "torch.bfloat16"], 1e9, None, ["(16-bit tensor)", "' bfloat16"]),
        (["complex128"], 1e9, None, ["(float64 FMA)"]),
        (["float64"], 1e12, None, ["(float64 tensor)", "check flops and bytes"]),
        ([], np.int64(10**9), None, ["float32, as no argument says"]),
        ([], None, 1.675e9, ["Rate       1675 GB/s\nRoofline   50.0% of the memory roof\n"]),
    ],
)
def test_the_peak_and_the_roof(gpu, dtypes, flops, bytes, texts):
    arrays = tuple(map(CuPyArray, dtypes))
    report = ck.profile(
        lambda *_: gpu.launch(1e-3, OF_CUPY), (1,), arrays, flops=flops, bytes=bytes
    )
    assert [text for text in texts if text not in str(report)] == [], str(report)
    assert report.flops_per_second == (flops and pytest.approx(flops / report.seconds))


@pytest.mark.parametrize("dtypes", [["torch.float8_e4m3fn", "float32"], ["int8", "int32"]])
def test_eight_bit_types_are_not_held_to_another_pipes_peak(gpu, dtypes):
    arrays = tuple(map(CuPyArray, dtypes))
    report = ck.profile(lambda *_: gpu.launch(1e-3, OF_CUPY), arrays, flops=1.3e12, bytes=1e8)
    assert (report.flops_per_second, report.efficiency) == (pytest.approx(1.3e15, rel=0.01), None)
    assert "is not known" in str(report) and "check flops" not in str(report)


def test_counts_replace_those_of_the_librarys_own_function(monkeypatch):
    monkeypatch.setattr(measure, "measure", lambda call: REPORT)
    report = ck.profile(ck.matmul, np.ones((2, 2)), np.ones((2, 2)), flops=5e10)
    assert (report.efficiency, report.bytes) == (pytest.approx(0.15), REPORT.bytes)


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ([np.ones(2)], {}, TypeError, "takes a function"),
        ([print], {"flops": "2e9"}, TypeError, "flops must be a number"),
        ([print], {"bytes": -1}, ValueError, "bytes must be a count"),
        ([print], {"flops": float("nan")}, ValueError, "flops must be a count"),
        ([print, CuPyArray("float32"), CuPyArray("float32", 1)], {}, ValueError, r"GPUs \[0, 1"),
    ],
)
def test_bad_arguments(gpu, arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        ck.profile(*arguments, **keywords)


def test_nothing_is_called_during_a_capture_or_with_no_gpu(gpu, monkeypatch):
    gpu.capturing = True
    with pytest.raises(RuntimeError, match="being captured"):
        ck.profile(pytest.fail)
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)
    with pytest.raises(RuntimeError, match="no GPU"):
        ck.profile(pytest.fail)
