"""`prepare`, and compiling in the background. CPU tensors get the plans of an H100."""

import copy
import functools
import sys
from concurrent.futures import Future

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import convkern as ck
import convkern.torch as ckt
from convkern.arch.target import H100
from convkern.jit.render import lower
from convkern.ops import dispatch
from convkern.torch import aten, layer, passes, shortcut
from convkern.tuning import choices, heuristic, sharing
from tests.frameworks.backend_cases import Functional, counting
from tests.frameworks.models import varied

X = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(1))


def forget_layers():
    for table in aten._forwards, aten._backwards, shortcut._shortcuts, sharing._records:
        table.clear()
    layer._forward.cache_clear()
    layer._backward.cache_clear()


@pytest.fixture
def started(monkeypatch):
    """The sources that have started to compile. Passes still run on the CPU."""

    def compile_soon(sources, architecture):
        started.update(sources)
        (done := Future()).set_result(None)
        return [done]

    started = set()
    monkeypatch.setattr(passes, "target_of", lambda device: H100)
    monkeypatch.setattr(passes, "compile_soon", compile_soon)
    monkeypatch.setattr(passes.Pass, "_load", passes.Pass.run_each)
    forget_layers()
    yield started
    forget_layers()


def concatenated():
    """The gradient that reaches each of its layers is a slice."""

    class Both(nn.ModuleList):
        def forward(self, x):
            return torch.cat([each(x) for each in self], 1)

    return Both([nn.Conv2d(3, 8, 1), nn.ConvTranspose2d(3, 8, 3, padding=1)])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(
    ("make", "converts"),
    [(varied, False), (varied, True), (Functional, False), (concatenated, True)],
)
def test_it_starts_just_what_the_call_needs(started, make, converts, half, mode):
    model = make().to(memory_format=torch.channels_last) if half and make is varied else make()
    model = ckt.convert(model) if converts else model
    with mode(), torch.autocast("cpu", enabled=half):
        ckt.prepare(model, X)
        prepared = {*started}
        started.clear()
        forget_layers()
        with counting("cpu"), ckt.enable():
            y = model(X)
            after_the_forward_pass = {*started}
            if y.requires_grad:
                y.sum().backward()
    assert set() < prepared == started == after_the_forward_pass


def test_a_later_process_takes_its_choices_from_disk_until_the_code_changes(started, monkeypatch):
    ckt.prepare(model := varied(), X)
    first = {*started}
    started.clear()
    forget_layers()
    monkeypatch.setattr(heuristic, "favourite", lambda *_: 1 / 0)
    ckt.prepare(model, X)
    assert started == first
    forget_layers()
    monkeypatch.setattr(choices, "_code", lambda: "another version")
    with pytest.raises(ZeroDivisionError):
        ckt.prepare(model, X)


def test_gradients_start_only_for_a_call_that_will_have_them(started):
    model = ckt.Conv2d(3, 8, 3)
    with torch.no_grad():
        model(X)
    forward = {*started}
    model(X)
    assert forward < started


def test_it_covers_the_other_operators_and_their_gradients(started, monkeypatch):
    def model(x, w):
        y = ckt.conv2d(x, w, activation="relu", residual=x[:, :1, 2:, 2:].expand(2, 4, 10, 10))
        return ckt.softmax(ckt.matmul(y, y)).square()

    def note(call, description, options):
        _, program = heuristic.choose(description.problem, H100, dispatch.effective(call, options))
        ran.update(each.source for each in lower(program).kernels)
        return prepare(call, description, options)

    w, ran, prepare = torch.randn(4, 3, 3, 3, requires_grad=True), set(), dispatch._prepare
    ckt.prepare(model, X, w=w)
    monkeypatch.setattr(dispatch, "_prepare", note)
    monkeypatch.setattr(dispatch, "_runners", {})
    model(X, w).sum().backward()
    assert len(ran) > 4 and ran == started


