"""`map_chunks` on a GPU: all that holds on the CPU, and what only a GPU can show."""

import numpy as np
import pytest

import convkern as ck
from tests import reference
from tests.gpu.memory import cupy
from tests.unit import test_map_chunks as results
from tests.unit import test_map_chunks_failures as failures
from tests.unit.test_map_chunks import numbered, same, sample, start_of

MIB = 2**20


class OnAGpu:
    device = 0

    def to_device(self, array):
        return cupy.asarray(array)

    @property
    def kind(self):
        from convkern.streaming.gpu import GpuProcessor

        return GpuProcessor


class TestJoined(OnAGpu, results.TestJoined):
    pass


class TestSummed(OnAGpu, results.TestSummed):
    pass


class TestMemory(OnAGpu, results.TestMemory):
    pass


class TestFailures(OnAGpu, failures.TestFailures):
    pass


class TestPrefix(OnAGpu, failures.TestPrefix):
    pass


@pytest.fixture
def pools(monkeypatch):
    """Each pool that is made, with the most that it has held."""
    peaks = {}

    class Watched(cupy.cuda.MemoryPool):
        def malloc(self, size):
            memory = super().malloc(size)
            peaks[self] = max(peaks.get(self, 0), self.total_bytes())
            return memory

    monkeypatch.setattr(cupy.cuda, "MemoryPool", Watched)
    return peaks


def idle(cycles):
    """Queues a kernel that does nothing for long."""
    source = """extern "C" __global__ void idle(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;);
    }"""
    cupy.RawKernel(source, "idle")((1,), (1,), (np.int64(cycles),))


@pytest.mark.parametrize("devices", [None, [0, 0], [0, "cpu"]])
def test_a_convolution(devices):
    x, w = sample(96, 16, 32, 32), sample(16, 16, 3, 3)

    def fn(piece):
        return ck.conv2d(piece, np.asarray(w, like=piece), padding=1)

    y = ck.map_chunks(fn, x, devices=devices, memory_limit=12 * MIB)
    np.testing.assert_allclose(y, reference.conv2d(x, w, padding=1), atol=1e-4)


@pytest.mark.parametrize("names", [1, 2])
def test_the_limit_holds_for_temporaries_too(pools, names):
    x, limit, lengths = sample(2048, 4096), 32 * MIB, []

    def fn(piece):
        lengths.append(len(piece))
        temporaries = [piece + piece for _ in range(8)]
        return temporaries[-1]

    y = ck.map_chunks(fn, x, devices=[cupy.cuda.Device(0)] * names, memory_limit=limit)
    np.testing.assert_array_equal(y, x + x)
    assert lengths[:3] == [80, 40, 40]
    _, *lanes = pools.values()  # The first piece's pool is emptied before the others fill.
    assert limit / 2 < sum(lanes) <= limit
    assert not any(pool.total_bytes() for pool in pools)


def test_a_kept_exception_holds_no_device_memory(pools):
    def fn(piece):
        doubled = piece + piece
        if start_of(piece) == 120:
            raise KeyError(len(doubled))
        return doubled

    with pytest.raises(KeyError) as caught:
        ck.map_chunks(fn, numbered(), memory_limit=results.LIMIT)
    assert "on GPU 0" in caught.value.__notes__[0]
    assert pools
    assert not any(pool.total_bytes() for pool in pools)


def test_pieces_go_up_while_a_kernel_runs():
    """A call that finds the one before it still running has had its upload meanwhile."""
    behind, last = [], cupy.cuda.Event()

    def fn(piece):
        behind.append(not last.done)
        idle(2 * 10**7)
        last.record()
        return piece + piece

    y = ck.map_chunks(fn, numbered(1000), memory_limit=results.LIMIT)
    np.testing.assert_array_equal(y, 2 * numbered(1000))
    assert any(behind[8:])  # By then, each lane has had a piece come down as well.


def test_fn_sees_what_the_caller_has_queued():
    offset, x = cupy.zeros((), np.float32), numbered()
    ck.map_chunks(lambda piece: piece + offset, x)  # Loading a kernel would wait.
    with cupy.cuda.Stream(non_blocking=True):
        idle(10**8)
        offset += 1
        np.testing.assert_array_equal(ck.map_chunks(lambda piece: piece + offset, x), x + 1)


def test_a_result_may_be_on_the_host_or_in_pytorch():
    np.testing.assert_array_equal(ck.map_chunks(cupy.asnumpy, numbered()), numbered())
    torch = pytest.importorskip("torch")
    y = ck.map_chunks(lambda p: 2 * torch.from_dlpack(p), numbered(), memory_limit=results.LIMIT)
    np.testing.assert_array_equal(y, 2 * numbered())


def test_a_device_array_is_refused():
    with pytest.raises(TypeError, match=r"x must be a NumPy array .* got cupy\.ndarray"):
        ck.map_chunks(same, cupy.empty(3))


def test_a_function_may_replace_an_array_that_it_keeps_between_calls():
    """The old one goes back to the pool of another piece, while a kernel has yet to read it."""
    x, kept = np.ones((256, 2**16), np.float32), [cupy.zeros(2**16, np.float32)]

    def accumulate(piece):
        kept[0] = kept[0] + piece.sum(0)
        return piece

    ck.map_chunks(accumulate, x, memory_limit=16 * MIB)
    assert (kept[0].get() == len(x)).all()
