"""Guessing a model's next layers. CPU tensors get the plans of an H100, and nothing compiles."""

from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import convkern as ck
import convkern.torch as ckt
from convkern.arch.target import H100
from convkern.jit import cache
from convkern.jit.background import Urgency
from convkern.torch import foresight, passes, preparation, speculation
from convkern.tuning import sharing
from tests.frameworks.backend_cases import counting
from tests.frameworks.test_torch_prepare import forget_layers

X = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def asked(monkeypatch):
    """The sources that were asked for, by urgency. They stay in the queue unless they are held."""

    def compile_soon(sources, architecture, urgency=Urgency.LATER):
        asked.by[urgency].update(sources := {*sources})
        return [Future() for _ in sources - asked.held]

    asked = SimpleNamespace(by={each: set() for each in Urgency}, held=set())
    monkeypatch.setattr(passes, "target_of", lambda device: H100)
    monkeypatch.setattr(passes, "compile_soon", compile_soon)
    monkeypatch.setattr(passes.Pass, "_load", passes.Pass.run_each)
    monkeypatch.setattr(speculation, "compile_soon", compile_soon)
    monkeypatch.setattr(speculation, "_history", speculation._History())
    monkeypatch.setattr(cache, "usable_cpus", lambda: 16)
    forget_layers()
    yield asked
    forget_layers()


@contextmanager
def enabled():
    with counting("cpu"), ckt.enable(), torch.no_grad():
        yield


class Gate(nn.Sequential):
    def __init__(self, channels):
        super().__init__(nn.Conv2d(channels, 4, 1), nn.ReLU(), nn.Conv2d(4, channels, 1))

    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1, groups=2, bias=False), Gate(16))
        self.shortcut = nn.Conv2d(8, 16, 1, 2)

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class Halve(nn.Module):
    def forward(self, x):
        return nn.functional.max_pool2d(x, 2)


def network(pool):
    return nn.Sequential(nn.Conv2d(3, 8, 3), pool, Block(), nn.ConvTranspose2d(16, 4, 2, 2))


@pytest.mark.parametrize(("converts", "half"), [(False, False), (False, True), (True, True)])
def test_the_first_layer_starts_just_the_kernels_of_all_others(asked, converts, half):
    model = network(nn.MaxPool2d(3, 2, ceil_mode=True))
    model = model.to(memory_format=torch.channels_last) if half else model
    model, by_then = ckt.convert(model) if converts else model, {}
    model[0].register_forward_hook(
        lambda *_: by_then.update({k: {*v} for k, v in asked.by.items()})
    )
    with enabled(), torch.autocast("cpu", enabled=half):
        model(X)
    assert by_then[Urgency.NOW] < asked.by[Urgency.NOW]
    assert by_then[Urgency.NOW] | by_then[Urgency.GUESSED] == asked.by[Urgency.NOW]


def test_a_real_call_puts_wrong_guesses_right(asked):
    model = network(Halve())
    model[2].body[0].register_forward_hook(lambda *_: asked.by[Urgency.NOW].clear())
    with enabled():
        model(X)
    assert set() < asked.by[Urgency.NOW] < asked.by[Urgency.GUESSED]


def test_wrong_guesses_are_bounded_and_count_for_no_sharing(asked, monkeypatch):
    class First(nn.Sequential):
        def forward(self, x):
            return self[0](x)

    monkeypatch.setattr(cache, "usable_cpus", lambda: 2)
    model = First(nn.Conv2d(3, 8, 1), *(nn.Conv2d(8, 8, 3) for _ in range(9)))
    with enabled():
        model(X)
    assert sum(map(bool, speculation._history.sources.values())) == 3
    assert sum(len(record.programs) for record in sharing._records.values()) == 1


def test_none_of_the_models_code_runs_for_a_guess(asked):
    class Counted(nn.Module):
        def forward(self, weight):
            calls.append("weight")
            return weight

    calls, model = [], nn.Sequential(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3))
    parametrize.register_parametrization(model[1], "weight", Counted())
    model[1].register_forward_pre_hook(lambda *_: calls.append("hook"))
    calls.clear()
    with enabled():
        model(X)
    assert asked.by[Urgency.GUESSED] and calls == ["hook", "weight"]


def test_a_guess_that_fails_leaves_the_call_alone(asked, monkeypatch):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Flatten(2), nn.Conv1d(8, 8, 3))
    expected = model(X)
    with enabled(), ck.options(precision="ieee"):
        torch.testing.assert_close(model(X), expected)
        monkeypatch.setattr(foresight, "layers_after", lambda *_: 1 / 0)
        torch.testing.assert_close(model(X[:1]), expected[:1])


def test_prepare_and_kernels_in_the_cache_need_no_look_at_the_model(asked, monkeypatch):
    looks, model = [], network(Halve())
    monkeypatch.setattr(foresight, "layers_after", lambda *task: looks.append(task) or ())
    monkeypatch.setattr(preparation, "as_completed", lambda futures: ())
    with enabled():
        ckt.prepare(model, X)
        asked.held = {*asked.by[Urgency.LATER]}
        forget_layers()
        model(X)
        assert not looks
        model(X[:1])
        assert looks
