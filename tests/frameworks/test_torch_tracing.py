"""The tools that trace, export or count a model see a converted one as they saw the original."""

import copy
import io
import pickle

import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import fx, nn
from torch.nn.utils import parametrizations, prune

import convkern.torch as ckt
from tests.frameworks.models import gradients, varied
from tests.frameworks.test_torch import flops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class EveryKind(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        modes = "zeros", "reflect", "replicate", "circular"
        self.down = nn.Sequential(*(nn.Conv2d(3, 3, 3, 1, 1, padding_mode=m) for m in modes))
        self.same = nn.Conv2d(3, 6, 3, padding="same", groups=3, bias=False)
        self.up = nn.ConvTranspose2d(6, 2, 3, 2)
        self.signal = nn.Sequential(nn.Conv1d(2, 2, 3), nn.ConvTranspose1d(2, 2, 3))
        self.volume = nn.Sequential(nn.Conv3d(2, 2, (1, 3, 3)), nn.ConvTranspose3d(2, 2, 2, 2))

    def forward(self, x):
        x = self.same(self.down(x))
        x = self.up(x, output_size=[2 * x.size(2) + 2, 2 * x.size(3) + 1])
        return self.volume(self.signal(x.flatten(2)).view_as(x).unsqueeze(2))


def twins(device="cpu"):
    """A converted model whose shortcuts are open, the original, and images."""
    theirs, x = EveryKind().to(device).eval(), torch.randn(2, 3, 6, 5, device=device)
    ours = ckt.convert(copy.deepcopy(theirs))
    for _ in range(3):
        gradients(ours, x)
        with torch.no_grad():
            ours(x)
    return ours, theirs, x


def saved_and_loaded(script):
    torch.jit.save(script, file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)


RECORDERS = {
    "jit.trace": lambda model, x: saved_and_loaded(torch.jit.trace(model, x)),
    "jit.script": lambda model, x: saved_and_loaded(torch.jit.script(model)),
    "fx": lambda model, x: fx.symbolic_trace(model),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
}


def check_recording(name, device):
    ours, theirs, x = twins(device)
    recorded, other = RECORDERS[name](ours, x), torch.randn_like(x)
    torch.testing.assert_close(recorded(other), theirs(other))
    assert "convkern.conv" not in recorded.code
    assert ours.same(x).grad_fn.name() == "ConvolutionBackward"


@pytest.mark.parametrize("name", RECORDERS)
def test_a_recording_holds_pytorchs_operators(name):
    if name == "strict export" and torch.__version__ < "2.7":
        pytest.skip("nothing tells it from torch.compile")
    check_recording(name, "cpu")


def check_onnx(dynamo, device, folder):
    ours, theirs, x = twins(device)
    graphs = []
    for model in ours, theirs:
        torch.onnx.export(model, (x,), folder / "model.onnx", dynamo=dynamo, input_names=["x"])
        graphs.append(onnx.load(folder / "model.onnx"))
    found, expected = ([node.op_type for node in each.graph.node] for each in graphs)
    assert found == expected and found.count("Conv") == 7
    (y,) = ReferenceEvaluator(graphs[0]).run(None, {"x": x.cpu().numpy()})
    torch.testing.assert_close(x.new_tensor(y), theirs(x))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:Constant folding")
def test_onnx_export(dynamo, tmp_path):
    check_onnx(dynamo, "cpu", tmp_path)


def test_fx_keeps_the_modules_whole():
    ours, theirs, x = twins()
    for model in ours, theirs:
        parametrizations.weight_norm(model.down[0])
        prune.identity(model.same, "weight")
        model.up.register_forward_hook(lambda module, args, y: y + 1 if y.ndim == 4 else y)
    found, expected = map(fx.symbolic_trace, (ours, theirs))
    assert found.code == expected.code and type(found.up) is ckt.ConvTranspose2d
    torch.testing.assert_close(found(x), expected(x))


@pytest.mark.parametrize("kind", [ckt.Conv1d, ckt.Conv2d, ckt.ConvTranspose2d, ckt.ConvTranspose3d])
def test_fx_takes_a_new_module_as_a_leaf(kind):
    assert fx.Tracer().is_leaf_module(pickle.loads(pickle.dumps(kind(3, 3, 3))), "")


def test_fx_takes_a_module_as_the_root():
    module, x = ckt.Conv2d(3, 3, 3), torch.randn(2, 3, 5, 5)
    torch.testing.assert_close(fx.symbolic_trace(module)(x), module(x))


def test_the_compiler_keeps_our_operators():
    def backend(graph, inputs):
        codes.append(graph.code)
        return graph

    (ours, _, x), codes = twins(), []
    torch.compile(ours, fullgraph=True, backend=backend)(x)
    assert [code.count("torch.ops.convkern.conv") for code in codes] == [10]


def check_flops(device):
    ours, theirs, x = twins(device)
    assert flops(ours, x) == flops(theirs, x) > 0
    assert flops(gradients, ours, x) == flops(gradients, theirs, x)


def test_flops_are_the_same_after_convert():
    check_flops("cpu")
    x = torch.empty(2, 3, 12, 12, device="meta")
    ours, theirs = ckt.convert(varied().to("meta")), varied().to("meta")
    assert flops(gradients, ours, x) == flops(gradients, theirs, x)
