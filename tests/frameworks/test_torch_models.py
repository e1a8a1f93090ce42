"""Modules, and whole models after `convert`, on the CPU."""

import copy
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import convkern.torch as ckt
from convkern.ops import dispatch
from convkern.torch import profiling
from convkern.tuning.options import Options
from tests.frameworks.compiling import pretrained_resnet18
from tests.frameworks.models import WhisperEncoder, gradients, varied
from tests.gpu.processes import output_of
from tests.unit.reports import REPORT

X = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("padding", [(1, 2), "same", "valid"])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_every_padding_mode(mode, padding):
    ours, theirs = (m.Conv2d(3, 4, (2, 3), padding=padding, padding_mode=mode) for m in (ckt, nn))
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(gradients(ours, X), gradients(theirs, X), rtol=1e-4, atol=1e-4)


def test_a_transposed_module_takes_an_output_size():
    ours, theirs = (each.ConvTranspose2d(3, 4, 3, stride=3) for each in (ckt, nn))
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(X[0], output_size=(37, 38)), theirs(X[0], output_size=(37, 38)))


def test_convert_keeps_parameters_hooks_keys_and_results():
    model, calls = varied(), []
    parametrizations.weight_norm(model[4])
    model[0].register_forward_hook(lambda *_: calls.append(1))
    parameters, keys, expected = [*model.parameters()], [*model.state_dict()], gradients(model, X)
    with warnings.catch_warnings(action="error"):
        assert ckt.convert(ckt.convert(model)) is model
    assert all(isinstance(model[i], ckt.Conv2d | ckt.ConvTranspose2d) for i in (0, 3, 4, 6, 8))
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert [*model.state_dict()] == keys
    torch.testing.assert_close(gradients(model, X), expected)
    assert len(calls) == 2
    assert type(parametrize.remove_parametrizations(model[4], "weight")) is ckt.Conv2d


def test_revert_undoes_convert_and_a_repr_shows_which_is_in_force():
    model = nn.Sequential(*varied()[:7], Padded(16), parametrizations.weight_norm(Padded(16)))
    parametrizations.weight_norm(model[4])
    text, expected = repr(model), gradients(model, X)
    kinds = [*map(parametrize.type_before_parametrizations, model)]
    assert repr(ckt.convert(model)).count("convkern.") == 6
    assert repr(model).replace("convkern.", "") == text
    assert ckt.revert(model) is model and repr(model) == text
    assert [*map(parametrize.type_before_parametrizations, model)] == kinds
    assert b"convkern" not in pickle.dumps(model[:4]) and "__module__" not in vars(model[7])
    torch.testing.assert_close(gradients(model, X), expected, rtol=0, atol=0)
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        ckt.revert(X)


def test_converting_a_parametrized_copy_leaves_the_original():
    original = parametrizations.weight_norm(nn.Conv2d(3, 3, 3, stride=(2,), padding=(1,)))
    twin = ckt.convert(copy.deepcopy(original))
    assert [isinstance(each, ckt.Conv2d) for each in (original, twin)] == [False, True]
    torch.testing.assert_close(twin(X), original(X))


def test_a_converted_model_can_be_copied_and_pickled():
    model = ckt.convert(varied())
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(twin[0]) is ckt.Conv2d
        torch.testing.assert_close(twin(X), model(X))


