"""`find`, `tune=True` and stored winners, on a fake GPU."""

import json
import subprocess
import sys
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from convkern.jit import compiler
from convkern.ops import dispatch
from convkern.ops.public import call_of
from convkern.runtime.driver import DriverError
from convkern.tuning import records, shortlist, winners
from convkern.tuning.records import RECORDS
from tests.guarded import garbage
from tests.unit.fake_gpu import Toy, pretend, restart

FAVOURITE = Toy("favourite", guess=1e-3, seconds=3e-3)
MIDDLING = Toy("middling", guess=1.5e-3, seconds=2e-3)
FASTEST = Toy("fastest", guess=2e-3, seconds=1e-3, workspace=1024)


def empty(*shape):
    return garbage(4 * np.prod(shape)).view(np.float32).reshape(shape)


A, B = empty(8, 16), empty(16, 4)


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    return pretend(monkeypatch, tmp_path, FAVOURITE, MIDDLING, FASTEST)


def found(**options):
    with ck.options(**options):
        return [each.algorithm.name for each in ck.find(ck.matmul, A, B)]


def chosen(a=A, **options):
    with ck.options(**options):
        return ck.plan(ck.matmul, a, B).algorithm.name


def test_find_ranks_by_time(gpu):
    ranking = [(each.algorithm, each.seconds) for each in ck.find(ck.matmul, A, B)]
    assert ranking == [(FASTEST, 1e-3), (MIDDLING, 2e-3), (FAVOURITE, 3e-3)]


def test_a_further_launch_must_pay_for_the_time_of_the_host(gpu):
    gpu.toys = [Toy("three", seconds=4e-6, launches=3), Toy("one", seconds=6e-6)]
    assert [each.seconds for each in ck.find(ck.matmul, A, B)] == [6e-6, 4e-6]


def test_the_winner_runs_later_and_in_a_new_process(gpu, monkeypatch):
    ck.matmul(A, B)
    found()
    ck.matmul(A, B)
    restart(monkeypatch)
    ck.matmul(A, B)
    assert gpu.ran == ["favourite", "fastest", "fastest"]
    assert chosen(empty(9, 16)) == "favourite"


@pytest.mark.parametrize("options", [{}, {"deterministic": False}, {"workspace_limit": 2**30}])
def test_runners_give_way_whatever_their_options_and_plans_do_not(gpu, options):
    with ck.options(**options):
        before = ck.plan(ck.matmul, A, B)
    found()
    assert chosen(**options) == "fastest"
    before(A, B)
    assert gpu.ran == ["favourite"]


def test_a_runner_made_during_a_search_is_not_kept(gpu, monkeypatch):
    runner = dispatch.DeviceRunner

    def overtaken(*arguments):
        monkeypatch.setattr(dispatch, "DeviceRunner", runner)
        found()
        return runner(*arguments)

    monkeypatch.setattr(dispatch, "DeviceRunner", overtaken)
    assert [chosen(), chosen()] == ["favourite", "fastest"]


def test_tune_searches_once(gpu, monkeypatch):
    with ck.options(tune=True):
        ck.matmul(A, B)
        gpu.timed.clear()
        ck.matmul(A, B)
        restart(monkeypatch)
        ck.matmul(A, B)
    assert (gpu.ran, gpu.timed) == (["fastest"] * 3, [])


def test_a_warm_call_looks_up_no_winner(gpu, monkeypatch):
    with ck.options(tune=True):
        ck.matmul(A, B)
        monkeypatch.setattr(winners, "recall", Mock(side_effect=AssertionError))
        ck.matmul(A, B)


def test_a_tuned_shape_gets_kernels_of_its_exact_sizes(gpu):
    assert "float shared;" in ck.plan(ck.matmul, A, B).source
    chosen(tune=True)
    assert "float exact;" in ck.plan(ck.matmul, A, B).source


def test_the_shortlist(gpu):
    class Other(Toy):
        pass

    many = [Toy(f"t{i}", guess=1e-3 + i * 1e-5) for i in range(40)]
    gpu.toys = [*many, Other("leader", guess=1.0), Other("follower", guess=2.0)]
    chosen(tune=True)
    quick, careful = gpu.timed
    assert set(quick) == {"leader", *(toy.name for toy in many[: shortlist.SHORTLIST - 1])}
    assert len(careful) == 5


def test_only_find_tries_the_hopeless(gpu):
    gpu.toys = [FAVOURITE, Toy("dark_horse", guess=3e-3, seconds=1e-4)]
    assert chosen(tune=True) == "favourite"
    assert found()[0] == chosen(tune=True) == "dark_horse"


