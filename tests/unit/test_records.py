"""Tuning records that another release, another user or a fault has written."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100
from convkern.cli import main
from convkern.jit import compiler
from convkern.ops.public import call_of
from convkern.tuning import records
from convkern.tuning.records import RECORDS
from tests.guarded import garbage
from tests.unit.fake_gpu import Toy, pretend, restart

VERSION_1 = Path(__file__).with_name("records_v1")
"""As release 0.1.0 wrote them on an H100. No later release may need them changed."""


def empty(*shape, dtype=np.float32):
    return garbage(np.dtype(dtype).itemsize * np.prod(shape)).view(dtype).reshape(shape)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Each record's JSON, by its key."""
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))
    shutil.copytree(VERSION_1, tmp_path / "tuning")
    return {path.stem: json.loads(path.read_bytes()[32:]) for path in VERSION_1.iterdir()}


def test_released_records_open_whole(released):
    assert len(released) == 4
    for key, content in released.items():
        subject, winners = records.read(key)
        assert subject == content["subject"]
        assert [winner._asdict() for winner in winners] == content["winners"]


def test_the_calls_of_released_records_still_lead_to_them(released, monkeypatch):
    monkeypatch.setattr(compiler, "compiler_version", lambda: "NVRTC 13.0.88")
    images, filters, a = (8, 64, 28, 28), (64, 64, 3, 3), empty(512, 256)
    x, dy = empty(*images, dtype="f2"), empty(*images, dtype="f2")
    calls = [
        (call_of(ck.conv2d, empty(*images), empty(*filters), padding=1), "auto"),
        (call_of(ck.conv2d_grad_weight, x, filters, dy, padding=1), "auto"),
        (call_of(ck.matmul, a, a.T), "ieee"),
        (call_of(ck.softmax, a), None),
    ]
    subjects = [records.subject_of(call.describe().problem, H100, mode) for call, mode in calls]
    for subject in subjects:
        subject["gpu"]["name"] = "NVIDIA H100 80GB HBM3"
    assert set(map(records.key_of, subjects)) == set(released)


def test_every_kind_of_problem_keeps_its_released_key(monkeypatch):
    monkeypatch.setattr(compiler, "compiler_version", lambda: "NVRTC 13.0.88")
    x, w, y, a = empty(2, 8, 9, 9), empty(6, 4, 3, 3), empty(2, 6, 4, 9), empty(5, 7, 7)
    g = dict(stride=(2, 1), padding=(0, 2), dilation=(1, 2), groups=2)
    calls = {
        "6cf1b7289e2b": call_of(ck.conv2d, x, w, empty(6), **g, residual=y, activation="relu"),
        "159b0911b518": call_of(ck.conv2d_grad_input, x.shape, w, y, **g),
        "fcd364e99712": call_of(ck.conv2d_grad_weight, x, w.shape, y, **g),
        "fdd22746a757": call_of(ck.conv_transpose2d, y, w, empty(8), **g),
        "35b2fced74f1": call_of(ck.conv2d_grad_bias, y),
        "3f3cc03b9de1": call_of(ck.sgemm, empty(3, 4), empty(4, 5), empty(3, 5), beta=2.0),
        "704d7d7477f3": call_of(ck.log_softmax_grad, a, a, 1),
        "784a9a9f7ed4": call_of(ck.eigh, a),
        "5871d5832695": call_of(ck.eigvalsh, a, "U"),
        "d5d7185e4ad0": call_of(ck.qr, a),
    }
    subjects = (
        records.subject_of(each.describe().problem, H100, "auto") for each in calls.values()
    )
    assert [records.key_of(subject)[:12] for subject in subjects] == [*calls]


def test_released_records_are_listed(released, capsys):
    assert main(["cache", "--records"]) == 0
    listing = capsys.readouterr().out
    assert len(listing.splitlines()) == 2 * len(released)
    assert (
        "float32 softmax, out 512x256, x 512x256, NVIDIA H100 80GB HBM3, NVRTC 13.0.88\n"
        "  0.0014 ms  <held vector=4 workers=32 steps=2>  workspace limit 66.0 MiB\n"
    ) in listing


ODD = [None, True, 0, -1, 10**400, 0.5, float("nan"), "", "\x1b[2J\ud800", [], [[]], {}, {"a": 1}]


def damaged(value):
    """The JSON with each one of its parts in turn left out, or replaced by each odd value."""
    yield from ODD
    if isinstance(value, dict):
        for name, part in value.items():
            yield {other: value[other] for other in value if other != name}
            yield from (value | {name: each} for each in damaged(part))
    elif isinstance(value, list):
        yield from ([each, *value[1:]] for each in damaged(value[0]))


def store(content, usual_key):
    """With a valid checksum, under its subject's key."""
    has_subject = isinstance(content, dict) and "subject" in content
    key = records.key_of(content["subject"]) if has_subject else usual_key
    RECORDS.write(key, json.dumps(content).encode())


@pytest.fixture
def tuned(monkeypatch, tmp_path):
    """A record's key and JSON, and what runs its call. Every candidate needs a workspace."""
    toys = Toy("usual", workspace=8), Toy("tuned", guess=2e-3, seconds=1e-4, workspace=8)
    pretend(monkeypatch, tmp_path, *toys)
    a, b = empty(8, 16), empty(16, 4)
    ck.find(ck.matmul, a, b)
    (entry,) = RECORDS.entries()

    def chosen():
        restart(monkeypatch)
        return ck.plan(ck.matmul, a, b).algorithm.name

    return entry.path.stem, json.loads(RECORDS.read(entry.path.stem)), chosen


def test_json_of_any_shape_is_listed_or_skipped(tuned, capsys):
    key, content, _ = tuned
    for each in damaged(content):
        RECORDS.clear()
        store(each, key)
        assert main(["cache", "--records"]) == 0
        lines = capsys.readouterr().out.splitlines()
        assert len(lines) <= 2 and all(map(str.isprintable, lines))


def test_json_of_any_shape_is_used_or_skipped(tuned):
    key, content, chosen = tuned
    for each in damaged(content):
        RECORDS.write(key, json.dumps(each).encode())
        assert chosen() in {"usual", "tuned"}


def test_a_record_serves_whoever_could_have_written_it(tuned, monkeypatch, tmp_path):
    *_, chosen = tuned
    for path in (tmp_path, *tmp_path.rglob("*")):
        path.chmod(0o777)
    monkeypatch.setattr("os.geteuid", lambda: 54321)
    assert chosen() == "tuned"
