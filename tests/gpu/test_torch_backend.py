"""`convkern.torch` on the GPU, beside PyTorch's own kernels."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import convkern as ck
from convkern.ops import dispatch
from convkern.tuning import winners
from tests.gpu.processes import output_of

pytestmark = pytest.mark.lengthy


@pytest.fixture
def twins(torch):
    """A converted model, a plain one, and images."""
    import convkern.torch as ckt
    from tests.frameworks.models import varied

    return ckt.convert(varied().cuda()), varied().cuda(), torch.randn(8, 3, 24, 24, device="cuda")


def test_training_follows_the_plain_models_loss_curve(torch, twins):
    *models, x = twins
    labels, curves = torch.arange(8, device="cuda") % 4, []
    for model in models:
        optimiser = torch.optim.SGD(model.parameters(), 0.05, 0.9)
        curves.append([])
        for _ in range(200):
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimiser.step()
            curves[-1].append(loss.item())
    assert curves[1][-1] < 0.9 * curves[1][0]
    assert curves[0] == pytest.approx(curves[1], rel=0.02, abs=2e-3)


def test_autocast_in_channels_last(torch, twins):
    from tests.frameworks.models import gradients

    *models, x = twins
    with torch.autocast("cuda", torch.bfloat16):
        ours, theirs = (gradients(m.to(memory_format=torch.channels_last), x) for m in models)
    assert ours[0].dtype == torch.bfloat16
    for found, expected in zip(ours, theirs, strict=True):
        assert (found - expected).norm() < 0.05 * expected.norm()


def test_a_step_on_a_side_stream_and_replayed_from_a_graph(torch, twins):
    check_side_stream_and_graph(torch, *twins, nullcontext)


def check_side_stream_and_graph(torch, ours, theirs, x, backend):
    from tests.frameworks.models import gradients

    side, graph, static = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.zeros_like(x)
    expected = gradients(theirs, x)
    side.wait_stream(torch.cuda.current_stream())
    with backend(), torch.cuda.stream(side):
        gradients(ours, static)
        torch.cuda._sleep(50_000_000)  # A kernel on another stream would see the zeros.
        on_the_side = gradients(ours, static.copy_(x))
        static.zero_()
    with backend(), torch.cuda.graph(graph, stream=side):
        replayed = gradients(ours, static)
    static.copy_(x)
    graph.replay()
    torch.testing.assert_close((on_the_side, replayed), (expected, expected), rtol=1e-3, atol=1e-5)


def test_a_whole_graph_compiles(torch, twins):
    from tests.frameworks.models import gradients

    ours, theirs, x = twins
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradients(compiled, x), gradients(theirs, x), rtol=1e-3, atol=1e-5)


def test_two_processes_average_their_gradients(tmp_path):
    command = sys.executable, "-m", "tests.frameworks.distributed", str(tmp_path)
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda rank: output_of(*command, rank, "cuda", "convert"), "01")
        assert ["of the whole batch" in output for output in outputs] == [True, True]


def test_a_models_profile(twins):
    import convkern.torch as ckt

    _, plain, x = twins
    table = ckt.profile(plain[:4].eval(), x)
    assert [(each.name, each.outcome.error < 1e-6) for each in table] == [("0", True), ("3", True)]
    assert all(each.outcome.peer_seconds for each in table)


def test_a_repeated_call_has_the_right_gradients_however_they_lie():
    from tests.frameworks.test_torch_shortcut import check_gradients_however_they_lie

    check_gradients_however_they_lie("cuda")


def test_each_repeated_call_reads_its_own_tensors():
    from tests.frameworks.test_torch_shortcut import KINDS, check_each_call_reads_its_own_tensors

    for kind in KINDS:
        check_each_call_reads_its_own_tensors("cuda", *kind)


def test_a_repeated_call_works_in_a_new_thread(torch):
    import convkern.torch as ckt

    x, w = torch.randn(2, 8, 9, 9, device="cuda"), torch.randn(8, 8, 1, 1, device="cuda")
    first, *_ = (ckt.conv2d(x, w) for _ in range(3))
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(ckt.conv2d, x, w).result(), first)


def test_a_repeated_call_runs_the_winner_once_there_is_one(torch, monkeypatch):
    import convkern.torch as ckt

    x, w = torch.randn(2, 8, 9, 9, device="cuda"), torch.randn(8, 8, 1, 1, device="cuda")
    first = [ckt.conv2d(x, w) for _ in range(3)]
    choices, recall = [], winners.recall
    monkeypatch.setattr(winners, "recall", lambda *task: choices.append(task) or recall(*task))
    assert torch.equal(ckt.conv2d(x, w), first[0]) and not choices
    dispatch.retire_runners(None)
    assert torch.equal(ckt.conv2d(x, w), first[0]) and len(choices) == 1


def test_a_layer_is_tuned_by_its_first_call_and_then_only_launched(torch, monkeypatch):
    import convkern.torch as ckt

    layer, x = ckt.Conv2d(8, 8, 3, groups=8).cuda(), torch.randn(3, 8, 11, 11, device="cuda")
    with ck.options(tune=True), torch.no_grad():
        before, first, _ = dispatch.retirements, layer(x), layer(x)
        monkeypatch.setattr(dispatch, "run", None)
        assert torch.equal(layer(x), first) and dispatch.retirements == before + 1


@pytest.mark.parametrize("groups", [1, 32])
def test_the_gradients_of_a_long_batch_are_rounded_as_autocast_would(torch, groups):
    """Such a weight gradient ends in a pass that stores float32 itself."""
    import convkern.torch as ckt

    layer = ckt.Conv2d(32, 32, 3, groups=groups).to("cuda", memory_format=torch.channels_last)
    x = torch.randn(64, 56, 56, 32, device="cuda").permute(0, 3, 1, 2)
    with torch.autocast("cuda", torch.bfloat16):
        y = layer(x)
    cast_first = ckt.conv2d(*(each.bfloat16() for each in (x, *layer.parameters())), groups=groups)
    results = [
        torch.autograd.grad(each, [*layer.parameters()], y.detach()) for each in (y, cast_first)
    ]
    torch.testing.assert_close(*results, rtol=0, atol=0, check_stride=True)


def test_a_repeated_call_under_autocast_gives_the_same_bits(torch):
    from tests.frameworks.test_torch_shortcut import check_autocast_gives_the_same_bits

    check_autocast_gives_the_same_bits("cuda", torch.bfloat16, torch.channels_last)
    check_autocast_gives_the_same_bits("cuda", torch.float16)


@pytest.mark.parametrize("rank", [1, 3])
def test_a_signal_or_a_volume_is_replayed_under_autocast(rank):
    from tests.frameworks.test_torch_ranks import check_repeated_calls_under_autocast

    check_repeated_calls_under_autocast(rank, "cuda")


@pytest.mark.parametrize("name", ["jit.trace", "jit.script", "fx", "export"])
def test_a_model_that_replays_its_launches_can_be_recorded(torch, name):
    from tests.frameworks.test_torch_tracing import check_recording

    check_recording(name, "cuda")


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_model_that_replays_its_launches_exports_to_onnx(torch, dynamo, tmp_path):
    from tests.frameworks.test_torch_tracing import check_onnx

    check_onnx(dynamo, "cuda", tmp_path)


def test_a_model_that_replays_its_launches_has_its_flops_counted():
    from tests.frameworks.test_torch_tracing import check_flops

    check_flops("cuda")


@pytest.mark.parametrize(("dtype", "size"), [("float32", 3), ("float32", 64), ("float64", 8)])
def test_the_ties_that_the_kernel_splits_are_noticed(torch, dtype, size):
    from tests.frameworks.test_torch_ties import check_split_ties

    check_split_ties("cuda", getattr(torch, dtype), size)
