import pytest

from convkern.runtime import driver
from tests.export.fake import FakeDriver


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(driver, "gpu_count", lambda: 0)


@pytest.fixture(scope="session")
def _fake_driver(tmp_path_factory):
    return FakeDriver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def fake(_fake_driver, monkeypatch):
    """The fake driver, and made-up machine code."""
    _fake_driver.library.fake_reset()
    _fake_driver.replace_nvrtc(monkeypatch)
    return _fake_driver


@pytest.fixture
def gpu(fake, monkeypatch):
    """The same, and plans of NumPy arrays launch on it."""
    fake.replace_the_gpu(monkeypatch)
    return fake
