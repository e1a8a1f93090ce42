"""PyTorch's tensors, streams and graphs. The tests are few, as each worker must import it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convkern as ck
from tests.gpu.holding import held
from tests.gpu.memory import copy, cupy, download, poison, synchronize, upload
from tests.gpu.running import candidates_of, inputs_of
from tests.hard_cases import matmul
from tests.wide_cases import PLAIN


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def tensors_of(torch, case):
    """The case's inputs, by name."""
    return {
        name: torch.from_numpy(array.values).to(getattr(torch, array.dtype.name)).cuda()
        for name, array in case.arrays.items()
        if name != "out"
    }


def check(case, tensor, note=""):
    dtype = case.arrays["out"].dtype
    assert tensor.is_cuda
    assert str(tensor.dtype) == f"torch.{dtype.name}"
    case.check_result(tensor.cpu().double().numpy().astype(dtype), note)


def test_tensors_in_give_tensors_out(torch):
    for make in (*PLAIN.values(), lambda: matmul((33, 20), (20, 40), np.float64)):
        case = make()
        arguments = tensors_of(torch, case) | case.settings
        result = case.function(**arguments)
        assert type(result) is torch.Tensor
        assert result.is_contiguous()
        check(case, result)
        assert case.function(**arguments, out=result.fill_(torch.nan)) is result
        check(case, result)
        with ThreadPoolExecutor(1) as fresh_thread:
            check(case, fresh_thread.submit(case.function, **arguments).result())

    case = PLAIN["layer under auto"]()
    x, w = tensors_of(torch, case).values()
    last = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, w))
    result = ck.conv2d(*last, padding=1)
    assert result.is_contiguous(memory_format=torch.channels_last)
    check(case, result)
    assert ck.conv2d(x, w, padding=1, out=x) is x
    check(case, x)


def test_tensors_that_require_grad_or_are_on_the_host_are_refused(torch):
    x, w = tensors_of(torch, PLAIN["layer under auto"]()).values()
    out = ck.conv2d(x, w, padding=1, out=torch.empty_like(x)).fill_(7)
    with pytest.raises(ValueError, match=r"w requires grad.*convkern\.torch"):
        ck.conv2d(x, w.clone().requires_grad_(), padding=1, out=out)
    with pytest.raises(ValueError, match=r"w requires grad.*convkern\.torch"):
        ck.conv2d(x, torch.nn.Parameter(w), padding=1, out=out)
    with pytest.raises(TypeError, match=r"\bw\b.*cpu"):
        ck.conv2d(x, w.cpu(), padding=1, out=out)
    with pytest.raises(TypeError, match="w is on the host"):
        ck.conv2d(x, w.cpu().numpy(), padding=1, out=out)
    assert (out.cpu() == 7).all()


def test_with_cupy_arrays_the_first_array_decides_and_both_streams_count(torch):
    case = PLAIN["layer under auto"]()
    x, w = tensors_of(torch, case).values()
    result = ck.conv2d(upload(inputs_of(case)["x"]), w, padding=1)
    assert isinstance(result, cupy.ndarray)
    case.check_result(download(result))

    values, late = upload(inputs_of(case)["w"]), upload(inputs_of(case)["w"])
    poison(late)
    synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ck.conv2d(x, late, padding=1)
        with held(stream.ptr):
            copy(values, late)
            result = ck.conv2d(x, late, padding=1)
    check(case, result)


def test_a_warm_call_queues_on_the_current_stream_and_does_not_wait(torch):
    case = PLAIN["layer under auto"]()
    algorithms, stream = candidates_of(case).variety(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        values, w = tensors_of(torch, case).values()
        x = values.clone()
        for algorithm in algorithms:
            ck.conv2d(x.fill_(torch.nan), w, padding=1, algorithm=algorithm)
            with held(stream.cuda_stream):
                result = ck.conv2d(x.copy_(values), w, padding=1, algorithm=algorithm)
            check(case, result, algorithm)
            del result  # The next call then finds its memory in the pool.


def test_a_graph_replays_on_changed_inputs(torch):
    for name in ("layer under auto", "layer in bfloat16"):
        case = PLAIN[name]()
        values = tensors_of(torch, case)
        for algorithm in candidates_of(case).variety():
            tensors = {each: torch.zeros_like(tensor) for each, tensor in values.items()}
            arguments = tensors | case.settings | {"algorithm": algorithm}
            ck.conv2d(**arguments)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                result = ck.conv2d(**arguments)
            for each, tensor in tensors.items():
                tensor.copy_(values[each])
            for _ in range(2):
                result.fill_(torch.nan)
                graph.replay()
                check(case, result, algorithm)
