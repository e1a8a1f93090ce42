"""The compile backend on CPU tensors: what it absorbs, and that the results stay eager mode's."""

import copy
import random
import sys
import tomllib
from functools import partial

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import convkern as ck
import convkern.torch as ckt
from convkern.torch.compiler import entry
from convkern.torch.compiler.graphs import CAST, aten
from convkern.torch.compiler.recipe import function_of
from convkern.torch.compiler.running import CONVOLVE
from tests.frameworks import compiling
from tests.frameworks.compiling import compiled, images, small_resnet, watching
from tests.frameworks.models import gradients, varied
from tests.gpu.processes import ROOT, output_of

conv = partial(functional.conv2d, padding=1)


def tensors(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(each, generator=generator).to(dtype) for each in shapes]


def agreeing(function, *arguments, **keywords):
    """The graphs of a function, once they have given what it does."""
    with watching() as graphs:
        found = compiled(function, **keywords)(*arguments)
    torch.testing.assert_close(found, function(*arguments), check_stride=True)
    return graphs


def with_the_same_gradients(model, x, **keywords):
    with watching() as graphs:
        found = gradients(compiled(copy.deepcopy(model), **keywords), x)
    torch.testing.assert_close(found, gradients(model, x))
    return graphs


def test_a_pretrained_resnet_gives_the_same_logits_with_nothing_between_its_convolutions():
    model = compiling.pretrained_resnet18().to(memory_format=torch.channels_last)
    x = images(2, 3, 64, 64)
    with torch.no_grad(), watching() as graphs:
        torch.testing.assert_close(compiled(model)(x), model(x), rtol=1e-5, atol=5e-5)
    assert graphs.summary("forward") == {(0, 1, 0): 12, (1, 1, 0): 8}
    _, second, *_, last = graphs.calls(CONVOLVE)
    between = {node.name.split("_")[0] for node in last.graph.nodes if second < node < last}
    assert between == {"convolve", "getitem"}
    assert len(graphs.calls(aten._foreach_mul.Scalar)) == 1
    assert max(len(node.args[0]) for node in graphs.calls(CONVOLVE)) == 5


def test_training_follows_eager_mode():
    with watching() as graphs:
        x = images(8, 4, 8, 8, dtype=torch.float64)
        compiling.check_training(small_resnet(4).double(), x, 10, 1e-9)
    compiling.check_fused_for_training(graphs)


def test_under_autocast_the_parameters_are_cast_at_once_and_their_gradients_not_at_all():
    with watching() as graphs:
        compiling.check_training(small_resnet(4), images(8, 4, 8, 8), 3, 0.005, torch.bfloat16)
    compiling.check_fused_for_training(graphs)
    for node, recipe in zip(graphs.calls(CONVOLVE), graphs.recipes(), strict=True):
        if recipe.direction == "forward":
            assert node.args[0][1].args[0].target is aten._foreach_mul.Scalar
        elif recipe.direction == "grad_weight":
            assert recipe.results[0].dtype == "float32"
            assert not any(user.target is CAST for each in node.users for user in each.users)


def test_only_the_cache_that_sees_the_rewritten_graph_is_used():
    """The graph has no pointwise work left, so Inductor has no C++ to compile."""

    def function(x, w, skip):
        return (conv(x, w) + skip).relu()

    arguments = images(2, 4, 6, 6), images(4, 4, 3, 3), images(2, 4, 6, 6)
    for _ in range(2):
        counters.clear()
        with watching(inductor=True):
            found = compiled(function)(*arguments)
        torch.testing.assert_close(found, function(*arguments), check_stride=True)
        assert not any("cache" in name for name in counters["aot_autograd"])
    assert counters["inductor"]["fxgraph_cache_hit"] == 1


@pytest.mark.parametrize(
    "keywords", [{"mode": "reduce-overhead"}, {"options": {"triton.cudagraphs": True}}]
)
def test_inductors_settings_hold_for_both_graphs(keywords):
    with watching() as graphs:
        gradients(compiled(nn.Conv2d(4, 4, 3), **keywords), images(2, 4, 5, 5))
    assert [each.meta["cudagraphs"] for each in graphs] == [True, True]


