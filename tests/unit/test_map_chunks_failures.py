"""How `map_chunks` fails. tests/gpu runs the classes again on a GPU."""

import gc
import itertools
import signal
import sys
import threading
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import convkern as ck
from convkern.runtime import driver
from convkern.streaming import call, pieces, pipeline, staging
from convkern.streaming.devices import Processor
from tests.gpu.processes import output_of
from tests.unit.test_map_chunks import OnTheCpu, numbered, same, start_of


class TestFailures(OnTheCpu):
    kind = Processor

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
        note, _ = failure.__notes__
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
                press_ctrl_c()
            return piece

        with interrupted() as caught:
            self.map(fn, x)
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


@pytest.mark.parametrize("names", [1, 3])
class TestPrefix(OnTheCpu):
    """After a failure in place, exactly the first `slices_done` slices are written."""

    kind = Processor

    @pytest.fixture
    def x(self):
        return numbered(2000)

    def check(self, x, error):
        done, expected = error.slices_done, numbered(2000)
        expected[:done] += 0.5
        np.testing.assert_array_equal(x, expected)
        assert error.__notes__[-1] == (
            f"map_chunks has overwritten the first {done} of 2000 slices along axis 0; "
            f"those from {done} on are untouched"
        )
        return done

    @pytest.mark.parametrize("start", [0, 40, 520, 1960])
    def test_fn_fails_and_the_rest_is_done_later(self, x, names, start):
        def fn(piece):
            if start_of(piece) == start:
                time.sleep(0.03)
                raise KeyError
            return raised(piece)

        with pytest.raises(KeyError) as caught:
            self.map(fn, x, names, out=x)
        done = self.check(x, caught.value)
        assert done <= start
        self.map(raised, x[done:], names, out=x[done:])
        np.testing.assert_array_equal(x, numbered(2000) + 0.5)

    def test_a_halved_piece_fails_in_its_middle(self, x, names):
        def fn(piece):
            if start_of(piece) <= 333 < start_of(piece) + len(piece):
                raise MemoryError
            return raised(piece)

        with pytest.raises(MemoryError) as caught:
            self.map(fn, x, names, out=x)
        assert self.check(x, caught.value) == 333

    @pytest.mark.parametrize("turn", [0, 1, 30, 31])
    @pytest.mark.parametrize("upward", [False, True])
    def test_a_copy_fails_among_several_of_one_piece(self, x, names, upward, turn, monkeypatch):
        copy, turns = self.kind.copy, itertools.count()

        def faulty(device, target, source, size, up):
            if up == upward and next(turns) == turn:
                time.sleep(0.03)
                raise OSError("the bus")
            copy(device, target, source, size, up)

        monkeypatch.setattr(self.kind, "copy", faulty)
        monkeypatch.setattr(staging, "BUFFER_BYTES", 3000)
        halves = x[:, :31], x[:, 31:]
        with pytest.raises(OSError, match="the bus") as caught:
            self.map(lambda p, q: (raised(p), raised(q)), halves, names, out=halves)
        self.check(x, caught.value)

    def test_the_progress_bar_fails(self, x, names, monkeypatch):
        @contextmanager
        def broken(total, shown):
            yield lambda done: done < 200 or 1 / 0

        monkeypatch.setattr(call, "progress_bar", broken)
        monkeypatch.setattr(call, "POLL_SECONDS", 0.001)
        with pytest.raises(ZeroDivisionError) as caught:
            self.map(lambda piece: time.sleep(0.002) or raised(piece), x, names, out=x)
        assert self.check(x, caught.value) >= 200

    @pytest.mark.parametrize("presses", [1, 3])
    def test_ctrl_c_while_a_piece_is_written(self, x, names, presses, monkeypatch):
        copy, threads = staging.Stager._copy, set(threading.enumerate())

        def slow(stager, target, source):
            if np.shares_memory(target, x[200]):
                for _ in range(presses):
                    press_ctrl_c()
            copy(stager, target, source)

        monkeypatch.setattr(staging.Stager, "_copy", slow)
        with interrupted() as caught:
            self.map(raised, x, names, out=x)
        assert self.check(x, caught.value) > 200
        for thread in set(threading.enumerate()) - threads:
            thread.join()
        self.check(x, caught.value)

    def test_through_a_second_map_and_along_an_inner_axis(self, x, names, tmp_path):
        np.save(path := tmp_path / "x.npy", x.T.copy())
        source, out = (np.load(path, mmap_mode=mode) for mode in ("r", "r+"))

        def fn(piece):
            if start_of(piece) == 520:
                time.sleep(0.03)
                raise KeyError
            return raised(piece)

        with pytest.raises(KeyError) as caught:
            self.map(fn, source, names, axis=1, out=out)
        x[: caught.value.slices_done] += 0.5
        np.testing.assert_array_equal(source.T, x)

    def test_a_copy_does_without_threads_that_cannot_start(self, x, names, monkeypatch):
        start = threading.Thread.start

        def scarce(thread):
            if thread.name.startswith("convkern-copy") and not thread.name.endswith("_0"):
                raise RuntimeError("can't start new thread")
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", scarce)
        monkeypatch.setattr(pipeline, "thread_count", lambda devices: 4)
        monkeypatch.setattr(staging, "BLOCK_BYTES", 2000)
        self.map(raised, x, names, out=x)
        np.testing.assert_array_equal(x, numbered(2000) + 0.5)

    def test_pieces_are_written_side_by_side(self, x, names, monkeypatch):
        copy, both = staging.Stager._copy, threading.Barrier(2, timeout=5)

        def together(stager, target, source):
            if np.shares_memory(target, x[200:280]):
                both.wait()
            copy(stager, target, source)

        monkeypatch.setattr(staging.Stager, "_copy", together)
        self.map(raised, x, names, out=x)
        assert not both.broken

    def test_pieces_stay_small_as_the_host_holds_them_whole(self, x, names, monkeypatch):
        lengths = set()
        monkeypatch.setattr(pieces, "AMPLE_BYTES", x[:20].nbytes)
        self.map(lambda piece: lengths.add(len(piece)) or piece, x, names, out=x)
        assert lengths == {20}


def raised(piece):
    return piece + np.float32(0.5)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.15)


@contextmanager
def interrupted():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught
    finally:
        signal.signal(signal.SIGINT, usual)


def assert_freed(held):
    assert len(held["pin"]) == len(held["unpin"])
    assert not any(each() is not None for references in held.values() for each in references)


X = numbered(64)
OUT = np.zeros_like(X)
WINDOWS = as_strided(OUT, strides=(4, 4))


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
        (dict(out=(OUT, OUT)), ValueError, r"out\[0\] overlaps out\[1\]"),
        (dict(out=(OUT[:9], OUT[8:]), reduce="sum"), ValueError, r"out\[0\] overlaps out\[1\]"),
        (dict(out=as_strided(OUT, strides=(0, 4))), ValueError, "out overlaps itself"),
        (dict(out=as_strided(OUT, strides=(256, 0))), ValueError, "out overlaps itself"),
        (dict(out=WINDOWS, reduce="sum"), ValueError, "out overlaps itself"),
        (dict(x=WINDOWS, out=WINDOWS), ValueError, "out overlaps itself"),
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
