"""`convkern profile`, with invented reports in place of a GPU's."""

import csv
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from convkern.arch.target import H100
from convkern.cli import main, profile
from convkern.layers import placeholder
from convkern.profiler import suites
from convkern.runtime import driver
from tests.unit.reports import REPORT

HEADER, SIZES = "name,n,c,h,w,k,r,s,pad\n", ",2,8,9,9,16,3,3,1\n"
FLAGS = "--n 2 --c 8 --h 9 --w 9 --k 16 --r 3 --s 3 --pad 1"
NAMES = ["=1+1", "a;@b", "<script>alert(1)</script>", "[/bold]$\\x$", "a\x1b[2Jb"]


@pytest.fixture
def measured(monkeypatch):
    """The problems that were measured."""
    problems = []

    def measure(call, with_peer):
        if (problem := call.describe().problem).outputs[0].nbytes > 2**36:
            raise MemoryError("no room")
        problems.append(problem)
        return REPORT if with_peer else replace(REPORT, peer=REPORT.peer._replace(seconds=None))

    monkeypatch.setattr(profile, "array_maker", lambda job, random: placeholder)
    monkeypatch.setattr(driver, "device", lambda ordinal: SimpleNamespace(target=H100))
    monkeypatch.setattr(suites, "measure", measure)
    monkeypatch.setattr(suites, "_compile", lambda jobs: None)
    return problems


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(flags, names=("first",), status=0):
        (tmp_path / "layers.csv").write_text(HEADER + "".join(f'"{n}"{SIZES}' for n in names))
        assert main(["profile", *flags.split()]) == status
        return capsys.readouterr()[status == 2]

    return run


def test_the_table(measured, run):
    _, row, *notes = run("layers.csv").splitlines()
    cells = "first 1000.0 1.0% 100.0 100 30% 30% 2% 3% 20% 2e-07 2500.0 2.50 <gather"
    assert row.split()[:14] == cells.split()
    assert "Peer: cuDNN, float32 with TF32 off" in notes


def test_flags_describe_the_same_layer_as_a_file(measured, run):
    for source in ("layers.csv", FLAGS):
        run(f"{source} --direction all --layout NHWC --dtype bfloat16")
    assert measured[:3] == measured[3:]
    assert [problem.outputs[0].shape for problem in measured[:3]] == [
        (2, 16, 9, 9),
        (2, 8, 9, 9),
        (16, 8, 3, 3),
    ]


def test_flags_describe_a_transposed_3d_layer(measured, run):
    run("--c 4 --d 3 --h 5 --w 6 --k 2 --t 1 --r 2 --s 2 --stride 2 --stride-d 1 --transposed")
    assert [each.outputs[0].shape for each in measured] == [(1, 2, 3, 10, 12)]


@pytest.mark.parametrize("layout", ["channels-last", "NHWC", "NDHWC"])
def test_a_layout_serves_every_rank_of_a_file(measured, run, tmp_path, layout):
    rows = "c,d,h,w,k,t,r,s", "8,,,9,4,,,3", "8,,9,9,4,,3,3", "8,9,9,9,4,3,3,3"
    (tmp_path / "mixed.csv").write_text("\n".join(rows))
    run(f"mixed.csv --layout {layout}")
    assert [(each.x.size, each.x.strides[1]) for each in measured] == [(72, 1), (648, 1), (5832, 1)]


def test_products_have_one_direction(measured, run):
    run("--m 3 --n 4 --k 5 --trans-a --direction all")
    assert [problem.a.strides for problem in measured] == [(1, 3)]


def test_json_and_csv_hold_the_same_figures(measured, run, tmp_path):
    stored = json.loads(run("--suite diffusion --json --csv out.csv"))
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert stored["device"] == "H100"
    assert list(rows[0]) == [*stored["layers"][0], "device", "dtype", "layout", "precision"]
    assert float(rows[4]["peer_seconds"]) == stored["layers"][4]["peer_seconds"] == 2.5e-3


def test_names_stay_text(measured, run, tmp_path):
    table = run("layers.csv --csv out.csv --html out.html", NAMES)
    assert all(name in table for name in [*NAMES[:-1], "a\\x1b[2Jb"])
    rows = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert [row["name"] for row in rows][:2] == ["'=1+1", "a;'@b"]
    page = (tmp_path / "out.html").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == page.count("[/bold]$\\x$") == 2


@pytest.mark.parametrize("flag", ["", "--no-peer"])
def test_the_page_needs_no_other_file(measured, run, flag):
    page = run(f"--suite classic --html {flag}")
    assert "Roofline" in page
    assert ("2.50x" in page) == (not flag)
    assert not re.findall(r'(?:href=|src=)"[^#]|url\([^#]', page)


