"""`convkern demo` with a GPU."""

import re

import numpy as np
import pytest

from convkern.cli import main
from convkern.runtime import driver


def test_reports_a_checked_share_of_the_peak(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "passed" in out
    share = re.search(r"TFLOP/s, ([\d.]+)% of the FMA peak", out)
    assert 0 < float(share[1]) < 100


def test_filters_a_picture_as_the_cpu_does(tmp_path, monkeypatch, capsys):
    image = pytest.importorskip("PIL.Image")
    monkeypatch.chdir(tmp_path)
    image.fromarray(np.random.default_rng(0).integers(0, 32, (67, 131, 3), np.uint8)).save("a.png")
    assert main(["demo", "a.png", "--output", "gpu.png"]) == 0
    assert "TFLOP/s" in capsys.readouterr().out
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)
    assert main(["demo", "a.png", "--output", "cpu.png"]) == 0
    assert (tmp_path / "gpu.png").read_bytes() == (tmp_path / "cpu.png").read_bytes()
