"""`enable()`, with the same kernels registered for CPU tensors."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import convkern as ck
import convkern.torch as ckt
from convkern.profiler import peers
from convkern.torch import backend
from convkern.tuning import options
from tests.frameworks import backend_cases as cases
from tests.frameworks.models import WhisperEncoder, gradients
from tests.gpu.processes import output_of


@pytest.mark.parametrize(
    "check",
    [
        cases.check_a_functional_model,
        cases.check_what_is_left_to_pytorch,
        cases.check_precisions,
        cases.check_switching,
        cases.check_autocast,
    ],
)
def test_what_holds_on_any_device(check):
    check("cpu")


@pytest.mark.parametrize(("module", "shape"), cases.LAYOUTS, ids=str)
def test_results_have_pytorchs_strides(module, shape):
    cases.check_strides("cpu", module, shape)


@pytest.mark.parametrize("name", cases.TOOLS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pytorchs_tools_work_as_before(name):
    cases.check_tool("cpu", name)


def test_a_whisper_encoder():
    model, (x,) = WhisperEncoder(64).double(), cases.random("cpu", (1, 80, 40))
    cases.assert_ours_agree("cpu", partial(gradients, model, x), calls=4)


def test_cpu_tensors_stay_with_pytorch():
    with cases.counting("cuda") as counts, ckt.enable():
        assert torch.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 3)) == 3 and not counts


def test_replacing_a_kernel_prints_no_warning():
    """PyTorch warns once in a process, and only of an operator that has a kernel for the device."""
    script = (
        "from convkern.torch import backend; backend.DISPATCH_KEY = 'CPU'; "
        "backend.KERNELS = {'sigmoid': print}; backend.enable()"
    )
    assert output_of(sys.executable, "-c", script) == ""


def test_threads_may_each_have_blocks_of_their_own():
    def serve(_):
        for _ in range(300):
            with ckt.enable():
                assert torch.conv1d(x, x) == 3
            assert torch.conv1d(x, x) == 3

    x = torch.ones(1, 1, 3)
    with cases.counting("cpu") as counts, ThreadPoolExecutor(4) as pool:
        with ckt.enable():
            pool.submit(int).result()
        registered = backend._library
        assert [*pool.map(serve, range(4))] == [None] * 4
        assert counts["ours"] and registered is backend._library is not None
        del registered


def test_a_lone_thread_gives_the_operators_back():
    script = (
        "import convkern.torch as ckt, torch\n"
        "dump = lambda: torch._C._dispatch_dump('aten::_convolution')\n"
        "before = dump()\n"
        "with ckt.enable(): assert dump() != before\n"
        "print(dump() == before)"
    )
    assert output_of(sys.executable, "-c", script) == "True\n"


def test_the_profilers_peer_is_pytorchs_own_kernel():
    x = torch.ones(1, 1, 3)
    with cases.counting("cpu") as counts, ckt.enable(), warnings.catch_warnings(action="error"):
        with peers.CLEARINGS[0]():
            torch.conv1d(x, x)
        assert not counts
        torch.conv1d(x, x)
        assert counts["ours"] == 1


def test_a_warm_call_follows_the_options_of_the_process_within_a_block(monkeypatch):
    x = torch.ones(1, 1, 3)
    with cases.counting("cpu"), ckt.enable(), ck.options(deterministic=False):
        with cases.noting_precisions() as found:
            for precision in "ieee", "ieee", "auto":
                monkeypatch.setattr(options, "_process", options.Options(precision=precision))
                torch.conv1d(x, x)
        assert found == ["ieee", "ieee", "auto"]


def test_an_old_pytorch_is_named(monkeypatch):
    monkeypatch.delattr(torch.library, "get_kernel")
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.9"):
        ckt.enable()


def test_dynamo_does_not_trace_our_kernels_where_a_model_falls_back_to_eager_mode():
    def function(x, w):
        for _ in range(2):
            if (x := torch.conv1d(x, w)).isnan().any():
                break
        return x

    torch._dynamo.reset()
    frames = torch._dynamo.utils.counters["frames"]
    before = frames["total"]
    with cases.counting("cpu") as counts, ckt.enable():
        y = torch.compile(function, backend="eager")(torch.ones(1, 1, 5), torch.ones(1, 1, 2))
    assert (y.tolist(), counts["ours"], frames["total"] - before) == ([[[4, 4, 4]]], 2, 1)