class Stateful(nn.Module):
    """It does all that could leave a trace, and asks for values."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.utils.spectral_norm(nn.Conv2d(3, 4, 3)), nn.Conv2d(4, 2, 1)
        self.norm, self.history = nn.BatchNorm2d(4, momentum=None), []

    def forward(self, x):
        self.latest = y = nn.functional.dropout(self.norm(self.first(x.add_(1))))
        self.history.append(y)
        return y if torch.rand([]) < 0.1 else self.last(y)


def test_it_changes_nothing(started):
    model, x = Stateful(), X.clone()
    state, parameters = copy.deepcopy(model.state_dict()), [*model.parameters()]
    random_state = torch.get_rng_state()
    with torch.autocast("cpu"):
        ckt.prepare(model, x)
        ckt.prepare(lambda: model.last(x[:, [0, 1, 2, 0]]))
        assert type(model.last(x[:, [0, 1, 2, 0]])) is torch.Tensor
    torch.testing.assert_close((model.state_dict(), x), (state, X), rtol=0, atol=0)
    assert all(
        a is b and a.grad is None for a, b in zip(parameters, model.parameters(), strict=True)
    )
    assert (
        not (model.history or hasattr(model, "latest")) and type(model.first.weight) is torch.Tensor
    )
    assert torch.equal(torch.get_rng_state(), random_state)


def test_it_goes_on_past_a_test_of_a_value(started):
    ckt.prepare(model := Stateful(), X)
    whole = {*started}
    started.clear()
    forget_layers()
    ckt.prepare(model.first, X)
    assert started < whole


@pytest.mark.parametrize(
    "use", [torch.nonzero, lambda y: y.detach().numpy(), lambda y: 1 / bool(y.isfinite().all())]
)
def test_it_says_where_it_needs_data(started, use):
    conv = nn.Conv2d(3, 4, 3)
    with pytest.warns(UserWarning, match="stopped where the model needs real data"):
        ckt.prepare(lambda x: use(conv(x)), X)
    assert started


def test_constants_and_lengths_keep_their_values(started):
    @functools.cache
    def table(size):
        values = torch.zeros(size)
        values[::2] = torch.arange(0.0, size, 2).sin()
        return values

    def model(x, length):
        return conv(x[..., : int(length)] + table(int(length)))

    conv = nn.Conv2d(3, 4, 3)
    ckt.prepare(model, X, torch.tensor(8))
    assert torch.equal(table(8), table.__wrapped__(8))


def test_a_method_or_a_function_leaves_its_modules_as_they_were(started):
    model, calls = Stateful(), []
    handle = model.last.register_forward_hook(lambda *_: (calls.append(1), handle.remove())[1])
    for call in model.forward, lambda x: model(x):
        ckt.prepare(call, X)
        assert not model.history and type(model.first.weight) is torch.Tensor
    model.last(torch.ones(1, 4, 1, 1))
    assert len(calls) == 3


def test_a_fake_tensor_that_is_kept_elsewhere_raises(started):
    kept = []
    ckt.prepare(kept.append, X)
    with pytest.raises(RuntimeError, match=r"made under convkern\.torch\.prepare"):
        X + kept[0]


@pytest.mark.parametrize("is_a_module", [False, True])
def test_a_whole_step_is_refused_before_it_changes_anything(started, is_a_module):
    def step(x):
        (conv(x) if is_a_module else torch.conv2d(x, conv.weight)).sum().backward()
        optimiser.step()

    conv = nn.Conv2d(3, 4, 3)
    optimiser = torch.optim.SGD(conv.parameters(), 0.1, 0.9)
    with pytest.raises(ValueError, match="a forward call only"):
        ckt.prepare(step, X)
    assert conv.weight.grad is None and not optimiser.state
    step(X)
    assert type(conv.weight.grad) is torch.Tensor


@pytest.mark.parametrize("way", [ckt.revert, ckt.convert])
def test_it_finds_the_gradients_within_a_reentrant_checkpoint(started, way):
    first, second = way(nn.Conv2d(3, 4, 3)), way(nn.Conv2d(4, 8, 3))
    ckt.prepare(lambda x: second(first(x)), X)
    plain = {*started}
    started.clear()
    forget_layers()
    ckt.prepare(lambda x: checkpoint(second, first(x), use_reentrant=True), X)
    assert plain <= started


def test_a_model_may_change_an_inference_tensor_in_place(started):
    model = nn.Sequential(nn.ReLU(True), nn.Conv2d(3, 4, 3))
    with torch.inference_mode():
        ckt.prepare(model, X.clone())
    assert started


def test_it_sees_through_the_compiler(started):
    ckt.prepare(torch.compile(varied(), backend=pytest.fail), X)
    assert started


def test_it_follows_the_options(started):
    ckt.prepare(model := nn.Conv2d(64, 64, 3), x := torch.empty(8, 64, 32, 32))
    assert any("f32.tf32.tf32" in source for source in started)
    started.clear()
    with ck.options(precision="ieee"):
        ckt.prepare(model, x)
    assert not any("gather_gemm(" in source for source in started)
    assert any("simt_gemm(" in s for s in started)


@pytest.mark.parametrize(
    ("model", "error", "cause"),
    [
        (X, TypeError, "a module or a function"),
        (nn.LazyConv2d(4, 3), ValueError, "lazy module"),
        (nn.Conv2d(4, 4, 3), RuntimeError, "channel"),
    ],
)
def test_bad_input_is_named(model, error, cause):
    with pytest.raises(error, match=cause):
        ckt.prepare(model, X)


@pytest.mark.parametrize("is_a_terminal", [False, True])
def test_a_terminal_is_told_once_of_a_long_wait(monkeypatch, capsys, is_a_terminal):
    monkeypatch.setattr(passes, "_waited", 0.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_a_terminal)
    told = []
    for _ in range(4):
        passes.note_waiting(2.0)
        told.append(capsys.readouterr().err.count("convkern.torch.prepare"))
    assert told == [0, is_a_terminal, 0, 0]
