"""What every test shares: a cache of its own, and random cases that repeat from run to run."""

import gc
from contextlib import suppress

import pytest

with suppress(ImportError):
    from hypothesis import settings

    settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
    settings.load_profile("repeatable")


def pytest_collection_finish():
    """The collector would else search PyTorch's and JAX's modules for cycles again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keep the tests, and the processes that they start, away from the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVKERN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
