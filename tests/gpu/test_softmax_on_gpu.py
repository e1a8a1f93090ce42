"""Softmax and its kin against float64."""

import os
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.jit.render import lower
from convkern.ops.public import call_of
from convkern.runtime import driver
from convkern.runtime.executable import Executable
from convkern.tuning import heuristic
from tests.cases import DTYPES
from tests.gpu.algorithms import target
from tests.gpu.memory import cupy, download, guarded_allocations, poison, upload
from tests.gpu.running import OnDevice
from tests.gpu.sampled import PERIOD, repeated
from tests.softmax_cases import (
    FUNCTIONS,
    ROUTES,
    VIEWS,
    case_of,
    hard_logits,
    normal,
    reference,
    route_case,
    view_case,
)

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other workers share the GPU.


def check(case):
    placed = OnDevice(case)
    with guarded_allocations():
        assert placed.call() is placed.arguments["out"]
    placed.check()


@pytest.mark.parametrize("turn", range(4))
@pytest.mark.parametrize("name", ROUTES)
def test_hard_lines_on_each_route(name, turn):
    dtype = DTYPES[(turn + [*ROUTES].index(name)) % 4]
    case, algorithm = route_case(name, FUNCTIONS[turn], dtype, target())
    if algorithm is None:
        return check(case)
    placed = OnDevice(case)
    call = call_of(case.function, **placed.arguments)
    program = heuristic.build(algorithm, call.describe().problem, target())
    executable = Executable(lower(program), driver.device(0), call.value_names)
    with guarded_allocations(algorithm):
        workspace = cupy.cuda.alloc(program.workspace_bytes + 256)
        executable.launch([array.data.ptr for array in call.arrays], 0, workspace.ptr)
    placed.check(algorithm)


@pytest.mark.parametrize(("turn", "name"), [*enumerate(VIEWS)])
def test_views(turn, name):
    check(view_case(name, FUNCTIONS[turn % 4], DTYPES[(turn + turn // 4) % 4]))


@pytest.mark.parametrize(
    ("shape", "axis"), [((70_000, 12), 1), ((40, 131_072), 1), ((11, 700_001), 1), ((900, 900), 0)]
)
def test_in_place_and_the_same_bits_each_time(shape, axis):
    logits = hard_logits(shape, axis)
    check(case_of(ck.softmax, logits, axis, output="x"))
    x = upload(logits)
    first, *others = (download(ck.softmax(x, axis)).tobytes() for _ in range(3))
    assert others == [first, first]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("shape", "axis"), [((2**21 + 9, 1025), 1), ((40, 2**26), 0), ((1, 2**31 + 5), 1)]
)
def test_past_2_to_the_31_elements(shape, axis):
    pattern = normal(PERIOD, np.float16)
    x = repeated(pattern, shape)
    y = ck.log_softmax(x, axis, out=x).reshape(-1)
    length, stride = shape[axis], shape[1] if axis == 0 else 1
    for start in (0, y.size - 1 - (length - 1) * stride):  # The first line and the last.
        steps = np.arange(min(length, PERIOD))
        counts = (length - steps + PERIOD - 1) // PERIOD
        log_sum = np.log(counts @ np.exp(np.float64(pattern[(start + steps * stride) % PERIOD])))
        for at in start + stride * np.linspace(0, length - 1, 9).astype(int):
            expected = float(pattern[at % PERIOD]) - log_sum
            assert download(y[at : at + 1])[0] == pytest.approx(expected, rel=1e-3, abs=1e-5)
    del x, y
    cupy.get_default_memory_pool().free_all_blocks()


def test_varying_sizes_share_kernels():
    before = ck.cache_info().compiled
    for rows in range(1, 200, 7):
        check(case_of(ck.softmax, normal((rows, 333))))
    assert ck.cache_info().compiled - before <= 10


def test_a_graph_replays_both_passes():
    case = case_of(ck.softmax, normal((2, 1_000_000)))
    placed = OnDevice(case)
    placed.call()
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        poison(placed.arguments["out"])
        stream.begin_capture()
        placed.call()
        stream.end_capture().launch(stream)
        stream.synchronize()
    placed.check()


@pytest.mark.lengthy
@pytest.mark.filterwarnings("error:convkern leaves out")
def test_find_and_profile():
    x = upload(logits := normal((500, 40)))
    ranking = ck.find(ck.log_softmax, x)
    assert len(ranking) > 1
    assert ck.plan(ck.log_softmax, x).algorithm == ranking[0].algorithm
    expected, _ = reference(ck.log_softmax, -1, np.float64(logits))
    np.testing.assert_allclose(download(ck.log_softmax(x)), expected, 1e-6, 1e-6)
    report = ck.profile(ck.log_softmax, x)
    assert 0 < report.error < 1e-6
    assert report.bytes == 2 * x.nbytes
    assert report.peer.name == "PyTorch"


@pytest.mark.lengthy
def test_pytorch_under_autocast():
    import torch

    import convkern.torch as ckt

    def results(function):
        x = torch.from_numpy(normal((6, 21, 40))).cuda().half().requires_grad_()
        with torch.autocast("cuda"):
            y = function(x, 1)
        return y, torch.autograd.grad(y.square().sum(), x)

    torch.testing.assert_close(results(ckt.softmax), results(torch.softmax))


@pytest.mark.lengthy
def test_jax_under_jit_and_vmap():
    import jax

    import convkern.jax as ckj
    from tests.frameworks.jax_cases import arrays, assert_close, gradients

    assert jax.default_backend() == "gpu", "install JAX with its CUDA plugin"
    (x,) = arrays([(3, 50, 24)], bfloat16)
    ours, theirs = (
        jax.jit(gradients(jax.vmap(partial(module.log_softmax, axis=0)), 1))
        for module in (ckj, jax.nn)
    )
    assert_close(ours(x), (theirs(x.astype("float32"))[0].astype(bfloat16),), 3e-2)
