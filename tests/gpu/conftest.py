"""What the tests that need a GPU share."""

import os
from concurrent.futures import wait

import pytest

from convkern.jit import background
from convkern.runtime import driver
from convkern.tuning import sharing

# Workers and subprocesses inherit this. A pool of spinning threads in each starves the compiler.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

SPACING = 8
"""More than the neighbouring tests that a worker is handed at the start."""


def pytest_configure(config):
    config.addinivalue_line("markers", "lengthy: keeps one worker busy for many seconds")


def pytest_collection_modifyitems(items):
    """Lengthy tests start at once, each on a worker of its own."""
    lengthy = [item for item in items if item.get_closest_marker("lengthy")]
    items[:] = [item for item in items if item not in lengthy]
    for turn, item in enumerate(lengthy):
        items.insert(turn * SPACING, item)


@pytest.fixture(autouse=True, scope="session")
def _gpu():
    if not driver.gpu_count():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def _one_cache_for_all_workers(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp()
    of_the_run = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(of_the_run / "gpu-cache"))
    yield
    wait([*background._pending.values()])  # Or the next test would count its kernels.


@pytest.fixture
def torch(monkeypatch):
    """PyTorch, with TF32 off."""
    import torch

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return torch


@pytest.fixture(autouse=True)
def _no_sizes_seen(monkeypatch):
    """Whether a layer gets kernels of its own depends on the layers that came before."""
    monkeypatch.setattr(sharing, "_records", {})