@pytest.mark.parametrize(
    ("quality", "allowing", "forbidding"),
    [
        ({"precisions": ("tf32",)}, {"precision": "tf32"}, {"precision": "auto"}),
        ({"deterministic": False}, {"deterministic": False}, {"deterministic": True}),
        ({"workspace": 512}, {"workspace_limit": 512}, {"workspace_limit": 511}),
    ],
)
def test_filters_hold_for_searches_and_for_winners(gpu, monkeypatch, quality, allowing, forbidding):
    gpu.toys = [FAVOURITE, MIDDLING, Toy("special", guess=2e-3, **quality)]
    assert found(**allowing)[0] == "special"
    assert chosen(**forbidding) == "favourite"
    assert found(**forbidding) == ["middling", "favourite"]
    restart(monkeypatch)
    assert [chosen(**allowing), chosen(**forbidding)] == ["special", "middling"]


def test_a_search_under_a_tight_limit_does_not_slow_other_calls(gpu):
    gpu.toys = [replace(FASTEST, guess=1e-4), FAVOURITE, MIDDLING]
    assert found(workspace_limit=0)[0] == "middling"
    assert chosen() == "fastest"


def test_precision_is_no_part_of_the_key_for_other_types(gpu):
    a, b = A.view(np.float16)[:, :16], B.view(np.float16)
    ck.find(ck.matmul, a, b, precision="tf32")
    assert ck.plan(ck.matmul, a, b).algorithm == FASTEST


@pytest.mark.parametrize("fault", ["compile", "launch", "check"])
def test_a_failing_candidate_is_reported_and_left_out(gpu, fault):
    gpu.toys[-1] = replace(FASTEST, fault=fault)
    with pytest.warns(RuntimeWarning, match="<toy fastest>"):
        assert found() == ["middling", "favourite"]
    assert chosen() == "middling"


def test_nothing_is_stored_when_all_fail(gpu):
    gpu.toys = [Toy("only", fault="check")]
    with pytest.warns(RuntimeWarning), pytest.raises(RuntimeError, match="algorithms failed"):
        chosen(tune=True)
    assert not RECORDS.entries()


def test_a_crash_names_its_candidate(gpu):
    gpu.toys[-1] = replace(FASTEST, fault="crash")
    with pytest.raises(DriverError, match="<toy fastest>"):
        found()


def test_a_call_goes_ahead_with_no_room_for_a_search(gpu):
    gpu.memory_bytes = 0
    with pytest.warns(RuntimeWarning, match="untuned"):
        assert chosen(tune=True) == "favourite"
    with pytest.raises(MemoryError):
        found()


def test_tuning_waits_for_a_capture_to_end(gpu):
    gpu.capturing = True
    assert chosen(tune=True) == "favourite"
    with pytest.raises(RuntimeError, match="CUDA graph"):
        found()
    gpu.capturing = False
    assert chosen(tune=True) == "fastest"


def test_an_empty_result_or_a_named_algorithm_needs_no_search(gpu):
    assert chosen(A[:0], tune=True) == "favourite"
    assert [each.seconds for each in ck.find(ck.matmul, A[:0], B)] == [0]
    with ck.options(tune=True):
        assert ck.plan(ck.matmul, A, B, algorithm=MIDDLING).algorithm == MIDDLING
    with pytest.raises(ValueError, match="algorithm must be None"):
        ck.find(ck.matmul, A, B, algorithm=MIDDLING)
    assert not gpu.timed


def test_numpy_arrays():
    a = np.eye(3)
    with ck.options(tune=True):
        assert np.array_equal(ck.matmul(a, a), a)
    with pytest.raises(TypeError, match="a is a NumPy array"):
        ck.find(ck.matmul, a, a)


