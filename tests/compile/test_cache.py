"""The compiler and its cache, on tiny real kernels and in real processes."""

import errno
import hashlib
import importlib.metadata
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from convkern.arch.target import TARGETS
from convkern.jit import cache, compiler, storage
from convkern.jit.cache import KERNELS, cache_info, clear_kernels, cubins
from convkern.jit.compiler import CompileError, compile_cubin

ROOT = Path(__file__).parents[2]
ARCHITECTURE = "sm_90a"

CHILD = """
import hashlib, os, resource, signal, sys
from convkern.jit.cache import cache_info, cubins
{before}
images = b"".join(cubin.image for cubin in cubins(sys.argv[1:], "sm_90a"))
print(hashlib.sha256(images).hexdigest(), cache_info().compiled, "cuda.bindings" in sys.modules)
"""
FULL_DISK = """
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
"""
KILLED_WRITING = f"""{FULL_DISK}
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""


def kernel(number):
    return f'extern "C" __global__ void scale_{number}(float* x) {{ *x *= {number}.5f; }}'


def fetch(*numbers):
    return cubins([kernel(number) for number in numbers], ARCHITECTURE)


def is_kernel(cubin, number):
    return cubin.image.startswith(b"\x7fELF") and f"scale_{number}\0".encode() in cubin.image


def file_of(number):
    name = f"scale_{number}\0".encode()
    (path,) = [entry.path for entry in KERNELS.entries() if name in entry.path.read_bytes()]
    return path


def fingerprint(*numbers):
    images = [compile_cubin(kernel(number), ARCHITECTURE).image for number in numbers]
    return hashlib.sha256(b"".join(images)).hexdigest()


def start(*numbers, before=""):
    command = [sys.executable, "-c", CHILD.format(before=before), *map(kernel, numbers)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=ROOT, stdout=pipe, stderr=pipe, text=True)


def finish(child):
    """The child's fingerprint, how many kernels it compiled, and whether it loaded NVRTC."""
    output, errors = child.communicate(timeout=120)
    assert child.returncode == 0, errors
    images, compiled, loaded = output.split()
    return images, int(compiled), loaded == "True"


@pytest.fixture
def restart(monkeypatch):
    """Forgets what a new process would not know."""
    return lambda: monkeypatch.setattr(cache, "_memory", cache._Memory())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, restart):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path / "cache"))
    restart()
    return tmp_path / "cache"


@pytest.mark.parametrize("target", TARGETS.values(), ids=lambda target: target.architecture)
def test_compiles_for_every_target(target):
    cubin = compile_cubin(kernel(1), target.architecture)
    assert is_kernel(cubin, 1)
    assert f"'{target.architecture}'" in cubin.log
    assert 0 < cubin.registers <= 32
    assert cubin.spill_bytes == cubin.stack_bytes == 0


def test_reports_spills():
    source = """extern "C" __global__ __launch_bounds__(1024, 2) void hoard(volatile float* x) {
        float kept[48];
        _Pragma("unroll") for (int i = 0; i < 48; ++i) kept[i] = x[i];
        _Pragma("unroll") for (int i = 0; i < 48; ++i) x[i] = kept[47 - i];
    }"""
    cubin = compile_cubin(source, ARCHITECTURE)
    assert cubin.registers == 32
    assert cubin.spill_bytes > cubin.stack_bytes >= 4 * (48 - 32)


def test_an_error_carries_the_log_and_is_not_cached():
    for _ in range(2):
        with pytest.raises(CompileError, match='"nonsense" is undefined'):
            cubins(['extern "C" __global__ void k() { nonsense(); }'], ARCHITECTURE)
    assert cache_info().compiled == cache_info().bytes == 0


def test_an_unknown_architecture_is_an_error():
    with pytest.raises(CompileError, match="architecture"):
        compile_cubin(kernel(1), "sm_1")


def test_missing_bindings_name_the_extras():
    _, errors = start(1, before="sys.modules['cuda.bindings'] = None").communicate()
    assert "convkern[cuda12]" in errors.splitlines()[-1]
    assert "convkern[cuda13]" in errors.splitlines()[-1]


def test_the_version_is_that_of_the_loaded_library(monkeypatch):
    loaded = f"NVRTC {compiler._library_version()}"
    assert f"{compiler.compiler_version()}.".startswith(f"{loaded}.")
    monkeypatch.setattr(compiler, "_installed", lambda distribution: set())
    assert compiler.compiler_version.__wrapped__() == loaded


def test_results_keep_their_order_and_duplicates_compile_once():
    numbers = [2, 1, 2, 3, 1]
    assert all(map(is_kernel, fetch(*numbers), numbers))
    assert fetch() == []
    size = sum(path.stat().st_size for path in KERNELS.folder.iterdir())
    assert (cache_info().compiled, cache_info().bytes) == (3, size)


def test_memory_and_then_disk_serve_later_requests(restart):
    (first,) = fetch(1)
    assert fetch(1)[0] is first
    restart()
    assert fetch(1) == [first]
    assert cache_info().compiled == 0


def test_a_warm_process_does_not_load_nvrtc():
    if not any(importlib.metadata.distributions(name="nvidia-cuda-nvrtc")):
        pytest.skip("NVRTC did not come in a wheel")
    fetch(1)
    assert finish(start(1)) == (fingerprint(1), 0, False)


def test_architecture_flags_and_compiler_are_in_the_key(monkeypatch):
    fetch(1)
    cubins([kernel(1)], "sm_80")
    monkeypatch.setattr(compiler, "FLAGS", (*compiler.FLAGS, "-lineinfo"))
    fetch(1)
    monkeypatch.setattr(compiler, "compiler_version", lambda: "NVRTC 99.0")
    fetch(1)
    assert cache_info().compiled == len(KERNELS.entries()) == 4


