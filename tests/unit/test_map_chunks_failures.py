"""How `map_chunks` fails. tests/gpu runs the class again on a GPU."""

import gc
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import convkern as ck
from convkern.runtime import driver
from convkern.streaming import pipeline, staging
from convkern.streaming.devices import Cpu
from tests.gpu.processes import output_of
from tests.unit.test_map_chunks import OnTheCpu, numbered, same, start_of


class TestFailures(OnTheCpu):
    kind = Cpu

    @pytest.fixture(autouse=True)
    def held(self, monkeypatch):
        """Weak references to the buffers and the pieces, which no test may leave, nor a thread."""
        held, threads = {"pin": [], "unpin": [], "upload": []}, set(threading.enumerate())

        def track(owner, name):
            method = getattr(owner, name)

            def tracked(instance, array):
                result = method(instance, array)
                held[name].append(weakref.ref(array if result is None else result))
                return result

            monkeypatch.setattr(owner, name, tracked)

        track(self.kind, "pin")
        track(self.kind, "unpin")
        track(staging.Stager, "upload")
        gc.disable()
        yield held
        gc.enable()
        assert set(threading.enumerate()) <= threads
        assert_freed(held)

    def test_buffers_are_reused(self, held):
        self.map(same, numbered(4000))
        assert len(held["upload"]) == 100
        assert 0 < len(held["pin"]) <= pipeline.LANES

    def test_a_buffer_grows_for_a_larger_result(self, held):
        x = numbered(2**10)
        result = self.map(lambda piece: np.tile(piece, (1, 20)), x, memory_limit=None)
        np.testing.assert_array_equal(result, np.tile(x, (1, 20)))
        assert len(held["pin"]) == 2

    @pytest.mark.parametrize("reduce", [None, "sum"])
    @pytest.mark.parametrize("start", [0, 120])
    def test_an_exception_names_its_piece(self, held, start, reduce):
        x, failure, calls = numbered(40000), KeyError("mine"), []

        def fn(piece):
            calls.append(start_of(piece))
            if start_of(piece) == start:
                piece.fill(-1)
                raise failure
            time.sleep(0.001)
            return piece[0] if reduce else piece

        with pytest.raises(KeyError) as caught:
            self.map(fn, x, names=2, reduce=reduce)
        assert caught.value is failure
        (note,) = failure.__notes__
        assert f"the piece {start}:{start + 40} along axis 0" in note
        assert len(calls) < 500
        assert_freed(held)
        np.testing.assert_array_equal(x, numbered(40000))

    @pytest.mark.parametrize("start", [0, 40])
    def test_ctrl_c(self, held, start):
        x, calls = numbered(40000), []

        def fn(piece):
            calls.append(start_of(piece))
            if start_of(piece) == start:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.15)
            return piece

        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt) as caught:
                self.map(fn, x)
        finally:
            signal.signal(signal.SIGINT, usual)
        assert f"stopped at the piece {start}:{start + 40}" in caught.value.__notes__[0]
        assert calls[-1] == start
        assert_freed(held)
        np.testing.assert_array_equal(x, numbered(40000))

    def test_a_copy_that_fails(self, monkeypatch, held):
        copy, turns = self.kind.copy, iter(range(99))

        def faulty(*arguments):
            if next(turns) == 9:
                raise OSError("the bus")
            copy(*arguments)

        monkeypatch.setattr(self.kind, "copy", faulty)
        with pytest.raises(OSError, match=r"the bus\nmap_chunks failed at the piece") as caught:
            self.map(same, numbered())
        assert caught.value.__traceback__
        assert_freed(held)

    def test_a_slice_whose_result_is_too_large(self):
        with pytest.raises(MemoryError, match=r"(?s)one slice .* memory_limit.*piece 0:1 "):
            self.map(lambda piece: np.tile(piece, (1, 64)), numbered(), memory_limit=2**13)

    def test_a_later_slice_that_never_fits(self):
        def fn(piece):
            if start_of(piece) <= 333 < start_of(piece) + len(piece):
                raise MemoryError("mine")
            return piece

        with pytest.raises(MemoryError, match=r"(?s)one slice .*mine.*piece 333:334 "):
            self.map(fn, numbered())

    @pytest.mark.parametrize(
        ("odd", "reduce", "error", "message"),
        [
            (lambda p: p[:, :1], None, ValueError, r"shapes disagree.*\(40, 1\).*\(500, 64\)"),
            (lambda p: p[:1], None, ValueError, r"shape \(1, 64\) for a piece of length 40"),
            (lambda p: p[0, :1], "sum", ValueError, r"shapes disagree.*\(1,\).*\(64,\)"),
            (lambda p: p.view(np.int32), None, TypeError, "dtypes disagree.*int32.*float32"),
            (lambda p: (p, p), None, ValueError, "a tuple of 2, but one array"),
            (lambda p: None, None, TypeError, "must return a plain array.*NoneType"),
            (lambda p: np.ma.zeros(p.shape), None, TypeError, "plain array.*MaskedArray"),
        ],
    )
    def test_results_that_disagree(self, odd, reduce, error, message):
        def fn(piece):
            if start_of(piece) == 80:
                return odd(piece)
            return piece[0] if reduce else piece

        with pytest.raises(error, match=f"(?s){message}.*piece 80:120"):
            self.map(fn, numbered(), reduce=reduce)

    @pytest.mark.parametrize(
        ("out", "error", "message"),
        [
            (np.zeros((500, 1), np.float32), ValueError, r"out must have shape \(500, 64\)"),
            (np.zeros((500, 64)), TypeError, "out has dtype float64.*nothing is cast"),
            ((np.zeros((500, 64), np.float32),), ValueError, "out is a tuple of 1"),
        ],
    )
    def test_an_out_that_does_not_fit_is_not_written(self, out, error, message):
        with pytest.raises(error, match=message):
            self.map(same, numbered(), out=out)
        assert not np.any(out)


