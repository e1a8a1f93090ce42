"""`convkern cache`, and how the command line ends when something goes wrong."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import convkern as ck
from convkern.cli import cache, main
from convkern.jit.cache import KERNELS
from convkern.jit.storage import digest
from convkern.tuning.records import RECORDS
from tests.unit.fake_gpu import Toy, pretend


@pytest.fixture(autouse=True)
def _two_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))
    for name in "ab":
        KERNELS.write(digest(name), bytes(2**20))


def test_shows_folder_count_and_size(tmp_path, capsys):
    assert main(["cache"]) == 0
    assert capsys.readouterr().out == (
        f"Folder   {tmp_path}\nKernels  2\nSize     2.0 MiB\nRecords  0\n"
    )


def test_clears_the_kernels(capsys):
    assert main(["cache", "--clear"]) == 0
    assert "Removed 2 kernels" in capsys.readouterr().out
    assert KERNELS.entries() == []


@pytest.fixture
def _two_records(monkeypatch, tmp_path):
    """One of them is damaged."""
    pretend(monkeypatch, tmp_path, Toy("only", seconds=25e-5))
    ck.find(ck.matmul, np.empty((3, 4), "f"), np.empty((4, 5), "f"))
    RECORDS.write(digest("damaged"), b"{")


@pytest.mark.usefixtures("_two_records")
def test_counts_and_lists_the_records(capsys):
    assert main(["cache"]) == 0
    assert "Records  2" in capsys.readouterr().out
    assert main(["cache", "--records"]) == 0
    subject, winner = capsys.readouterr().out.splitlines()
    assert subject.startswith("float32 product, a 3x4, b 4x5, out 3x5, ieee, H100, NVRTC ")
    assert winner == "  0.2500 ms  <toy only>  workspace limit 64.0 MiB"


@pytest.mark.usefixtures("_two_records")
@pytest.mark.parametrize(
    ("flags", "left"),
    [("--clear", (0, 2)), ("--clear-records", (2, 0)), ("--clear --clear-records", (0, 0))],
)
def test_clears_only_what_it_is_asked_to(flags, left):
    assert main(["cache", *flags.split()]) == 0
    assert (len(KERNELS.entries()), len(RECORDS.entries())) == left


def test_says_when_it_cannot_clear(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", Mock(side_effect=PermissionError))
        assert main(["cache", "--clear"]) == 2
    assert "could not remove 2 kernels" in capsys.readouterr().err


def test_runs_as_a_module_and_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path / "absent"))
    command = [sys.executable, "-m", "convkern", "cache"]
    assert "Kernels  0" in subprocess.check_output(
        command, cwd=Path(__file__).parents[2], text=True
    )
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("kind", [ValueError, TypeError, OSError, ImportError])
def test_an_expected_error_is_one_line(kind, monkeypatch, capsys):
    monkeypatch.setattr(cache, "run", Mock(side_effect=kind("what went\nwrong")))
    assert main(["cache"]) == 2
    assert capsys.readouterr().err == "convkern: error: what went wrong\n"


def test_an_interrupt_ends_quietly(monkeypatch, capsys):
    monkeypatch.setattr(cache, "run", Mock(side_effect=KeyboardInterrupt))
    assert main(["cache"]) == 130
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("argv", [[], ["nonsense"]])
def test_a_missing_or_unknown_command_shows_the_usage(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert "usage: convkern" in capsys.readouterr().err