def test_an_unknown_option_of_inductors_is_named():
    with watching(), pytest.raises(Exception, match="no_such_thing"):
        compiled(conv, options={"no_such_thing": 1})(*tensors((1, 1, 3, 3), (1, 1, 3, 3)))


def test_one_pair_of_graphs_serves_all_sizes():
    model = nn.Sequential(nn.Conv2d(4, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU()).double()
    model += nn.Sequential(nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), nn.Flatten(2), nn.Tanh()).double()
    with watching() as graphs:
        ours = compiled(copy.deepcopy(model), dynamic=True)
        for x in tensors((3, 4, 9, 12), (5, 4, 14, 7)):
            torch.testing.assert_close(gradients(ours, x), gradients(model, x))
    assert len(graphs) == 2 and not graphs.left_to_pytorch()
    assert graphs.summary("forward") == {(0, 1, 0): 2}
    assert all(each.epilogue for each in graphs.recipes() if each.direction == "forward")


def test_a_residual_of_dynamic_shape_is_absorbed():
    def function(x, w):
        y = (conv(x, w) + x).relu()
        return y.view(y.shape[0], y.shape[1], y.shape[2] * y.shape[3])

    graphs = agreeing(function, *tensors((2, 4, 5, 7), (4, 4, 3, 3)), dynamic=True)
    assert graphs.summary("forward") == {(1, 1, 0): 1}


@pytest.mark.parametrize("rank", [1, 3])
def test_the_other_ranks(rank):
    plain, transposed, norm = (
        getattr(nn, f"{name}{rank}d") for name in ("Conv", "ConvTranspose", "BatchNorm")
    )
    layers = plain(2, 4, 3, 2, 2, 2), norm(4), nn.ReLU(), transposed(4, 2, 3, 2, 1, 1), nn.SiLU()
    graphs = with_the_same_gradients(nn.Sequential(*layers).double(), *tensors((3, 2, *[5] * rank)))
    assert graphs.summary("forward") == {(0, 1, 2): 1, (0, 2, 0): 1}
    assert graphs.summary("grad_input") == {(1, 1, 2): 1} and not graphs.left_to_pytorch()


def test_converted_modules_are_fused_too_and_keep_their_own_precision():
    graphs = with_the_same_gradients(ckt.convert(varied().double()), *tensors((2, 3, 8, 8)))
    assert len(graphs.recipes()) == 14 and graphs.summary("forward")[0, 1, 2] == 1
    assert {each.options.precision for each in graphs.recipes()} == {None}


def test_a_depthwise_convolution_does_not_reduce():
    model = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4), nn.ReLU6()).double()
    graphs = with_the_same_gradients(model, *tensors((2, 4, 6, 6)))
    assert graphs.summary("forward") == {(0, 1, 0): 1}


def test_the_options_hold_in_the_backward_pass_and_never_go_stale(monkeypatch):
    def precisions(**options):
        seen.clear()
        with ck.options(**options):
            y = function(x, w)
        y.sum().backward()
        return {each.precision for each in seen}

    def run_each(steps, tensors, options):
        seen.append(options)
        real(steps, tensors, options)

    x, w = tensors((2, 2, 5, 5), (2, 2, 3, 3), dtype=torch.float32)
    seen, real, function = [], ckt.passes.run_each, compiled(conv)
    monkeypatch.setattr(ckt.passes, "run_each", run_each)
    w.requires_grad_()
    with watching() as graphs:
        assert [precisions(), precisions(precision="ieee")] == [{"tf32"}, {"ieee"}]
        assert (precisions(), len(graphs)) == ({"tf32"}, 4)
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        assert precisions() == {"auto"}


def test_parameters_that_change_between_calls_are_folded_again():
    model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2)).double().eval()
    (x,), ours = tensors((2, 2, 5, 5)), compiled(model)
    with watching() as graphs, torch.no_grad():
        for tensor in model.state_dict().values():
            tensor += 1
            torch.testing.assert_close(ours(x), model(x))
    source = "def epilogue(y, a0, a1): t0 = y * a0 + a1; return t0,"
    assert [each.epilogue for each in graphs.recipes()] == [source]


