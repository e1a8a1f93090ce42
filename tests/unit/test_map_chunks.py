"""What `map_chunks` gives. tests/gpu runs the classes again on a GPU."""

import mmap
import threading
import time
from functools import partialmethod

import ml_dtypes
import numpy as np
import pytest

import convkern as ck
from convkern.streaming import staging
from convkern.tuning.options import current_options
from tests import reference

LIMIT = 2**18


def sample(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def numbered(rows=500):
    """Each row holds its number. At `LIMIT`, a piece has 40 of them."""
    return np.arange(rows, dtype=np.float32).repeat(64).reshape(rows, 64)


def start_of(piece):
    return int(piece[0, 0])


def same(piece):
    return piece


class OnTheCpu:
    device = "cpu"
    to_device = staticmethod(np.array)

    def map(self, fn, x, names=1, memory_limit=LIMIT, **keywords):
        devices = [self.device] * names
        return ck.map_chunks(fn, x, devices=devices, memory_limit=memory_limit, **keywords)


VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed and sliced": lambda x: x[::-1, 1::2, ::-3],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "big-endian": lambda x: x.astype(">f4"),
}


class TestJoined(OnTheCpu):
    @pytest.mark.parametrize("axis", [0, 1, -1])
    @pytest.mark.parametrize("view", VIEWS)
    def test_any_axis_and_any_strides(self, monkeypatch, view, axis):
        monkeypatch.setattr(staging, "BUFFER_BYTES", 3000)
        monkeypatch.setattr(staging, "BLOCK_BYTES", 700)
        monkeypatch.setattr(staging, "HUGE_PAGE_BYTES", mmap.PAGESIZE)
        x = VIEWS[view](sample(31, 26, 23))
        np.testing.assert_array_equal(self.map(lambda p: p + p, x, axis=axis), x + x)

    @pytest.mark.parametrize("axis", [0, 1, -1])
    @pytest.mark.parametrize("view", [view for view in VIEWS if view != "broadcast"])
    def test_in_place_with_any_axis_and_any_strides(self, monkeypatch, view, axis):
        monkeypatch.setattr(staging, "BLOCK_BYTES", 7000)
        x = VIEWS[view](sample(31, 26, 23))
        expected = x + x
        self.map(lambda p: p + p, x, axis=axis, out=x)
        np.testing.assert_array_equal(x, expected)

    @pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16, complex])
    def test_any_type(self, dtype):
        x = sample(700, 33, dtype=dtype)
        result = self.map(same, x)
        assert (result.dtype, result.tobytes()) == (x.dtype, x.tobytes())

    @pytest.mark.parametrize("names", [1, 2, 5])
    def test_each_slice_is_done_once(self, names):
        seen = []

        def fn(piece):
            seen.extend(piece[:, 0].tolist())
            return piece[:, 0]

        np.testing.assert_array_equal(self.map(fn, numbered(), names), np.arange(500))
        assert sorted(seen) == [*range(500)]

    def test_tuples_go_in_and_come_out(self):
        a, b = sample(900, 16), sample(900, dtype=np.float64)
        first, second = self.map(lambda p, q: (q, p), (a, b))
        np.testing.assert_array_equal(first, b)
        np.testing.assert_array_equal(second, a)

    def test_memory_order_is_kept(self):
        x = sample(90, 8, 8, 4).transpose(0, 3, 1, 2)

        def fn(piece):
            assert piece.strides == x.strides
            return piece

        assert self.map(fn, x).strides == x.strides

    def test_from_one_file_to_another(self, tmp_path):
        np.save(tmp_path / "x.npy", numbered())
        out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", ">f4", (500, 64), True)
        assert self.map(same, np.load(tmp_path / "x.npy", mmap_mode="r"), out=out) is out
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), numbered())

    @pytest.mark.parametrize("columns", [slice(32), slice(32, 64), slice(16, 48)])
    def test_out_may_lie_in_the_same_slices_as_x(self, columns):
        whole = sample(900, 64)
        expected = 2 * whole[:, :32]
        self.map(lambda p: p + p, whole[:, :32], out=whole[:, columns])
        np.testing.assert_array_equal(whole[:, columns], expected)

    def test_fn_may_write_its_piece(self):
        x = numbered()
        np.testing.assert_array_equal(self.map(lambda p: np.add(p, p, out=p), x), 2 * numbered())
        np.testing.assert_array_equal(x, numbered())

    def test_fn_may_return_one_buffer_every_time(self):
        scratch = self.to_device(numbered())
        result = self.map(lambda p: np.add(p, p, out=scratch[: len(p)]), numbered(5000))
        np.testing.assert_array_equal(result, 2 * numbered(5000))

    @pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
    def test_empty_arrays(self, shape):
        assert self.map(same, sample(*shape)).shape == shape

    def test_options_reach_every_call(self):
        seen = set()

        def fn(piece):
            seen.add(current_options())
            ck.set_options(deterministic=False)
            return piece

        try:
            with ck.options(precision="tf32", workspace_limit=7):
                expected = current_options()
                self.map(fn, numbered(), names=2)
        finally:
            ck.set_options(deterministic=True)
        assert seen == {expected}

    def test_calls_overlap_only_between_entries_of_devices(self):
        inside, counts = [], []

        def fn(piece):
            inside.append(None)
            time.sleep(0.005)
            counts.append(len(inside))
            inside.pop()
            return piece

        self.map(fn, numbered())
        assert max(counts) == 1
        self.map(fn, numbered(), names=2)
        assert max(counts) == 2

    def test_copies_go_on_while_fn_runs(self, monkeypatch):
        """The piece at 40 comes down, and the one at 120 goes up, inside the call for 80."""
        waits = {("upload", 80): 40, ("download", 40): 80, ("upload", 120): 80}
        events, met = {key: threading.Event() for key in [*waits, 40, 80]}, []

        def held_back(stager, name, copy, source, *target):
            key = name, start_of(source)
            assert key not in waits or events[waits[key]].wait(5)
            result = copy(stager, source, *target)
            events.get(key, threading.Event()).set()
            return result

        def fn(piece):
            events.get(start_of(piece), threading.Event()).set()
            if start_of(piece) == 80:
                met.extend(events[key].wait(5) for key in [("download", 40), ("upload", 120)])
            return piece

        for name in "upload", "download":
            copy = getattr(staging.Stager, name)
            monkeypatch.setattr(staging.Stager, name, partialmethod(held_back, name, copy))
        np.testing.assert_array_equal(self.map(fn, numbered()), numbered())
        assert met == [True, True]


