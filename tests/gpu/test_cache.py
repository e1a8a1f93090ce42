"""Changing sizes do not keep compiling, and no state of the cache folder gives a wrong result."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.jit import cache
from convkern.ops import dispatch
from tests.gpu.memory import cupy, guarded_allocations
from tests.gpu.processes import output_of
from tests.gpu.running import check
from tests.gpu.sampled import Convolution, Samples
from tests.hard_cases import matmul

SCRIPT = """
import convkern
from tests.gpu.running import check
from tests.hard_cases import matmul

check(matmul((33, 20), (20, 40)))
print("compiled", convkern.cache_info().compiled)
"""


@pytest.fixture(autouse=True)
def folder(_one_cache_for_all_workers, tmp_path, monkeypatch):
    """An empty cache, in memory and on disk."""
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path / "cache"))
    forget()
    return tmp_path / "cache"


def forget():
    cache._memory.clear()
    dispatch._runners.clear()


def compilations_of_a_product():
    """Checks one, in what is as good as a new process."""
    forget()
    before = ck.cache_info().compiled
    check(matmul((33, 20), (20, 40)))
    return ck.cache_info().compiled - before


def check_layer(images, height, width, dtype, layout):
    x = {"N": images, "C": 64, "H": height, "W": width}
    w = {"N": 64, "C": 64, "H": 3, "W": 3}
    call = Convolution(tuple(map(x.get, layout)), tuple(map(w.get, layout)), dtype, layout)
    with guarded_allocations(x):
        result = ck.conv2d(**call.arguments)
    Samples(call, 1).check(result)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("dtype", "layout"), [(np.float32, "NCHW"), (bfloat16, "NHWC"), (bfloat16, "NCHW")]
)
def test_one_layer_at_200_sizes(dtype, layout, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_RUNNERS", 50)
    pool = cupy.get_default_memory_pool()
    gc.collect()
    compiled, used = ck.cache_info().compiled, pool.used_bytes()
    for i in range(200):
        check_layer(1 + 7 * i % 16, 8 + i // 2, 8 + 13 * i % 100, dtype, layout)
        # Fail at once, as a kernel for each size would take minutes.
        assert 0 < ck.cache_info().compiled - compiled <= 25, f"after {i + 1} sizes"
    gc.collect()
    assert pool.used_bytes() <= used
    assert len(dispatch._runners) <= 50
    pool.free_all_blocks()


def test_a_truncated_or_garbled_file_is_compiled_again():
    kernels = compilations_of_a_product()
    assert kernels > 0
    for damage in (lambda data: data[:-100], lambda data: data[:-900] + data[-900:][::-1]):
        assert compilations_of_a_product() == 0
        for entry in cache.KERNELS.entries():
            entry.path.write_bytes(damage(entry.path.read_bytes()))
        assert compilations_of_a_product() == kernels


def test_a_folder_that_cannot_be_written_gives_right_results(folder):
    """A file is in its place, as permissions do not stop root."""
    folder.write_text("in the way")
    assert compilations_of_a_product() > 0
    assert folder.read_text() == "in the way"


@pytest.mark.lengthy
def test_eight_processes_fill_one_cache_that_then_serves_another():
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda _: output_of(sys.executable, "-c", SCRIPT), range(8)))
    assert any("compiled 0" not in output for output in outputs)
    assert compilations_of_a_product() == 0
