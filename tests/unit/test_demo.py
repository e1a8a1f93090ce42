"""`convkern demo` where there is no GPU to use."""

import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import ExifTags, Image

from convkern.cli import main, sass
from convkern.cli.demo import kernel
from convkern.cli.demo.machines import OnCpu
from convkern.runtime import driver


@pytest.fixture(autouse=True)
def _no_gpu_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dot():
    """A grey picture with one brighter pixel."""
    pixels = np.full((5, 7), 100, np.uint8)
    pixels[2, 3] = 110
    Image.fromarray(pixels).save("dot.png")
    return pixels


def pixels_of(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


@pytest.mark.parametrize(
    ("step", "error", "tool"),
    [("cubins", ImportError, "NVRTC"), ("disassemble", FileNotFoundError, "nvdisasm")],
)
def test_computes_on_the_cpu_even_with_a_tool_missing(monkeypatch, capsys, step, error, tool):
    monkeypatch.setattr(kernel, "cubins", Mock(return_value=[Mock(registers=128)]))
    monkeypatch.setattr(sass if step == "disassemble" else kernel, step, Mock(side_effect=error))
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    for part in ("No GPU", "passed", "GFLOP/s", f"needs {tool}: install convkern[nvrtc]"):
        assert part in out


@pytest.mark.parametrize(("version", "extra"), [(12080, "cuda12"), (13000, "cuda13")])
def test_a_gpu_without_cupy_is_told_its_extra(monkeypatch, capsys, dot, version, extra):
    monkeypatch.setattr(driver, "gpu_count", lambda: 1)
    monkeypatch.setattr(driver, "call", lambda name: version)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["demo", "dot.png"]) == 0
    assert f"install convkern[{extra}]" in capsys.readouterr().out


@pytest.mark.parametrize("factor", [1.001, np.nan])
@pytest.mark.parametrize("arguments", [[], ["dot.png"]])
def test_a_wrong_result_fails_and_is_not_saved(monkeypatch, capsys, dot, factor, arguments):
    monkeypatch.setattr(OnCpu, "compute", lambda self, call: call.run() * factor)
    assert main(["demo", *arguments]) == 1
    assert "FAILED" in capsys.readouterr().out
    assert list(Path().iterdir()) == [Path("dot.png")]


def test_finds_edges_but_none_at_the_border(dot):
    assert main(["demo", "dot.png"]) == 0
    expected = np.zeros_like(dot)
    expected[1:4, 2:5], expected[2, 3] = 10, 80
    np.testing.assert_array_equal(pixels_of("dot-edges.png"), expected, strict=True)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.png"), ("P", "a.gif"), ("RGB", "a.bmp"), ("LA", "a.png"), ("CMYK", "a.tif")],
)
def test_sharpens_a_picture_of_any_mode(dot, mode, name):
    Image.fromarray(dot).convert(mode).save(name)
    assert main(["demo", name, "--filter", "sharpen", "--output", "b.png"]) == 0
    assert pixels_of("b.png", "L")[2].tolist() == [100, 100, 90, 150, 90, 100, 100]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_keeps_transparency(mode):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 5, 4), np.uint8)
    Image.fromarray(pixels).convert(mode).save("a.png")
    assert main(["demo", "a.png"]) == 0
    before, after = (pixels_of(name, "RGBA")[..., 3] for name in ("a.png", "a-edges.png"))
    assert before.min() < 255
    np.testing.assert_array_equal(after, before)


def test_keeps_sixteen_bits(dot):
    Image.fromarray(dot.astype(np.uint16) * 301).save("a.png")
    assert main(["demo", "a.png"]) == 0
    assert pixels_of("a-edges.png")[2, 3] == 80 * 301


def test_turns_a_photograph_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (16, 8)).save("a.jpg", exif=exif)
    assert main(["demo", "a.jpg"]) == 0
    assert pixels_of("a-edges.png").shape == (16, 8, 3)


def test_takes_a_new_name_rather_than_overwrite(dot, capsys):
    Path("dot-edges.png").write_text("mine")
    assert main(["demo", "dot.png"]) == 0
    assert "dot-edges-2.png" in capsys.readouterr().out
    assert pixels_of("dot-edges-2.png").shape == dot.shape
    assert Path("dot-edges.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.png"], "cannot read absent.png: No such file"),
        (["."], "cannot read ."),
        (["notes.png"], "notes.png is not a picture"),
        (["cut.png"], "cannot read cut.png"),
        (["dot.png", "--output", "dot.png"], "dot.png exists already"),
        (["dot.png", "--output", "absent/a.png"], "no folder absent"),
        (["dot.png", "--output", "a.txt"], "cannot save a.txt"),
        (["--output", "a.png"], "need a PICTURE"),
    ],
)
def test_refuses_before_any_work(dot, capsys, arguments, message):
    Path("notes.png").write_text("not a picture")
    Path("cut.png").write_bytes(Path("dot.png").read_bytes()[:45])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["demo", *arguments]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert not out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
