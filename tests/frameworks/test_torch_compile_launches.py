"""The compile backend's operator on the road that it takes on a GPU, ending in the emulator."""

from types import SimpleNamespace

import pytest
import torch

from convkern.arch.target import H100
from convkern.runtime import driver, executable
from convkern.torch import passes
from convkern.torch.compiler import running
from convkern.torch.tensors import array_of
from tests.emulated import emulator, tensor_maps
from tests.frameworks.compiling import compiled, images, watching


@pytest.fixture
def launches(monkeypatch):
    """CPU tensors pass for an H100's. It gives each launch's kernel and packed arguments."""
    launches, regions = [], {}

    def address(tensor):
        regions[tensor.data_ptr()] = emulator._region("a tensor", array_of(tensor), writable=True)
        return tensor.data_ptr()

    def empty(shape, strides, dtype):
        """It is kept, so that no two tensors have one address."""
        kept.append(torch.empty_strided(shape, strides, dtype=dtype))
        return kept[-1]

    def launch(kernel, _, pointer, __):
        launches.append((kernel, packed := pointer._obj._objects))
        emulator._run_launch(kernel, packed, [*regions.values()], seed=0)

    kept, device = [], SimpleNamespace(target=H100, function=lambda *_: 0)
    library = SimpleNamespace(
        address=address,
        empty_on_current_device=empty,
        current_device=lambda: None,
        raw_stream=lambda _: 0,
    )
    monkeypatch.setattr(running, "_passes", {})
    monkeypatch.setattr(passes, "target_of", lambda _: H100)
    monkeypatch.setattr(passes, "start_compiling", lambda *_: [])
    monkeypatch.setattr(passes, "PyTorch", lambda: library)
    monkeypatch.setattr(driver, "device", lambda _: device)
    monkeypatch.setattr(driver, "bare", lambda _: launch)
    monkeypatch.setattr(executable, "cubins", lambda all, _: [SimpleNamespace(image=0)] * len(all))
    monkeypatch.setattr(executable, "encoder", tensor_maps.encoder)
    monkeypatch.setattr(executable, "_configurer", lambda kernel, _: lambda _: kernel)
    return launches


def test_a_call_is_planned_once_and_launched_with_its_numbers(launches):
    def function(x, w, skip):
        y = (torch.conv2d(x, w).float() * 0.5 + skip).clamp_min(0.25)
        return y, y.mean((0, 2, 3))

    def whole_numbers(*shape):
        return images(*shape).round().bfloat16()

    arguments = whole_numbers(2, 16, 5, 5), whole_numbers(16, 16, 1, 1), whole_numbers(2, 16, 5, 5)
    with watching():
        found = compiled(function)(*arguments)
    torch.testing.assert_close(found, function(*arguments))
    (planned,) = running._passes.values()
    assert [kernel for kernel, _ in launches] == [*planned.plan.kernels]
    assert [*planned.scalars.values()] == [0.5, 0.25]
