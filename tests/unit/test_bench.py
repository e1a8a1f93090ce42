"""The benchmarks' arithmetic and bookkeeping, on invented timings."""

import json

import pytest

from bench import results
from bench.__main__ import main, select
from bench.experiments import EXPERIMENTS, THREE_CHANNEL, WIDE, names
from bench.fit import timings
from bench.rows import Row
from convkern.runtime import driver


def readings(experiment, rows):
    return {figure.name: figure.read(rows) for figure in EXPERIMENTS[experiment].figures}


def test_figures_are_geometric_means_and_extremes():
    rows = [
        Row("s4096", seconds=1, peer_seconds=2, untuned_seconds=1, fallbacks=3),
        Row("s8192", seconds=2, peer_seconds=16, untuned_seconds=8, fallbacks=5),
    ]
    assert [str(figure.read(rows)) for figure in EXPERIMENTS["auto-gemm"].tuned().figures] == [
        "ratio to the peer: 4",
        "lowest ratio: 2",
        "fallbacks: 8",
        "untuned against tuned: 0.5",
    ]


def test_a_figure_reads_only_its_own_layers():
    rows = [Row("s1024", seconds=1, peer_seconds=4), Row("tall", seconds=4, peer_seconds=1)]
    figures = readings("ieee-gemm", rows)
    assert figures["ratio to the peer"].value == pytest.approx(1)
    assert figures["lowest ratio of a square"].value == 4


def test_a_figure_says_that_rows_failed_or_were_left_out():
    rows = [Row("s4096", seconds=1, peer_seconds=2), Row("s8192", failure="wrong")]
    assert str(readings("auto-gemm", rows)["lowest ratio"]) == "lowest ratio: 2 (only 1 of 2 rows)"
    assert str(readings("auto-gemm", [])["lowest ratio"]) == "lowest ratio: not measured"


def test_the_sets_of_layers():
    assert names(THREE_CHANNEL) == ["alexnet1", "overfeat1", "stem"]
    assert len(WIDE) == 24
    assert " ".join(EXPERIMENTS["ieee-conv"].figures[-1].over) == (
        "stem s1_expand s1_reduce s2_down3x3 s2_expand s3_shortcut s3_reduce s4_expand"
    )


def test_the_other_ranks_have_an_experiment_and_a_fits_case_for_each_direction():
    def calls(experiment):
        mode = experiment.settings.dtype, experiment.settings.layout, experiment.settings.precision
        return ((name, mode, experiment.settings.direction) for name in names(experiment.layers))

    ours = [each for name, each in EXPERIMENTS.items() if name.startswith(("volume", "audio"))]
    assert len(ours) == 21
    assert EXPERIMENTS["audio-auto-dw-against-tf32"].settings.peer_tf32
    timed = {call for experiment in ours for call in calls(experiment)}
    last = timings.cases()[-len(timed) :]
    assert {(case.layer, timings.MODES[case.mode], case.direction) for case in last} == timed


def test_a_row_is_one_line():
    row = Row("stem", algorithm="<a>", error=2e-7, seconds=5e-4, peer_seconds=1e-3)
    assert str(row).split() == ["stem", "500.0", "-", "1000.0", "2.00", "2.0e-07", "<a>"]
    assert str(Row("stem", failure="a NaN")).split() == ["stem", "FAILED:", "a", "NaN"]


def test_a_row_shows_and_yields_what_else_was_measured():
    row = Row("vgg16", seconds=1, peer_seconds=2, others={"memory": 1.25})
    assert str(row).endswith("  memory 1.25")
    assert [row.quantity(name) for name in ("ratio", "memory", "tflops")] == [2, 1.25, None]


def test_merging_replaces_one_experiment_and_keeps_the_others(tmp_path):
    path = tmp_path / "results.json"
    runs = [
        ("auto-gemm", "s4096", "old"),
        ("ieee-gemm", "tall", "old"),
        ("auto-gemm", "s8192", "new"),
    ]
    for name, layer, device in runs:
        rows = [Row(layer, seconds=1, peer_seconds=2)]
        results.merge(path, name, results.record(EXPERIMENTS[name], rows, {"device": device}))
    stored = json.loads(path.read_text())
    devices = {name: entry["environment"]["device"] for name, entry in stored.items()}
    assert devices == {"auto-gemm": "new", "ieee-gemm": "old"}
    merged = stored["auto-gemm"]
    assert merged["rows"] == [{"name": "s8192", "seconds": 1, "peer_seconds": 2, "ratio": 2}]
    assert merged["figures"][1] == {"name": "lowest ratio", "value": 2, "rows": 1, "of": 2}
    assert list(tmp_path.iterdir()) == [path]


def test_naming_layers_skips_experiments_without_them():
    chosen = [(experiment.name, layers) for experiment, layers in select([], ["tall"])]
    assert chosen == [(name, ["tall"]) for name in ("ieee-gemm", "bf16-gemm")]
    assert [experiment for experiment, _ in select([], [])] == list(EXPERIMENTS.values())


def test_tuning_is_asked_for_and_has_names_of_its_own():
    assert not EXPERIMENTS["auto-dx"].settings.tuned
    tuned = {experiment.name: experiment for experiment, _ in select([], [], tune=True)}
    assert tuned["auto-dx-tuned"].settings.tuned
    assert tuned.keys().isdisjoint(EXPERIMENTS)


@pytest.mark.parametrize(
    ("arguments", "stored", "message"),
    [
        (["fast"], "{}", "no experiment fast"),
        (["ieee-gemm", "--layers", "tall,stem"], "{}", "no layer stem"),
        (["auto-dx", "softmax", "--tune"], "{}", "--tune does not apply to softmax"),
        ([], '{"cut', "does not hold results"),
        ([], "{}", "no GPU"),
    ],
)
def test_a_run_that_cannot_start_writes_nothing(
    tmp_path, monkeypatch, capsys, arguments, stored, message
):
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)
    (tmp_path / "results.json").write_text(stored)
    assert main([*arguments, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == stored
