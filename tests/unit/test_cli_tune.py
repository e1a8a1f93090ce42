"""`convkern tune`, on a fake GPU."""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import convkern as ck
from convkern.cli import main
from convkern.runtime import driver
from tests.unit.fake_gpu import Toy, pretend, restart

HEADER = "name,n,c,h,w,k,r,s,pad\n"
LAYER = "first,2,8,9,9,16,3,3,1\n"


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "gpu_count", lambda: 1)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(empty=np.empty, ndarray=np.ndarray))
    toys = Toy("favourite", 1e-3, 3e-3), Toy("lean", 2e-3, 2e-3), Toy("roomy", 2e-3, 1e-3, 2048)
    return pretend(monkeypatch, tmp_path, *toys)


@pytest.fixture
def tune(tmp_path):
    def tune(text, *flags):
        (path := tmp_path / "layers.csv").write_text(text)
        return main(["tune", str(path), *flags])

    return tune


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_users_call_finds_the_winner(gpu, tune, monkeypatch, capsys, dtype):
    assert tune(HEADER + LAYER, "--dtype", dtype, "--layout", "NHWC", "--precision", "tf32") == 0
    assert capsys.readouterr().out.splitlines()[1] == "first     1.0000      0.0  <toy roomy>"
    restart(monkeypatch)
    x, w = np.empty((2, 9, 9, 8), dtype), np.empty((16, 3, 3, 8), dtype)
    ck.conv2d(x, w, padding="same", layout="NHWC", precision="tf32")
    ck.conv2d(x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2), padding=1, precision="tf32")
    assert gpu.ran == ["roomy", "roomy"]


def test_the_winners_of_a_transposed_layer_serve_it_and_its_gradients(gpu, tune):
    assert tune("c,w,k,s,stride,transposed\n8,9,4,2,2,1\n", "--direction", "all") == 0
    x, w, dy = (np.empty(shape, "f") for shape in ((1, 8, 9), (8, 4, 2), (1, 4, 18)))
    ck.conv_transpose1d(x, w, stride=2)
    ck.conv1d(dy, w, stride=2)
    ck.conv1d_grad_weight(dy, w.shape, x, stride=2)
    assert gpu.ran == ["roomy"] * 3


def test_a_suite(gpu, capsys):
    assert main(["tune", "--suite", "volume"]) == 0
    assert "12 of 12 layers" in capsys.readouterr().out


def test_products(gpu, tune):
    assert tune("m,n,k,trans_b\n8,12,16,1\n") == 0
    a, b = np.empty((8, 16), "f"), np.empty((12, 16), "f")
    ck.sgemm(a, b, trans_b=True)
    ck.matmul(a, b.T)
    assert gpu.ran == ["roomy", "roomy"]


@pytest.mark.parametrize(("limit", "winner"), [("2047", "lean"), ("2KiB", "roomy")])
def test_the_workspace_limit(gpu, tune, capsys, limit, winner):
    assert tune(HEADER + LAYER, "--workspace-limit", limit) == 0
    assert winner in capsys.readouterr().out


@pytest.mark.parametrize("flag", ["--workspace-limit=-1", "--workspace-limit=1.5", "--dtype=int8"])
def test_a_bad_flag(tune, flag):
    with pytest.raises(SystemExit, match="2"):
        tune(HEADER + LAYER, flag)


def test_the_winner_of_a_full_search_defends_its_place(gpu, tune, capsys):
    gpu.toys.append(Toy("dark_horse", guess=1.0, seconds=1e-4))
    for flags, wins in [((), False), (("--all",), True), ((), True)]:
        assert tune(HEADER + LAYER, *flags) == 0
        assert ("dark_horse" in capsys.readouterr().out) == wins


def test_a_layer_that_fails_stops_no_other(gpu, tune, capsys):
    gpu.memory_bytes = 1 << 20
    assert tune(HEADER + "large,64,8,99,99,16,3,3,1\n" + LAYER) == 1
    _, large, first, summary = capsys.readouterr().out.splitlines()
    assert large == "large  failed: no room"
    assert "roomy" in first
    assert "1 of 2 layers" in summary


def test_a_winner_that_cannot_be_stored_is_a_failure(gpu, tune, monkeypatch, capsys):
    monkeypatch.setattr(Path, "write_bytes", Mock(side_effect=PermissionError))
    assert tune(HEADER + LAYER) == 1
    assert "could not store" in capsys.readouterr().out


def test_names_stay_text(gpu, tune, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    rows = (LAYER.replace("first", name) for name in ("[/bold]{x}", "a\x1b[2Jb"))
    assert tune(HEADER + "".join(rows)) == 0
    out, err = capsys.readouterr()
    assert "[/bold]{x}" in out
    assert "[/bold]{x} (1 of 2)" in err
    assert "\x1b" not in out


def test_a_bad_file_is_refused_before_any_work(gpu, tune, capsys):
    assert tune(HEADER + LAYER + "second,two,8,9,9,16,3,3,1\n") == 2
    assert "line 3" in capsys.readouterr().err
    assert not gpu.timed


def test_with_pytorch_alone(gpu, tune, monkeypatch, tmp_path):
    torch = Mock(Tensor=np.ndarray, float32="f")
    torch.empty = lambda shape, dtype, device: np.empty(shape, dtype)
    monkeypatch.delitem(sys.modules, "cupy")
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "cupy.py").write_text("raise ImportError")
    assert tune(HEADER + LAYER) == 0


@pytest.mark.parametrize(("gpus", "cause"), [(0, "needs a GPU"), (1, "or CuPy")])
def test_with_no_gpu_or_no_library(tune, monkeypatch, capsys, gpus, cause):
    monkeypatch.setattr(driver, "gpu_count", lambda: gpus)
    for name in ("cupy", "torch"):
        monkeypatch.setitem(sys.modules, name, None)
    assert tune(HEADER + LAYER) == 2
    out, err = capsys.readouterr()
    assert not out
    assert cause in err
