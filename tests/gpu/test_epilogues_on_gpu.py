"""Epilogues that users write, on every kernel family, against NumPy between guard bands."""

import random

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from tests import epilogue_checks
from tests.cases import normal
from tests.epilogue_cases import FAMILIES_AND_LAYERS, assert_close, dyadic, random_case
from tests.gpu.algorithms import Candidates, families_of_this_gpu, target
from tests.gpu.memory import cupy, download, guarded_allocations, upload, uploaded
from tests.gpu.running import ANY_WORKSPACE

AXES = 0, 1, 2
LAYER = dict(padding=1, layout="NHWC")


def run(function, operands=(), **arguments):
    with guarded_allocations():
        results = function(**uploaded(arguments), operands=[*map(upload, operands)])
    return (*map(download, results),) if isinstance(results, tuple) else download(results)


def block(y, scale, shift, skip):
    z = np.maximum(y * scale + shift + skip, 0)
    return z.astype(bfloat16), z.mean(AXES), z.var(AXES)


@pytest.fixture
def arrays():
    """Those of `block`, with enough tiles for each block of the GPU to take several."""
    rng, images = np.random.default_rng(0), (9, 90, 61, 64)
    x, w, skip = (dyadic(rng, shape, bfloat16) for shape in (images, (64, 3, 3, 64), images))
    return x, w, dyadic(rng, 64, np.float32), dyadic(rng, 64, np.float32), skip


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("family", "layer"), FAMILIES_AND_LAYERS)
def test_a_random_epilogue(family, layer, seed):
    case = random_case(layer, 100 + seed, reduces=seed % 2)
    memories = {each: cupy.asarray(memory) for each, memory in case.memories().items()}
    arguments = case.arguments(memories, cupy)
    offered = Candidates(case.function, arguments).families.get(family)
    if not offered and not target().features.wgmma_lanes:
        pytest.skip(f"this GPU lacks {family}")
    whole = [each for each in offered if getattr(each, "split_k", 1) == 1]
    algorithm = random.Random(seed).choice(whole if seed < 2 else offered)
    with guarded_allocations(algorithm), ck.options(workspace_limit=ANY_WORKSPACE):
        case.function(**arguments, algorithm=algorithm)
    case.check({each: memory.get() for each, memory in memories.items()}, algorithm)


@pytest.mark.parametrize("dtype", epilogue_checks.TYPES)
def test_every_ufunc(dtype):
    epilogue_checks.check_ufuncs(run, dtype)


@pytest.mark.parametrize(
    ("dtype", "x", "w", "settings"),
    [
        (bfloat16, (16, 56, 56, 64), (64, 3, 3, 64), LAYER),
        (bfloat16, (32, 14, 14, 256), (256, 3, 3, 256), LAYER),
        (np.float32, (8, 32, 57, 57), (48, 32, 3, 3), {}),
        (np.float32, (8, 32, 56, 56), (32, 1, 3, 3), dict(groups=32)),
        (np.float64, (4, 8, 40, 41), (20, 8, 3, 3), {}),
    ],
)
def test_the_variance_is_accurate_far_from_zero_and_repeats(dtype, x, w, settings):
    layer = epilogue_checks.far_from_zero(dtype, x, w, **settings)
    first = epilogue_checks.check_variance(run, *layer)
    arguments, axes = uploaded(layer[0]) | settings, AXES if "layout" in settings else (0, 2, 3)
    for _ in range(20):
        _, *again = ck.conv2d(**arguments, epilogue=lambda y: (y, y.mean(axes), y.var(axes)))
        np.testing.assert_array_equal([each.get() for each in again], first)


def test_reductions_of_odd_values():
    epilogue_checks.check_odd_reductions(run)


def test_a_block_in_place_on_each_family(arrays):
    x, w, *operands = arrays
    y = ck.conv2d(x, w, **LAYER, epilogue=lambda y: y)
    z = np.maximum(y * operands[0] + operands[1] + operands[2], 0).astype(np.float64)
    expected = z.astype(bfloat16), z.mean(AXES).astype(np.float32), z.var(AXES).astype(np.float32)
    arguments = dict(x=upload(x), w=upload(w), epilogue=block, **LAYER)
    candidates = Candidates(ck.conv2d, arguments | dict(operands=[*map(upload, operands)]))
    for algorithm in candidates.one_of_each_family(among=families_of_this_gpu()):
        on_device = [*map(upload, operands)]
        out = on_device[2], cupy.empty(64, np.float32), cupy.empty(64, np.float32)
        ck.conv2d(**arguments, operands=on_device, algorithm=algorithm, out=out)
        for result, right in zip(out, expected, strict=True):
            assert_close(download(result), right, str(algorithm))