def test_a_shape_keeps_its_algorithm_until_the_caller_tunes(gpu, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_RUNNERS", 0)
    assert chosen() == "favourite"
    with monkeypatch.context() as elsewhere:
        restart(elsewhere)
        found()
    gpu.timed.clear()
    assert chosen() == chosen(deterministic=False) == "favourite"
    assert chosen(tune=True) == "fastest"
    assert not gpu.timed
    RECORDS.clear()
    assert chosen() == "fastest"


def test_a_failed_write_still_tunes_the_process(gpu, monkeypatch):
    monkeypatch.setattr(Path, "write_bytes", Mock(side_effect=OSError("the disk is full")))
    assert chosen(tune=True) == chosen() == "fastest"
    assert not RECORDS.entries()


@pytest.mark.parametrize("change", ["gpu", "compiler", "kernel", "candidates"])
def test_a_stale_winner_is_skipped_and_tuned_again(gpu, monkeypatch, change):
    found()
    restart(monkeypatch)
    gpu.toys[-1] = replace(FASTEST, seconds=1.0)
    if change == "gpu":
        gpu.target = TARGETS[80]
    elif change == "compiler":
        monkeypatch.setattr(compiler, "compiler_version", lambda: "NVRTC 99.0")
    elif change == "kernel":
        gpu.toys[-1] = replace(gpu.toys[-1], revision=2)
    else:
        gpu.toys.pop()
    assert chosen() == "favourite"
    assert chosen(tune=True) == "middling"


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: b"\xff\xfe\xfd",
        lambda record: b"[" * 100_000,
        lambda record: [],
        lambda record: record | {"version": 2},
        lambda record: record | {"subject": {}},
        lambda record: record | {"winners": None},
        lambda record: record | {"winners": [{"algorithm": "<toy fastest>"}]},
        lambda record: record | {"winners": [record["winners"][0] | {"workspace_limit": "1"}]},
    ],
)
def test_a_damaged_or_later_record_is_skipped(gpu, monkeypatch, damage):
    found()
    key = RECORDS.entries()[0].path.stem
    damaged = damage(json.loads(RECORDS.read(key)))
    RECORDS.write(key, damaged if isinstance(damaged, bytes) else json.dumps(damaged).encode())
    restart(monkeypatch)
    assert chosen() == "favourite"
    assert chosen(tune=True) == "fastest"


VERSION_1 = b"""{
  "version": 1,
  "subject": {
    "problem": {
      "kind": "convolution",
      "x": {"name": "x", "dtype": "float32", "shape": [2, 3, 8, 8], "strides": [192, 64, 8, 1]},
      "w": {"name": "w", "dtype": "float32", "shape": [4, 3, 3, 3], "strides": [27, 9, 3, 1]},
      "y": {"name": "out", "dtype": "float32", "shape": [2, 4, 8, 8], "strides": [256, 64, 8, 1]},
      "padding": [1, 1],
      "epilogue": {"activation": "relu"}
    },
    "precision": "auto",
    "gpu": {"name": "H100", "capability": 90, "multiprocessors": 132,
            "shared_bytes": 233472, "block_shared_bytes": 232448},
    "compiler": "NVRTC 13.0.88"
  },
  "winners": [{"algorithm": "<toy fastest>", "sources": "a digest", "seconds": 0.001,
               "deterministic": true, "workspace_limit": 67116896}]
}"""
VERSION_1_KEY = "555164f15234ce6327b358ebce469e3712592a6ba4894644c3508a4b7a9c0d71"


def test_a_record_of_version_1_opens(gpu, monkeypatch):
    """Its file is written here byte by byte, as no later release may change any of it."""
    monkeypatch.setattr(compiler, "compiler_version", lambda: "NVRTC 13.0.88")
    monkeypatch.setattr(records, "sources_of", lambda program: "a digest")
    checksum = sha256(VERSION_1_KEY.encode() + VERSION_1).digest()
    path = ck.cache_info().directory / "tuning" / f"{VERSION_1_KEY}.record"
    path.parent.mkdir()
    path.write_bytes(checksum + VERSION_1)
    x, w = empty(2, 3, 8, 8), empty(4, 3, 3, 3)
    assert ck.plan(ck.conv2d, x, w, padding=1, activation="relu").algorithm == FASTEST


def test_the_subject_of_a_product_is_as_in_version_1():
    problem = call_of(ck.sgemm, A[:, 1:], B[1:], alpha=2.0).describe().problem
    matrix = {"dtype": "float32", "strides": [4, 1]}
    assert records.subject_of(problem, H100, "ieee")["problem"] == {
        "kind": "product",
        "a": matrix | {"name": "a", "shape": [8, 15], "strides": [16, 1], "alignment": 4},
        "b": matrix | {"name": "b", "shape": [15, 4]},
        "out": matrix | {"name": "out", "shape": [8, 4]},
        "epilogue": {"scaled": True},
    }


def test_progress_goes_only_to_a_terminal(gpu, monkeypatch, capsys):
    found()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    chosen(empty(9, 16), tune=True)
    assert capsys.readouterr() == ("", "")
    found()
    out, err = capsys.readouterr()
    assert not out
    assert "matmul: Compiling" in err


def test_importing_loads_neither_the_search_nor_rich():
    command = [sys.executable, "-c", "import convkern, sys; print(*sys.modules)"]
    modules = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split()
    assert not {"rich", "convkern.tuning.search"} & set(modules)