def test_threads_that_want_one_kernel_compile_it_once():
    barrier = threading.Barrier(8, timeout=30)

    def request(_):
        barrier.wait()
        return fetch(1, 2)

    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(request, range(8))
    assert others == [first] * 7
    assert cache_info().compiled == 2


def test_misses_compile_in_parallel(monkeypatch):
    barrier = threading.Barrier(2, timeout=30)

    def compile_together(source, architecture):
        barrier.wait()
        return compile_cubin(source, architecture)

    monkeypatch.setattr(cache, "usable_cpus", lambda: 2)
    monkeypatch.setattr(compiler, "compile_cubin", compile_together)
    assert all(map(is_kernel, fetch(1, 2), [1, 2]))


def test_memory_keeps_only_the_most_recently_used(monkeypatch):
    monkeypatch.setattr(cache, "MEMORY_LIMIT_KERNELS", 2)
    one, two, _, _ = (fetch(number)[0] for number in (1, 2, 1, 3))
    assert fetch(1)[0] is one
    assert fetch(2)[0] is not two


def test_the_disk_keeps_only_the_most_recently_used(monkeypatch, restart):
    fetch(1, 2)
    one, two = file_of(1), file_of(2)
    os.utime(one, (1, 1))
    os.utime(two, (2, 2))
    monkeypatch.setattr(cache, "DISK_LIMIT_BYTES", cache_info().bytes + 100)
    restart()
    fetch(1, 3)
    assert set(KERNELS.folder.iterdir()) == {one, file_of(3)}


DAMAGE = {
    "empty": lambda own, other: b"",
    "cut in the checksum": lambda own, other: own[:10],
    "cut by a byte": lambda own, other: own[:-1],
    "one bit flipped": lambda own, other: own[:-99] + bytes([own[-99] ^ 1]) + own[-98:],
    "zeroed": lambda own, other: bytes(len(own)),
    "lengthened": lambda own, other: own + b"\n",
    "swapped": lambda own, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_a_miss_and_is_rewritten(damage, restart):
    right, _ = fetch(1, 2)
    path = file_of(1)
    path.write_bytes(damage(path.read_bytes(), file_of(2).read_bytes()))
    for compiles in (1, 0):
        restart()
        assert fetch(1)[0].image == right.image
        assert cache_info().compiled == compiles


def test_a_file_that_others_could_have_written_is_compiled_again(restart):
    fetch(1)
    file_of(1).chmod(0o666)
    for compiles in (1, 0):
        restart()
        assert is_kernel(fetch(1)[0], 1)
        assert cache_info().compiled == compiles


def test_eight_processes_fill_one_cache():
    children = [start(1, 2, 3) for _ in range(8)]
    assert {finish(child)[0] for child in children} == {fingerprint(1, 2, 3)}
    assert len(list(KERNELS.folder.iterdir())) == 3
    assert all(map(is_kernel, fetch(1, 2, 3), [1, 2, 3]))
    assert cache_info().compiled == 0


def test_a_process_killed_while_writing_leaves_nothing_that_lasts():
    child = start(1, before=KILLED_WRITING)
    child.communicate()
    assert child.returncode == -signal.SIGXFSZ
    (half_written,) = KERNELS.folder.iterdir()
    assert half_written.stat().st_size == 1000

    assert is_kernel(fetch(1)[0], 1)
    assert half_written.exists(), "its writer might still be at work"
    os.utime(half_written, (1, 1))
    fetch(2)
    assert set(KERNELS.folder.iterdir()) == {file_of(1), file_of(2)}


def test_a_full_disk_leaves_no_file():
    assert finish(start(1, before=FULL_DISK))[0] == fingerprint(1)
    assert list(KERNELS.folder.iterdir()) == []


def test_a_read_only_folder_still_serves(monkeypatch, restart):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    fetch(1)
    restart()
    with monkeypatch.context() as patch:  # Permissions would not stop root.
        patch.setattr(os, "utime", refuse)
        for method in ("mkdir", "write_bytes", "replace", "unlink"):
            patch.setattr(Path, method, refuse)
        assert all(map(is_kernel, fetch(1, 2), [1, 2]))
        assert (cache_info().compiled, clear_kernels()) == (1, 0)
    assert list(KERNELS.folder.iterdir()) == [file_of(1)]


def test_a_file_in_the_place_of_the_folder_is_left_alone(folder):
    folder.write_text("mine")
    assert is_kernel(fetch(1)[0], 1)
    assert cache_info().bytes == clear_kernels() == 0
    assert folder.read_text() == "mine"


def test_other_files_are_neither_counted_nor_evicted_nor_cleared(folder, monkeypatch):
    key = storage.digest("anything")
    names = ["notes", "kernels/my.kernel", "kernels/my.tmp", f"kernels/{key}", f"tuning/{key}"]
    others = {folder / name for name in names}
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (1, 1))
    fetch(1, 2)
    assert clear_kernels() == 2
    monkeypatch.setattr(cache, "DISK_LIMIT_BYTES", 0)
    fetch(1)
    assert cache_info() == cache.CacheInfo(compiled=3, directory=folder, bytes=0)
    assert {path for path in folder.rglob("*") if path.is_file()} == others


def test_the_folder_is_looked_up_at_each_use(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CONVKERN_CACHE_DIR", "~/elsewhere")
    assert cache_info().directory == tmp_path / "elsewhere"
    monkeypatch.delenv("CONVKERN_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache_info().directory.is_relative_to(tmp_path)
    assert cache_info().directory.name == "convkern"