def assert_freed(held):
    assert len(held["pin"]) == len(held["unpin"])
    assert not any(each() is not None for references in held.values() for each in references)


X = numbered(64)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (dict(fn=3), TypeError, "fn must be a function, not 3"),
        (dict(x=[X, X]), TypeError, "x must be a NumPy array or a memory map, got list"),
        (dict(x=()), TypeError, "x must be a NumPy array"),
        (dict(x=(X, np.ma.array(X))), TypeError, r"x\[1\] must be .*MaskedArray"),
        (dict(x=X.astype(object)), TypeError, "x has dtype object"),
        (dict(x=(X, X[1:])), ValueError, "one length along axis 0.*64.*63"),
        (dict(axis=2), ValueError, r"axis=2 is out of range for x, of shape \(64, 64\)"),
        (dict(axis=0.0), TypeError, "axis must be an integer, not 0.0"),
        (dict(memory_limit=255), ValueError, "255 is too small for one slice.*256 bytes"),
        (dict(memory_limit=0), ValueError, "memory_limit must be positive"),
        (dict(memory_limit="1GB"), TypeError, "memory_limit must be a whole number.*1GB"),
        (dict(devices=[99]), ValueError, "unknown device 99.*'cpu'"),
        (dict(devices=-1), ValueError, "unknown device -1"),
        (dict(devices=["cpu", "tpu"]), ValueError, "unknown device 'tpu'"),
        (dict(devices=[True]), TypeError, "unknown device True"),
        (dict(devices=[]), ValueError, "at least one device"),
        (dict(reduce="max"), ValueError, "reduce must be one of 'sum', not 'max'"),
        (dict(progress="yes"), TypeError, "progress must be True or False"),
        (dict(out=X[1:]), ValueError, "out must have the length of x"),
        (dict(out=np.broadcast_to(0, X.shape)), ValueError, "out is read-only"),
        (dict(out=X.T), ValueError, "out overlaps other slices of x"),
        (dict(x=X[1:], out=X[:-1]), ValueError, "out overlaps other slices of x"),
        (dict(x=X[:-1], out=X[1:]), ValueError, "out overlaps other slices of x"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_runs(changes, error, message):
    with pytest.raises(error, match=message):
        ck.map_chunks(**dict(fn=pytest.fail, x=X) | changes)


def test_a_gpu_with_no_cupy(monkeypatch):
    monkeypatch.setattr(driver, "gpu_count", lambda: 1)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "convkern.streaming.gpu", raising=False)
    with pytest.raises(ImportError, match=r'needs CuPy.*devices="cpu"'):
        ck.map_chunks(same, X)


def test_neither_cupy_nor_dask_is_imported():
    modules = output_of(sys.executable, "-c", "import convkern, sys; print(*sys.modules)").split()
    assert not {"cupy", "dask", "rich", "convkern.streaming.gpu"} & set(modules)


def test_two_maps_of_one_file_may_overlap_only_slice_for_slice(tmp_path):
    np.save(path := tmp_path / "x.npy", values := np.arange(64.0 * 64).reshape(64, 64))
    x, out = (np.load(path, mmap_mode=mode) for mode in ("r", "r+"))
    for source, target in ((x, out.T), (x[:-1], out[1:])):
        with pytest.raises(ValueError, match="out overlaps other slices of x"):
            ck.map_chunks(np.negative, source, out=target, devices="cpu")
    ck.map_chunks(np.negative, x, out=out, memory_limit=50_000, devices="cpu")
    assert (x == -values).all()
