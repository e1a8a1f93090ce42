"""`enable()` and `prepare` on the GPU, beside PyTorch's own kernels."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import convkern as ck
from tests.gpu.processes import output_of

pytestmark = pytest.mark.lengthy


@pytest.fixture
def cases(torch):
    from tests.frameworks import backend_cases

    return backend_cases


@pytest.fixture
def ckt():
    import convkern.torch

    return convkern.torch


@pytest.mark.parametrize(
    "name", ["a_functional_model", "what_is_left_to_pytorch", "precisions", "switching", "autocast"]
)
def test_what_holds_on_any_device(cases, name):
    getattr(cases, f"check_{name}")("cuda")


def test_results_have_pytorchs_strides(cases):
    for module, shape in cases.LAYOUTS:
        cases.check_strides("cuda", module, shape)


def test_pytorchs_tools_work_as_before(cases):
    for name in cases.TOOLS:
        cases.check_tool("cuda", name)


def test_pytorchs_samples():
    output = output_of(sys.executable, "-m", "tests.frameworks.opinfo", "cuda")
    assert [int(count) >= 5 for count in re.findall(r"agreed: \S+ (\d+)", output)] == [True] * 6
    assert "Overriding" not in output


def of_timm(name):
    import timm

    model = timm.create_model(name, num_classes=10, drop_path_rate=0)
    for name, parameter in model.named_parameters():  # Or the blocks would start out as identities.
        if not parameter.any() and not name.endswith("bias"):
            parameter.data.fill_(0.5)
    return model, (2, 3, 64, 64)


def whisper():
    from tests.frameworks.models import WhisperEncoder

    return WhisperEncoder(), (2, 80, 600)


MODELS = {
    "BiT": partial(of_timm, "resnetv2_50x1_bit"),
    "NFNet": partial(of_timm, "nfnet_l0"),
    "Whisper": whisper,
}


@pytest.mark.parametrize("name", MODELS)
def test_every_convolution_of_a_prepared_model_runs_on_our_kernels(torch, cases, ckt, name):
    from tests.frameworks.models import gradients

    torch.manual_seed(0)
    model, shape = MODELS[name]()
    x, layers = torch.randn(shape, device="cuda"), torch.nn.Conv1d | torch.nn.Conv2d
    exact = gradients(model.cuda().eval().double(), x.double())
    theirs = gradients(model.float(), x)
    ckt.prepare(model, x)
    compiled = ck.cache_info().compiled
    with cases.counting("cuda") as counts:
        ckt.enable()
        ours = gradients(model, x)
        ckt.disable()
        gradients(model, x)
    assert +counts == {"ours": 2 * sum(isinstance(each, layers) for each in model.modules())}
    assert ck.cache_info().compiled == compiled
    torch.testing.assert_close(ours[0], theirs[0], rtol=1e-3, atol=1e-4)
    for found, peers, expected in zip(ours, theirs, exact, strict=True):
        allowed = 2e-2 * expected.norm() + 10 * (peers - expected).norm()  # A ReLU may flip.
        assert (found - expected).norm() <= allowed


@pytest.mark.parametrize(("channels", "filters", "size"), [(128, 512, 28), (1024, 256, 14)])
def test_kernels_that_layers_share_give_the_bits_of_the_librarys(
    torch, ckt, channels, filters, size
):
    shapes = (32, channels, size, size), (filters, channels, 1, 1), (32, filters, size, size)
    x, w, dy = (torch.randn(shape, device="cuda") for shape in shapes)
    gradients = ck.conv2d_grad_input(x.shape, w, dy), ck.conv2d_grad_weight(x, w.shape, dy)
    expected = ck.conv2d(x, w), *gradients
    with ckt.enable():
        y = torch.conv2d(x.requires_grad_(), w.requires_grad_())
        found = y, *torch.autograd.grad(y, (x, w), dy)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_the_gpu_runs_no_kernel_of_cudnn(torch, ckt):
    def kernels():
        model(x).sum().backward()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            model(x).sum().backward()
            torch.cuda.synchronize()
        return " ".join(event.name for event in trace.events())

    model, x = torch.nn.Conv2d(64, 64, 3).cuda(), torch.randn(32, 64, 32, 32, device="cuda")
    with ckt.enable():
        ours = kernels()
    assert "gather_gemm" in ours and not re.search("cudnn|xmma|cutlass", ours)
    assert "gather_gemm" not in kernels()


def test_a_step_on_a_side_stream_and_replayed_from_a_graph(torch, cases, ckt):
    from tests.frameworks.models import varied
    from tests.gpu.test_torch_backend import check_side_stream_and_graph

    model, x = varied().cuda(), torch.randn(8, 3, 24, 24, device="cuda")
    with cases.counting("cuda") as counts:
        check_side_stream_and_graph(torch, model, varied().cuda(), x, ckt.enable)
    assert +counts == {"ours": 30}


def test_two_processes_average_their_gradients(tmp_path):
    command = sys.executable, "-m", "tests.frameworks.distributed", str(tmp_path)
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda rank: output_of(*command, rank, "cuda", "enable"), "01")
        assert ["of the whole batch" in output for output in outputs] == [True, True]


def test_a_profile_covers_functional_calls_and_keeps_cudnn_as_the_peer(torch, cases, ckt):
    model, x = cases.Functional().cuda().eval(), torch.randn(2, 3, 9, 9, device="cuda")
    with cases.counting("cuda") as counts, ckt.enable():
        table = ckt.profile(model, x=x, scale=2.0)
    assert [each.outcome.error < 1e-6 < each.outcome.peer_seconds for each in table] == [True] * 4
    assert +counts == {"ours": 4}


SERVER = """
import sys, torch, convkern as ck, convkern.torch as ckt
model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.Conv2d(16, 16, 3, groups=16)).cuda()
images = lambda batch: torch.randn(batch, 3, 32, 32, device="cuda")
with torch.inference_mode(), ckt.enable():
    if sys.argv[1] == "build":
        for batch in range(1, 9):
            ckt.prepare(model, images(batch))
    else:
        assert all(model(images(batch)).isfinite().all() for batch in range(8, 0, -1))
print("compiled", ck.cache_info().compiled)
"""


def test_a_server_never_compiles_what_a_read_only_cache_was_prepared_for(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))
    assert "compiled 0" not in output_of(sys.executable, "-c", SERVER, "build")
    output_of("chmod", "-R", "a-w", tmp_path)
    try:
        assert output_of(sys.executable, "-c", SERVER, "serve") == "compiled 0\n"
    finally:
        output_of("chmod", "-R", "u+w", tmp_path)