def test_equal_reductions_have_memory_of_their_own():
    def function(x, w):
        y = conv(x, w)
        return y.mean((0, 2, 3)), y.mean((0, 2, 3), keepdim=True), y.mean((0, -2, -1))

    arguments = tensors((2, 4, 6, 6), (4, 4, 3, 3))
    with watching(inductor=True) as graphs:
        found = compiled(function)(*arguments)
    torch.testing.assert_close(found, function(*arguments))
    assert len({each.data_ptr() for each in found}) == 3
    assert graphs.summary("forward") == {(0, 0, 1): 1}


@pytest.mark.parametrize("bias", [False, True])
def test_a_norm_has_the_statistics_of_the_rounded_values_that_it_normalises(bias):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(16, 8, 3, bias=bias), nn.BatchNorm2d(8))
    with watching() as graphs, torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        z = compiled(model)(3 + 0.003 * images(4, 16, 10, 10))
    assert z.float().mean((0, 2, 3)).abs().max() < 0.01
    assert graphs.summary("forward") == {(0, 1, 2): 1}


SCALES = torch.tensor([0, 1e-39, 3e38, torch.inf]).view(4, 1, 1)
TIMES = 1.7e9 + torch.arange(6, dtype=torch.float64)
TENTHS = torch.full((2, 4, 6, 6), 0.1, dtype=torch.bfloat16)
DELICATE = {
    "a division": lambda x, w, b: (conv(x, w, b) / SCALES).clamp(-1, 1),
    "a scale": lambda x, w, b: (conv(x, w, b) * SCALES).sigmoid(),
    "a sum that rounds": lambda x, w, b: conv(x, w, b) + 12582912.0 - 12582912.0,
    "a wider comparison": lambda x, w, b: conv(x, w) * (TIMES.expand(2, 4, 6, 6) > 1.7e9 + 2),
    "a narrower comparison": lambda x, w, b: conv(x, w) * (TENTHS == 0.1),
}


@pytest.mark.parametrize("name", DELICATE)
def test_arithmetic_keeps_its_order_and_comparisons_their_type(name):
    graphs = agreeing(DELICATE[name], *tensors((2, 4, 6, 6), (4, 4, 3, 3), 4, dtype=torch.float32))
    assert graphs.recipes()[0].epilogue


def test_casts_round_where_inductor_is_told_to_emulate_them():
    def function(x, w):
        y = conv(x, w)
        return y - y.bfloat16().float()

    arguments = tensors((2, 4, 6, 6), (4, 4, 3, 3), dtype=torch.float32)
    graphs = agreeing(function, *arguments, options={"emulate_precision_casts": True})
    assert "bfloat16" in graphs.recipes()[0].epilogue


def own_maximum(x, w):
    y = conv(x, w).tanh()
    return y / y.amax((2, 3), keepdim=True)


def computed_later(x, w):
    y = conv(x, w)
    return y + functional.avg_pool2d(x, 3, 1, 1) * x.mean((2, 3), keepdim=True)


def crossed(x, w):
    first, second = conv(x, w), conv(x.flip(1), w)
    return first + second.flip(0), second * first.flip(0)


def many_results(x, w):
    y = conv(x, w)
    return y.sin(), y.cos(), y.abs(), -y, y.tanh(), y.sum((0, 2, 3)), y > 0


def in_place(x, w):
    state = x.clone()
    y = conv(state, w)
    state += 1
    return y.mul_(state)


def branching(x, w):
    return torch.cond(x.sum() > 0, lambda: conv(x, w).relu(), lambda: conv(x, w).tanh())