class TestSummed(OnTheCpu):
    def test_a_weight_gradient(self):
        x, dy, shape = sample(64, 3, 8, 8), sample(64, 4, 6, 6), (4, 3, 3, 3)
        dw = self.map(lambda p, q: ck.conv2d_grad_weight(p, shape, q), (x, dy), reduce="sum")
        assert dw.dtype == np.float32
        np.testing.assert_allclose(dw, reference.conv2d_grad_weight(x, shape, dy), atol=2e-4)

    @pytest.mark.parametrize("names", [1, 2])
    def test_the_order_is_the_pieces_whichever_ends_first(self, monkeypatch, names):
        x = sample(1000, 32, dtype=np.float64) * 10.0 ** (np.arange(1000) % 13)[:, None]
        download, delays = staging.Stager.download, iter(np.random.default_rng(0).random(99))

        def late(*arguments):
            time.sleep(next(delays) / 100)
            download(*arguments)

        monkeypatch.setattr(staging.Stager, "download", late)
        result = self.map(lambda piece: piece[0], x, names, reduce="sum")
        np.testing.assert_array_equal(result, sum(x[::40]))

    @pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
    def test_floats_are_rounded_once(self, dtype):
        x = np.ones((3, 2**14), dtype)
        x[0], x[2] = 2**15, -(2**15)
        x[1] /= 2**12
        result = self.map(lambda piece: piece[0, :1], x, reduce="sum")
        assert (result.dtype, result[0]) == (dtype, 2**-12)

    def test_numbers_and_flags_are_counted(self):
        out = np.zeros((), int), np.zeros((), int)
        assert self.map(lambda p: (len(p), True), numbered(), reduce="sum", out=out) is out
        assert out == (500, 13)


class TestMemory(OnTheCpu):
    def test_a_piece_that_runs_out_of_memory_is_halved(self):
        def fn(piece):
            if len(piece) > (20 if start_of(piece) < 200 else 3):
                raise MemoryError
            return piece

        np.testing.assert_array_equal(self.map(fn, numbered()), numbered())
        total = self.map(lambda piece: fn(piece)[:, 0].sum(), numbered(), reduce="sum")
        assert total == sum(range(500))

    def test_what_fits_is_found_once(self):
        lengths = []

        def fn(piece):
            lengths.append(len(piece))
            return np.tile(piece, (1, 12))

        np.testing.assert_array_equal(self.map(fn, numbered()), np.tile(numbered(), (1, 12)))
        assert lengths == [40, 20, *[10] * 50]

    def test_a_slice_may_take_most_of_the_limit(self):
        x = sample(5, LIMIT // 10)
        np.testing.assert_array_equal(self.map(same, x, names=2), x)

    def test_with_no_limit_a_small_array_is_one_piece(self):
        assert self.map(lambda piece: 1, numbered(), memory_limit=None, reduce="sum") == 1


def test_the_defaults_run_on_whatever_there_is():
    np.testing.assert_array_equal(ck.map_chunks(same, numbered()), numbered())


@pytest.mark.parametrize(
    ("progress", "terminal", "patience", "shown"),
    [
        (True, False, 9, True),
        (False, True, 0, False),
        (None, True, 0, True),
        (None, True, 9, False),
        (None, False, 0, False),
    ],
)
def test_the_progress_bar(capsys, monkeypatch, progress, terminal, patience, shown):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("convkern.streaming.progress.PATIENCE_SECONDS", patience)
    ck.map_chunks(same, numbered(), devices="cpu", progress=progress)
    assert ("100%" in capsys.readouterr().err) == shown
