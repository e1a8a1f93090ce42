"""Compiling in the background, and a cache that is shipped read-only."""

import sys
import threading
import time
from contextlib import closing

import pytest

from convkern.arch.target import H100
from convkern.jit import background, cache, compiler, nvrtc
from convkern.jit.cache import KERNELS, cache_info, cubins
from convkern.jit.compiler import CompileError
from convkern.jit.workers import Worker
from tests.compile.test_cache import ARCHITECTURE, fetch, is_kernel, kernel
from tests.gpu.processes import output_of


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_memory", cache._Memory())
    yield
    for thread in [*background._threads]:
        thread.join()


@pytest.fixture(autouse=True)
def _no_idling(monkeypatch):
    monkeypatch.setattr(background, "IDLE_SECONDS", 0)


def test_each_kernel_compiles_once_and_is_then_on_disk():
    futures = background.compile_soon(map(kernel, (1, 2, 1)), ARCHITECTURE)
    assert is_kernel(*fetch(2), 2)
    assert [future.result() for future in futures] == [None] * 3
    assert cache_info().compiled == len(KERNELS.entries()) == 2
    assert not background.compile_soon([kernel(1)], ARCHITECTURE)


def test_with_no_thread_to_be_had_nobody_waits(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    (future,) = background.compile_soon([kernel(1)], ARCHITECTURE)
    assert future.done() and not cache_info().compiled


def test_a_worker_is_another_process_and_gives_the_same_code(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Loading site settings', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    expected = compiler.compile_cubin(kernel(1), ARCHITECTURE).image
    monkeypatch.setattr(nvrtc, "compile_program", None)
    with closing(Worker()) as worker:
        assert (
            compiler.compile_cubin(kernel(1), ARCHITECTURE, worker.compile_program).image
            == expected
        )


@pytest.mark.parametrize("executable", ["", "no-such-python", "false"])
def test_where_no_worker_runs_this_process_compiles(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    (future,) = background.compile_soon([kernel(1)], ARCHITECTURE)
    assert future.result() is None and cache_info().compiled == 1


def test_a_failure_reaches_whoever_waits():
    (future,) = background.compile_soon(["nonsense"], ARCHITECTURE)
    assert isinstance(future.exception(), CompileError)
    with pytest.raises(CompileError):
        cubins(["nonsense"], ARCHITECTURE)


def test_a_long_compilation_holds_up_no_other_thread_nor_a_kernel_that_is_queued(monkeypatch):
    def compile_cubin(source, *others):
        assert source != kernel(1) or (began.set() or may_end.wait(60))
        return real(source, *others)

    began, may_end, real = threading.Event(), threading.Event(), compiler.compile_cubin
    monkeypatch.setattr(compiler, "compile_cubin", compile_cubin)
    monkeypatch.setattr(cache, "usable_cpus", lambda: 1)
    (slow,) = background.compile_soon([kernel(1)], ARCHITECTURE)
    assert began.wait(60)
    (queued,) = background.compile_soon([kernel(2)], ARCHITECTURE)
    assert all(map(is_kernel, fetch(2, 3), (2, 3))) and not slow.done()
    may_end.set()
    assert slow.result() is queued.result() is None and cache_info().compiled == 3


def test_urgent_kernels_go_first_then_guesses_in_turn_and_dropped_guesses_never(monkeypatch):
    def compile_once(source, *_):
        order.append(source)
        began.set()
        assert may_end.wait(60)

    def start(urgency, *sources):
        return background.compile_soon(sources, ARCHITECTURE, background.Urgency[urgency])

    order, began, may_end = [], threading.Event(), threading.Event()
    monkeypatch.setattr(cache, "compile_once", compile_once)
    monkeypatch.setattr(cache, "usable_cpus", lambda: 1)
    futures = start("GUESSED", "running")
    assert began.wait(60)
    futures += start("LATER", "short", "the longest", "hurried")
    futures += start("GUESSED", "wrong", "short")
    background.drop_guesses()
    futures += start("GUESSED", "next", "after that") + start("NOW", "hurried")
    may_end.set()
    assert not any(future.result(60) for future in futures)
    assert order == ["running", "hurried", "next", "after that", "the longest", "short"]


def test_a_program_does_not_wait_for_the_queue_as_it_ends():
    script = """
import time
from convkern.jit import background, cache
cache.compile_once = lambda *_: time.sleep(1)
background.compile_soon(map(str, range(200 * cache.usable_cpus())), "sm_90a")
"""
    began = time.monotonic()
    assert output_of(sys.executable, "-c", script) == ""
    assert time.monotonic() - began < 60


SERVER = f"""
import sys
import convkern as ck
from convkern.arch.target import H100
from convkern.layers import ConvLayer, placeholder
from convkern.runtime.executable import compile_ahead
from convkern.tuning.heuristic import choose
from convkern.tuning.options import Options
for batch in map(int, sys.argv[1:]):
    call = ConvLayer(n=batch, c=8, h=16, w=16, k=8, r=3, s=3, groups=8).call(placeholder).prepared()
    _, program = choose(call.describe().problem, H100, Options(precision="auto"))
    compile_ahead([program], {H100.architecture!r})
print(ck.cache_info().compiled)
"""


def test_a_server_with_a_read_only_cache_compiles_nothing_in_any_order_of_sizes(tmp_path):
    def compiled(batches):
        return int(output_of(sys.executable, "-c", SERVER, *map(str, batches)))

    assert 5 < compiled(range(2, 14)) < 12
    shipped = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    output_of("chmod", "-R", "a-w", tmp_path)
    try:
        assert compiled(range(13, 1, -1)) == 0
    finally:
        output_of("chmod", "-R", "u+w", tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == shipped