class Padded(nn.Conv2d):
    """Like the layers of torchvision's video models, it only fills in arguments."""

    def __init__(self, channels):
        super().__init__(channels, channels, 3, padding=1)

    def reach(self):
        return self.padding[0]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_subclass_with_no_forward_of_its_own_is_converted_and_keeps_its_methods():
    model, x = (
        nn.Sequential(Padded(3), parametrizations.weight_norm(Padded(3))).double(),
        X.double(),
    )
    expected = gradients(model, x)
    with warnings.catch_warnings(action="error"):
        ckt.convert(model)
    torch.testing.assert_close(gradients(model, x), expected)
    for layer in (*model, *copy.deepcopy(model), pickle.loads(pickle.dumps(model[0]))):
        assert isinstance(layer, Padded)
        assert isinstance(layer, ckt.Conv2d)
        assert layer.reach() == 1
    assert isinstance(model[0](x).grad_fn, torch.autograd.function.BackwardCFunction)
    torch.testing.assert_close(torch.jit.script(model[0])(x), model[0](x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_convert_says_what_it_leaves_alone_and_why():
    class Standardised(nn.Conv2d):
        def forward(self, x):
            return nn.functional.conv2d(x, self.weight - self.weight.mean())

    class Registered(nn.Conv2d):
        def __init_subclass__(cls, *, name):
            cls.name = name

    class Conv4d(nn.modules.conv._ConvNd):
        def __init__(self, ones):
            super().__init__(1, 1, ones, ones, ones, ones, False, ones, 1, False, "zeros")

    reasons = {
        "no module for Conv4d": Conv4d((1,) * 4),
        "Standardised is a subclass": Standardised(1, 1, 1),
        "its own __init_subclass__": Registered(1, 1, 1),
        "lazy module": nn.LazyConv2d(1, 1),
        "does not take torch.float8_e5m2": nn.Conv2d(1, 1, 1).to(torch.float8_e5m2),
        "TorchScript": torch.jit.script(nn.Conv1d(1, 1, 1)),
    }
    model = nn.Sequential(*reasons.values())
    with pytest.warns(UserWarning, match="leaves these modules alone") as caught:
        ckt.convert(model)
    for number, (reason, line) in enumerate(
        zip(reasons, str(caught[0].message).splitlines()[1:], strict=True)
    ):
        assert line.startswith(f"  {number}: ")
        assert reason in line
    assert not any(isinstance(module, ckt.Conv2d) for module in model)


def test_inductor_compiles_a_channels_last_model(monkeypatch, tmp_path):
    """Inductor's cache would outlive a change to the strides that an operator gives."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model = varied()[3:7].double().to(memory_format=torch.channels_last)
    x = torch.randn(2, 16, 6, 6, dtype=torch.float64)
    expected = gradients(model, x)
    compiled = torch.compile(ckt.convert(model), fullgraph=True)
    torch.testing.assert_close(gradients(compiled, x), expected)


@pytest.mark.parametrize("way", ["convert", "enable"])
def test_two_processes_average_their_gradients(tmp_path, way):
    command = sys.executable, "-m", "tests.frameworks.distributed", str(tmp_path)
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda rank: output_of(*command, rank, "cpu", way), "01")
        assert ["of the whole batch" in output for output in outputs] == [True, True]


def test_a_pretrained_resnet_gives_the_same_logits():
    model, x = pretrained_resnet18(), torch.randn(2, 3, 96, 96)
    with torch.no_grad():
        expected = model(x)
        torch.testing.assert_close(ckt.convert(model)(x), expected, rtol=1e-5, atol=2e-5)


def test_a_pretrained_whisper_encoder_gives_the_same_output():
    model = WhisperEncoder().eval()
    with safe_open(hf_hub_download("openai/whisper-tiny", "model.safetensors"), "pt") as file:
        model.load_state_dict(
            {k: file.get_tensor(f"model.encoder.{k}") for k in model.state_dict()}
        )
    spectrogram = torch.rand(1, 80, 600, generator=torch.Generator().manual_seed(0)) * 2 - 1
    with torch.no_grad():
        exact = copy.deepcopy(model).double()(spectrogram.double())
        theirs, ours = model(spectrogram), ckt.convert(model)(spectrogram)
    assert [type(model.conv1), type(model.conv2)] == [ckt.Conv1d] * 2
    assert (ours - exact).norm() < 2 * (theirs - exact).norm() < 1e-4 * exact.norm()


@pytest.mark.parametrize(("training", "rows"), [(False, 1), (True, 3)])
def test_profile_has_each_distinct_layer_and_changes_nothing(monkeypatch, training, rows):
    def outcome(make_call):
        assert dispatch.run(make_call(), Options()).size
        return REPORT

    model = nn.Sequential(*varied()[:8], *(nn.Conv2d(16, 16, 1, (1,)) for _ in range(2)))
    model.train(training)
    monkeypatch.setattr(profiling, "outcome", outcome)
    monkeypatch.setattr(profiling, "_is_on_a_gpu", lambda *values: True)
    before = copy.deepcopy(model.state_dict())
    table = ckt.profile(model, X)
    assert [result.name for result in table] == [name for name in "03468" for _ in range(rows)]
    assert "Peer: cuDNN" in str(table)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(each.training == training and not each._forward_hooks for each in model.modules())


def test_profile_needs_a_model_on_a_gpu():
    with pytest.raises(TypeError, match="neither the model nor an input is on a GPU"):
        ckt.profile(varied(), X)


def test_importing_the_library_imports_no_framework():
    script = "import sys, convkern; print({'torch', 'jax', 'cupy', 'pycuda'} & set(sys.modules))"
    assert output_of(sys.executable, "-c", script) == "set()\n"