def test_new_lambdas_compile_nothing_and_are_never_stale():
    a, b, first, second = normal(0, a=(40, 8), b=(8, 24), first=24, second=24).values()
    product, on_device, captured = a @ b, (upload(a), upload(b)), {}

    def scaled(y, shift):
        return y * captured["factor"] + captured["array"] + shift

    for turn, (factor, array) in enumerate([(1.0, first), (-0.0, second), (2, first)]):
        captured |= dict(factor=factor, array=upload(array))
        before = ck.cache_info().compiled
        result = ck.matmul(*on_device, epilogue=lambda y, s: scaled(y, s), operands=(turn,))
        np.testing.assert_allclose(result.get(), product * factor + array + turn, atol=1e-5)
        assert not turn or ck.cache_info().compiled == before


def test_a_refused_call_writes_nothing():
    a, out = upload(np.ones((8, 8), np.float32)), upload(np.zeros((8, 8), np.float32))
    refused = {
        "branches": (lambda y: y if y > 0 else -y, ()),
        "np.sort": (np.sort, ()),
        r"operands\[0\], of shape \(3,\)": (np.add, (a[0, :3],)),
        r"operands\[0\] is on the host": (np.add, (np.ones(8, np.float32),)),
    }
    for cause, (epilogue, operands) in refused.items():
        with pytest.raises((TypeError, ValueError), match=cause):
            ck.matmul(a, a, epilogue=epilogue, operands=operands, out=out)
    assert not out.get().any()


def test_results_that_overlap_the_inputs_and_each_other():
    a, b = normal(0, a=(64, 64), b=(64, 64)).values()
    left, pair = upload(a), cupy.empty((64, 128), np.float32)
    ck.matmul(
        left, upload(b), epilogue=lambda y: (y, -y, y + 1), out=(left, pair[:, ::2], pair[:, 1::2])
    )
    y = left.get()
    np.testing.assert_allclose(y, a @ b, atol=1e-4)
    np.testing.assert_array_equal(pair.get(), np.stack([-y, y + 1], -1).reshape(64, 128))


def test_tensors_of_pytorch_in_a_graph(torch):
    x, w, scale = (torch.randn(s, device="cuda") for s in ((4, 8, 9, 9), (16, 8, 3, 3), (16,)))

    def call():
        def epilogue(y):
            z = scale[:, None, None] * y
            return z.astype(torch.bfloat16), z > 0, z.mean((0, 2, 3))

        return ck.conv2d(x, w, epilogue=epilogue)

    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        rounded, mask, mean = call()
    for _ in range(2):
        x.normal_()
        graph.replay()
        z = scale[:, None, None] * torch.nn.functional.conv2d(x, w)
        torch.testing.assert_close(rounded, z.bfloat16())
        torch.testing.assert_close(mean, z.mean((0, 2, 3)), atol=1e-4, rtol=1e-4)
        assert torch.equal(mask, rounded > 0)


@pytest.mark.lengthy
def test_plan_find_and_profile_take_it():
    rng = np.random.default_rng(0)
    x, w, skip = (
        upload(dyadic(rng, s, bfloat16)) for s in ((2, 9, 9, 4), (4, 3, 3, 1), (2, 9, 9, 4))
    )
    scale = upload(dyadic(rng, 4, np.float32))
    settings = dict(epilogue=block, operands=(scale, 0.5, skip), groups=4, **LAYER)
    expected = [*map(download, ck.conv2d(x, w, **settings))]
    plan = ck.plan(ck.conv2d, x, w, **settings)
    assert "maximum(" in plan.source
    winner = ck.find(ck.conv2d, x, w, **settings)[0].algorithm
    assert ck.plan(ck.conv2d, x, w, **settings).algorithm == winner
    for result, right in zip(plan(x, w, operands=(scale, 0.5, skip)), expected, strict=True):
        np.testing.assert_array_equal(download(result), right)
    report = ck.profile(ck.conv2d, x, w, **settings)
    assert report.error < 1e-6 and "finish_totals" in report.kernels
    assert report.peer_seconds or "missing" in report.peer.failure
