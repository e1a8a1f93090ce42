"""The compile backend with Inductor's kernels around ours, beside eager mode on cuDNN."""

import pytest

import convkern as ck

pytestmark = pytest.mark.lengthy


@pytest.fixture
def cases(torch):
    from tests.frameworks import compiling

    return compiling


@pytest.fixture
def graphs(cases):
    with cases.watching(inductor=True) as graphs:
        yield graphs


def kernels_of(torch, function):
    """The names of those that a warm call launches, in their order."""
    function()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    on_the_gpu = (each for each in profile.events() if each.device_type.name == "CUDA")
    events = (each for each in on_the_gpu if not each.is_user_annotation)
    return [each.name for each in sorted(events, key=lambda each: each.time_range.start)]


def error(found, exact):
    return float((found.double() - exact.double()).norm() / exact.double().norm())


def test_a_pretrained_resnet_gives_the_same_logits(torch, cases, graphs):
    try:
        model = cases.pretrained_resnet18().to("cuda", memory_format=torch.channels_last)
    except OSError as error:
        pytest.skip(f"the weights are neither in HF_HUB_CACHE nor to be had: {error}")
    x = cases.images(4, 3, 128, 128, device="cuda")
    with torch.no_grad():
        logits = cases.compiled(model)(x)
        torch.testing.assert_close(logits, model.double()(x.double()).float(), rtol=1e-4, atol=1e-4)


def test_in_inference_no_kernel_runs_between_the_convolutions(torch, cases, graphs):
    from convkern.torch.compiler import running

    model = cases.small_resnet(64)[:3].to("cuda", torch.bfloat16).eval()
    x = cases.images(8, 64, 28, 28, device="cuda", dtype=torch.bfloat16)
    running._passes.clear()
    with torch.no_grad():
        ours = cases.compiled(model)
        names = kernels_of(torch, lambda: ours(x))
        assert error(ours(x), model.double()(x.double())) < 0.01
    own = {kernel.name for each in running._passes.values() for kernel in each.plan.kernels}
    others = [each for each in names if each not in own]
    assert len(others) == 1 and names[0].startswith("triton_for") and len(names) >= 7, names
    assert graphs.summary("forward") == {(0, 1, 0): 4, (1, 1, 0): 2}


def test_in_training_inductor_reduces_for_the_last_norm_only(torch, cases, graphs):
    import copy

    from tests.frameworks.models import gradients

    def step(model):
        with torch.autocast("cuda", torch.bfloat16):
            y = model(x)
        return torch.autograd.grad(y.float().square().sum(), [*model.parameters()])

    model, x = cases.small_resnet(64).cuda(), cases.images(8, 64, 28, 28, device="cuda")
    ours = cases.compiled(copy.deepcopy(model))
    names, found, eager = kernels_of(torch, lambda: step(ours)), step(ours), step(model)
    _, *exact = gradients(model.double(), x.double())
    for each in zip(found, eager, exact, strict=True):
        assert error(each[0], each[2]) < 2 * error(*each[1:]) + 0.02
    cases.check_fused_for_training(graphs)
    reductions = [each for each in names if each.startswith(("triton_red", "triton_per"))]
    assert len(reductions) <= 8, names  # They include the pooling and the linear layer's bias.


@pytest.mark.parametrize(
    ("mode", "autocast", "tolerance"),
    [("default", False, 0.003), ("reduce-overhead", True, 0.01)],
    ids=["float32", "bfloat16-in-cuda-graphs"],
)
def test_200_steps_follow_eager_mode(torch, cases, graphs, mode, autocast, tolerance):
    from torch._dynamo.utils import counters
    from torch._inductor.cudagraph_trees import get_manager

    counters.clear()
    model, x = cases.small_resnet(32).cuda(), cases.images(32, 32, 12, 12, device="cuda")
    cases.check_training(model, x, 200, tolerance, torch.bfloat16 if autocast else None, mode=mode)
    cases.check_fused_for_training(graphs)
    if mode == "reduce-overhead":
        assert not counters["inductor"]["cudagraph_skips"]
        assert any(get_manager(0).roots.values())


def test_a_cuda_graph_sees_new_inputs_and_parameters(torch, cases, graphs):
    model = cases.small_resnet(32)[:2].cuda().eval()
    ours = cases.compiled(model, mode="reduce-overhead")
    with torch.no_grad():
        for turn in range(4):
            x = cases.images(4, 32, 12, 12, device="cuda") + turn
            model[1].bn2.running_mean += 0.25
            torch.testing.assert_close(ours(x), model(x), rtol=1e-4, atol=1e-4)


def test_dynamic_shapes(torch, cases, graphs):
    import copy

    from tests.frameworks.models import gradients

    nn = torch.nn
    layers = nn.Conv2d(16, 16, 3, 2), nn.BatchNorm2d(16), nn.SiLU(), nn.Conv2d(16, 16, 1), nn.Tanh()
    model = nn.Sequential(*layers).to("cuda", memory_format=torch.channels_last)
    ours = cases.compiled(copy.deepcopy(model), dynamic=True)
    with ck.options(precision="ieee"):
        for shape in (3, 16, 9, 12), (5, 16, 14, 7):
            x = cases.images(*shape, device="cuda")
            torch.testing.assert_close(
                gradients(ours, x), gradients(model, x), rtol=1e-3, atol=1e-3
            )
    assert len(graphs) == 2 and not graphs.left_to_pytorch()