def test_float32_shows_the_peer_with_tf32_on_and_off(measured, run, monkeypatch, tmp_path):
    assert "TF32 on" not in run("layers.csv --html")
    report = replace(REPORT, peer=REPORT.peer._replace(tf32_seconds=8e-4))
    monkeypatch.setattr(suites, "measure", lambda call, with_peer: report)
    assert "2500.0 2.50 800.0 0.80" in " ".join(run("layers.csv --html a --json b").split())
    page = (tmp_path / "a").read_text()
    for text in ("TF32 off</text>", "TF32 on</text>", "2.50x", "0.80x", "<td>800.0</td>"):
        assert text in page
    (layer,) = json.loads((tmp_path / "b").read_text())["layers"]
    assert (layer["peer_tf32_seconds"], layer["tf32_speedup"]) == (8e-4, 0.8)
    assert "cuDNN, float32 with TF32 on: 800.0 us, so convkern is 0.80x" in str(report)


@pytest.mark.parametrize(("flops", "tick"), [(10**11, "200"), (10**5, "0.001")])
def test_the_rooflines_axes_have_plain_numbers(measured, run, monkeypatch, flops, tick):
    monkeypatch.setattr(suites, "measure", lambda call, with_peer: replace(REPORT, flops=flops))
    page = run("layers.csv --html")
    assert f">{tick}</text>" in page
    assert "<tspan" not in page  # Matplotlib raises an exponent with one.


def test_a_layer_that_does_not_fit_stops_no_other(measured, run, tmp_path):
    huge = "huge,2000000000,8,99,99,16,3,3,1\nabsurd,2000000000,2000000000,99,99,16,3,3,1\n"
    (tmp_path / "big.csv").write_text(HEADER + huge + "small" + SIZES)
    _, huge, absurd, small, *_ = run(
        "big.csv --html out.html --json out.json", status=1
    ).splitlines()
    assert "does not fit in memory" in huge
    assert "does not fit in memory" in absurd
    assert "2.50" in small


def test_a_dry_run_needs_no_gpu(run):
    row = run("layers.csv --dry-run --dtype float16").splitlines()[1]
    assert row.split() == [
        "first",
        "forward",
        "2x8x9x9",
        "16x8x3x3",
        "2x16x9x9",
        "373,248",
        "10,080",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give one of"),
        ("layers.csv --suite classic", "give one of"),
        ("--json layers.csv", "give one of"),
        ("--suite fast", "no suite 'fast'"),
        ("--n 2 --c 8 --h 9", "needs --w, --k, --r, --s too"),
        ("--c 8 --h 1 --w 9 --k 8 --r 1 --s 3 --pad 1", "give pad_w in place of pad"),
        ("--m 2 --n 2 --k 2 --transposed", "takes no --transposed"),
        ("--m 2 --n 2 --k 2 --pad 1", "takes no --pad"),
        ("--m 2 --n 0 --k 2", "--n must be from 1"),
        (f"{FLAGS} --groups 3", "groups=3"),
        ("--suite square --direction grad-input", "is for convolutions"),
        ("layers.csv --csv ./layers.csv", "--csv and the layer file"),
        ("layers.csv --csv --json", "--csv and --json"),
        ("layers.csv --html nowhere/a.html", "does not exist"),
        ("layers.csv --html a.html --dry-run", "--dry-run"),
    ],
)
def test_bad_flags_are_refused_before_any_work(measured, run, tmp_path, flags, message):
    assert message in run(flags, status=2)
    assert not measured
    assert [path.read_text() for path in tmp_path.iterdir()] == [HEADER + '"first"' + SIZES]


def test_a_page_without_matplotlib_is_refused_before_any_work(measured, run, monkeypatch):
    for name in ("page", "chart"):
        monkeypatch.delitem(sys.modules, f"convkern.profiler.output.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "convkern[html]" in run("layers.csv --html", status=2)
    assert not measured


@pytest.mark.parametrize("command", [["info"], ["profile", "--layer", "stem"]])
def test_with_no_gpu(monkeypatch, capsys, command):
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)
    assert main(command) == 2
    assert "needs a GPU" in capsys.readouterr().err


def test_a_pipe_that_closes_loses_no_file(tmp_path):
    (tmp_path / "layers.csv").write_text(HEADER + ("层" + SIZES) * 5000, encoding="utf-8")
    script = (
        f"{sys.executable} -m convkern profile {tmp_path}/layers.csv --dry-run --csv {tmp_path}/a"
    )
    done = subprocess.run(
        f"PYTHONIOENCODING=ascii {script} | head -n 2",
        shell=True,
        capture_output=True,
        cwd=Path(__file__).parents[2],
    )
    assert (done.stderr, done.stdout.split()[5]) == (b"", b"\\u5c42")
    assert (tmp_path / "a").read_text(encoding="utf-8").count("层") == 5000
