"""Searches and stored winners on a GPU. Most tests share one layer, and so its kernels."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import convkern as ck
from convkern.cli import main
from convkern.jit.cache import KERNELS
from convkern.tuning import heuristic
from convkern.tuning.gpu import Gpu
from convkern.tuning.records import RECORDS
from tests.cases import make_case, normal
from tests.guarded import Placement
from tests.unit.fake_gpu import restart

cupy = pytest.importorskip("cupy")

pytestmark = pytest.mark.filterwarnings("error:convkern leaves")

X, W = (3, 32, 13, 12), (48, 32, 3, 3)
LAYER = make_case(ck.conv2d, normal(0, x=X, w=W), padding=1)
NEW_PROCESS = f"""
import cupy, convkern as ck
plan = ck.plan(ck.conv2d, cupy.empty({X}, "f"), cupy.empty({W}, "f"), padding=1)
print(plan.algorithm, ck.cache_info().compiled, plan.source, sep="\\n", end="")
"""


@pytest.fixture(autouse=True)
def _untuned(monkeypatch, tmp_path):
    """Kernels are shared with all other tests, and winners with none."""
    KERNELS.folder.mkdir(parents=True, exist_ok=True)
    (tmp_path / KERNELS.subfolder).symlink_to(KERNELS.folder)
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))
    restart(monkeypatch)


@pytest.fixture
def arguments():
    x, w = (cupy.asarray(LAYER.arrays[name].values.astype("f")) for name in "xw")
    return {"x": x, "w": w, "padding": 1}


def planned(arguments, **options):
    with ck.options(**options):
        return ck.plan(ck.conv2d, **arguments)


def test_what_was_timed_is_what_runs(arguments):
    ck.conv2d(**arguments)
    ranking = ck.find(ck.conv2d, **arguments)
    assert len({each.algorithm for each in ranking}) == len(ranking) > 1
    assert all(5e-7 < each.seconds < 1e-2 for each in ranking)
    best = ranking[0].algorithm
    named = ck.plan(ck.conv2d, **arguments, algorithm=best)
    compiled = ck.cache_info().compiled
    for _ in range(2):
        result = ck.conv2d(**arguments).get()
        LAYER.check_result(result)
        assert np.array_equal(result, named(arguments["x"], arguments["w"]).get())
    assert (planned(arguments).algorithm, ck.cache_info().compiled) == (best, compiled)
    command = [sys.executable, "-c", NEW_PROCESS]
    elsewhere = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert elsewhere == f"{best}\n0\n{named.source}"


def test_the_filters(arguments):
    with ck.options(precision="ieee", workspace_limit=0):
        ranking = ck.find(ck.conv2d, **arguments)
        for each in ranking:  # A plan refuses an algorithm that is outside the filters.
            assert ck.plan(ck.conv2d, **arguments, algorithm=each.algorithm).workspace_bytes == 0
        assert planned(arguments).algorithm == ranking[0].algorithm
    planned(arguments, tune=True)
    assert planned(arguments, workspace_limit=0).workspace_bytes == 0


def test_the_callers_arrays_are_neither_read_nor_written():
    odd = Placement(shift=1, steps=(1, -1, 2, 1))
    arrays = normal(0, np.float16, x=(2, 9, 8, 7), w=(5, 9, 3, 3), bias=(5,), residual=(2, 5, 6, 5))
    case = make_case(ck.conv2d, arrays, {"x": odd}, output="residual", activation="silu")
    memories = {name: cupy.asarray(np.full_like(m, 0xFF)) for name, m in case.memories().items()}
    planned(case.arguments(memories, cupy), tune=True)
    assert len(RECORDS.entries()) == 1
    assert all((memory.get() == 0xFF).all() for memory in memories.values())
    for name, memory in case.memories().items():
        memories[name].set(memory)
    with ck.options(tune=True):
        ck.conv2d(**case.arguments(memories, cupy))
    case.check({name: memory.get() for name, memory in memories.items()})


@dataclass(frozen=True, repr=False)
class Broken(ck.Algorithm):
    """It looks faster than any other, and has the fault that `flaw` names."""

    flaw: str
    sound: ck.Algorithm

    name = "broken"

    def build(self, problem, target):
        if self.flaw == "wrong":
            problem = replace(problem, epilogue=replace(problem.epilogue, activation="relu"))
        program = self.sound.build(problem, target)
        *earlier, last = program.launches
        if self.flaw == "unfinished":
            last = replace(last, blocks=last.blocks // 2)
        if self.flaw == "uncompilable":
            last = replace(last, template="common/delay.cu")  # Its arguments lack `seconds`.
        return replace(program, launches=(*earlier, last))

    def estimate(self, problem, target):
        return 1e-9


def test_failing_candidates_are_reported_and_never_chosen(arguments, monkeypatch):
    sound = planned(arguments, precision="ieee", workspace_limit=0).algorithm
    broken = [Broken(flaw, sound) for flaw in ("wrong", "unfinished", "uncompilable")]
    monkeypatch.setattr(heuristic, "candidates", lambda *_: [*broken, sound])
    with pytest.warns(RuntimeWarning) as warnings:
        assert [each.algorithm for each in ck.find(ck.conv2d, **arguments)] == [sound]
    messages = "\n".join(str(warning.message) for warning in warnings)
    assert all(repr(each) in messages for each in broken)
    LAYER.check_result(ck.conv2d(**arguments).get())


def test_a_damaged_record_is_skipped(arguments, monkeypatch):
    untuned = planned(arguments).algorithm
    planned(arguments, tune=True)
    (entry,) = RECORDS.entries()
    whole = entry.path.read_bytes()
    for damaged in (whole[:-9], whole.replace(b'"<', b'"?'), b""):
        entry.path.write_bytes(damaged)
        restart(monkeypatch)
        assert planned(arguments).algorithm == untuned
        LAYER.check_result(ck.conv2d(**arguments).get())


def test_an_algorithm_that_does_not_fit_is_refused(arguments):
    best = planned(arguments, tune=True).algorithm
    x, w = (cupy.empty(shape, np.float64) for shape in (X, W))
    with pytest.raises(ValueError, match="does not fit"):
        ck.conv2d(x, w, padding=1, algorithm=best)


def test_tuning_waits_for_a_capture_to_end(arguments):
    out = cupy.empty(LAYER.expected.shape, np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, ck.options(tune=True):
        stream.begin_capture()
        ck.conv2d(**arguments, out=out)
        with pytest.raises(RuntimeError, match="CUDA graph"):
            ck.find(ck.conv2d, **arguments)
        graph = stream.end_capture()
        graph.launch(stream)
        LAYER.check_result(out.get())
        assert not RECORDS.entries()
        ck.conv2d(**arguments, out=out)
        LAYER.check_result(out.get())
    assert RECORDS.entries()


def test_a_new_thread_can_tune(arguments):
    with ThreadPoolExecutor(1) as pool:
        tuned = pool.submit(planned, arguments, tune=True).result()
    assert RECORDS.entries()
    assert planned(arguments).algorithm == tuned.algorithm


def test_the_command_stores_what_a_call_finds(arguments, tmp_path, monkeypatch, capsys):
    rows = "name,n,c,h,w,k,r,s,pad", "huge,65536,1024,999,999,8,1,1,0", "small,3,32,13,12,48,3,3,1"
    (path := tmp_path / "layers.csv").write_text("\n".join(rows))
    assert main(["tune", str(path)]) == 1
    _, huge, small, _ = capsys.readouterr().out.splitlines()
    assert "failed" in huge
    restart(monkeypatch)
    monkeypatch.setattr(Gpu, "allocate", None)  # A search would need it.
    assert small.endswith(repr(planned(arguments, tune=True).algorithm))