AWKWARD = {
    own_maximum: {(0, 1, 0): 1},
    computed_later: {(1, 1, 0): 1},
    crossed: {(0, 1, 0): 1, (1, 2, 0): 1},
    many_results: {(0, 4, 0): 1},
    in_place: {(1, 1, 0): 1},
    branching: {(0, 1, 0): 2},
    (lambda x, w: x.mT + conv(x, w)): {(0, 1, 0): 1},
    (lambda x, w: conv(x[:1], w) + x): {(0, 1, 0): 1},
    (lambda x, w: conv(x, w).int() + 1): {(0, 1, 0): 1},
    (lambda x, w: conv(x, w).var((0, 2, 3))): {(0, 0, 1): 1},
    (lambda x, w: conv(x, w).sum((2, 3))): {(0, 1, 0): 1},
    (lambda x, w: conv(x, w) * (x > 0).flip(0)): {(1, 1, 0): 1},
    (lambda x, w: conv(x[:0], w)): {},
    (lambda x, w: conv(x.long(), w.long())): {},
    (lambda x, w: functional.conv_transpose2d(x, w, output_padding=1, dilation=2)): {},
}


@pytest.mark.parametrize("function", AWKWARD)
def test_what_cannot_be_absorbed_is_still_right(function):
    graphs = agreeing(function, *tensors((2, 4, 6, 6), (4, 4, 3, 3)))
    assert graphs.summary("forward") == AWKWARD[function]


def test_a_checkpoint():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return self[2](checkpoint(lambda x: self[1](self[0](x)), x, use_reentrant=False))

    model = Checkpointed(nn.Conv2d(2, 2, 3), nn.GELU(), nn.Conv2d(2, 2, 3)).double()
    assert not with_the_same_gradients(model, *tensors((2, 2, 7, 7))).left_to_pytorch()


UNARY = (
    *(torch.relu, torch.sigmoid, torch.tanh, torch.neg, torch.abs, torch.sin, torch.square),
    *(functional.silu, functional.gelu, functional.hardswish, functional.leaky_relu),
    *(functional.relu6, functional.elu, functional.mish, functional.softplus, torch.erfc),
    partial(functional.gelu, approximate="tanh"),
    lambda y: 0.5 - y / 3,
    lambda y: (y.abs() + 1).rsqrt(),
    lambda y: torch.where((y > -1) & ~(y > 1), torch.full_like(y, 0.25), 2.0) * y,
)
BINARY = (
    *(torch.add, torch.sub, torch.mul, torch.maximum, partial(torch.add, alpha=-2)),
    lambda y, z: z - y,
    lambda y, z: y / (z * z + 1),
    lambda y, z: torch.where(z > 0, y, z),
    lambda y, z: y * (y > z),
)


@pytest.mark.parametrize("seed", range(12))
def test_random_pointwise_chains(seed):
    def function(x, w, *operands):
        values = [conv(x, w)]
        for step, choice in steps:
            others = [*operands, *values]
            more = [others[choice % len(others)]] if choice else []
            values.append(step(values[-1], *more))
        return values[-1], values[3], values[-2].mean((0, 2, 3))

    draw = random.Random(seed)
    steps = [
        (draw.choice(BINARY), draw.randint(1, 99))
        if draw.random() < 0.6
        else (draw.choice(UNARY), 0)
        for _ in range(7)
    ]
    shapes = (2, 3, 4, 5), (3, 3, 3, 3), (2, 3, 4, 5), (3, 1, 1), (3, 1, 1), (2, 3, 1, 1), (5,), ()
    graphs = agreeing(function, *tensors(*shapes))
    assert graphs.recipes()[0].epilogue


def test_an_epilogue_reaches_nothing_but_arithmetic():
    with pytest.raises(ValueError, match="no methods but"):
        function_of("def epilogue(y): return y.tofile,")


def test_the_entry_point_is_the_declared_one():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    assert declared[entry.ENTRY_POINT.group] == {"convkern": entry.ENTRY_POINT.value}


def test_importing_the_package_names_the_backend_and_does_not_import_dynamo():
    script = (
        "import sys, torch, convkern.torch; assert 'torch._dynamo' not in sys.modules; "
        "import torch._dynamo.backends.registry as r; assert r._BACKENDS['convkern']; "
        "r.list_backends(); print(r.lookup_backend('convkern').__name__)"
    )
    assert "compile_graph" in output_of(sys.executable, "-c", script)
