"""The factorisations on the GPU, against float64."""

import numpy as np
import pytest

import convkern as ck
from convkern.jit.render import lower
from convkern.ops.public import call_of
from convkern.runtime import driver
from convkern.runtime.executable import Executable
from convkern.runtime.libraries import of_cupy
from tests.candidates import candidates_for
from tests.gpu.holding import held
from tests.gpu.memory import cupy, guarded_allocations
from tests.guarded import Guarded
from tests.linalg_cases import PLACEMENTS, check_eigh, check_qr, hard_batch, normal, with_junk

F32, F64 = np.float32, np.float64


@pytest.fixture(autouse=True)
def _results_apart(monkeypatch):
    """So that each has guard bands of its own."""
    monkeypatch.setattr(of_cupy, "SMALL_BYTES", 0)


def on_gpu(function, a, *settings):
    """The results on the host, from allocations with guard bands."""
    a = cupy.asarray(a)
    with guarded_allocations(function):
        results = function(a, *settings)
    return [each.get() for each in results] if isinstance(results, tuple) else results.get()


def hard_and_random(m, n, dtype):
    return np.concatenate([hard_batch(m, n, dtype), normal((50_000 // (m * n), m, n), dtype)])


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(n, F32) for n in (1, 2, 3, 4, 9, 16, 32, 33, 64)] + [(n, F64) for n in (2, 3, 33, 64)],
)
def test_eigh(n, dtype):
    uplo = "LU"[n % 2]
    a = with_junk(hard_and_random(n, n, dtype), uplo)
    check_eigh(a, *on_gpu(ck.eigh, a, uplo), uplo)
    if n in (3, 64):
        check_eigh(a, on_gpu(ck.eigvalsh, a, uplo), uplo=uplo)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    ("m", "n", "mode"),
    [
        (2, 2, "reduced"),
        (16, 16, "r"),
        (5, 64, "reduced"),
        (63, 33, "complete"),
        (300, 20, "reduced"),
        (512, 64, "complete"),
    ],
)
def test_qr(m, n, mode, dtype):
    a = hard_and_random(m, n, dtype)
    check_qr(a, on_gpu(ck.qr, a, mode), mode)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((10, 30, 30, 30, 3, 3), F32), ((300, 512, 64), F64), ((9, 4), F32)]
)
def test_qr_has_lapacks_signs(shape, dtype):
    a = normal(shape, dtype)
    q, r = on_gpu(ck.qr, a)
    check_qr(a, (q, r))
    np.testing.assert_allclose(r, np.linalg.qr(a, "r"), atol=2e-3)


@pytest.mark.parametrize(("function", "shape"), [(ck.eigh, (21, 21)), (ck.qr, (21, 5))])
def test_every_candidate(function, shape):
    a, device = hard_and_random(*shape, F32), driver.device(0)
    problem, given = call_of(function, a).describe().problem, cupy.asarray(a)
    for algorithm in candidates_for(device.target, function, a):
        results = [cupy.asarray(np.full(each.shape, 7, F32)) for each in problem.outputs]
        names = ["a", *(each.name for each in problem.outputs)]
        executable = Executable(lower(algorithm.build(problem, device.target)), device, names)
        executable.launch([each.data.ptr for each in (given, *results)], 0)
        first, second = (each.get() for each in results)
        check_qr(a, (first, second)) if function is ck.qr else check_eigh(a, first, second)


def test_small_results_share_an_allocation_that_either_keeps(monkeypatch):
    monkeypatch.setattr(of_cupy, "SMALL_BYTES", 1 << 20)
    a = normal((43, 3, 3))
    given = cupy.asarray(a)
    q, r = ck.qr(given)
    assert q.data.mem is r.data.mem and not cupy.may_share_memory(q, r)
    q = q.get()
    ck.qr(-given)
    check_qr(a, (q, r.get()))


@pytest.mark.parametrize("name", PLACEMENTS)
def test_views(name):
    guarded = Guarded(normal((3, 50, 6, 6)), PLACEMENTS[name])
    a, view = guarded.view(guarded.memory), guarded.view(cupy.asarray(guarded.memory), cupy)
    check_eigh(a, *on_gpu(ck.eigh, view))
    check_qr(a, on_gpu(ck.qr, view))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 3, 0)])
def test_empty_arrays(shape):
    a = normal(shape)
    check_qr(a, on_gpu(ck.qr, a, "complete"), "complete")
    if shape[-1] == shape[-2]:
        check_eigh(a, *on_gpu(ck.eigh, a))


@pytest.mark.lengthy
@pytest.mark.parametrize("function", [ck.eigh, ck.qr])
def test_results_past_31_bits(function):
    a = normal((1, 4, 4))
    results = function(cupy.broadcast_to(cupy.asarray(a), (2**27 + 5, 4, 4)))
    for place in (0, 2**26, 2**27 + 4):
        first, second = (each[place : place + 1].get() for each in results)
        check_qr(a, (first, second)) if function is ck.qr else check_eigh(a, first, second)
    del results
    cupy.get_default_memory_pool().free_all_blocks()


def test_a_chain_never_waits_for_the_host_and_can_be_captured():
    a = cupy.asarray(normal((2000, 16, 16)))

    def chain():
        return ck.eigh(ck.qr(a).R, "U").eigenvectors

    expected = chain().get()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        chain()
        with held(stream.ptr):
            queued = chain()
        stream.begin_capture()
        replayed = chain()
        stream.end_capture().launch(stream)
        np.testing.assert_array_equal(queued.get(), expected)
        np.testing.assert_array_equal(replayed.get(), expected)


def test_larger_matrices_are_refused():
    for function, shape in (ck.eigh, (65, 65)), (ck.qr, (513, 3)):
        with pytest.raises(ValueError, match=r"the limit is \d+x64: use cupy\.linalg"):
            function(cupy.empty(shape, F32))


@pytest.mark.lengthy
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "setting"), [(ck.eigh, "U"), (ck.eigvalsh, "L"), (ck.qr, "reduced"), (ck.qr, "r")]
)
def test_find_and_profile(function, setting):
    a = cupy.asarray(normal((700, 2, 2)))
    found = ck.find(function, a, setting)
    assert len(found) == len(candidates_for(driver.device(0).target, function, a, setting))
    report = ck.profile(function, a, setting)
    assert report.algorithm == found[0].algorithm
    assert 0 < report.error < 1e-6
    assert report.seconds < report.peer_seconds


@pytest.mark.lengthy
@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "tall qr"])
def test_gradients_in_pytorch(name):
    import torch

    import convkern.torch as ckt
    from tests.frameworks import linalg_cases

    loss, shape = linalg_cases.CASES[name]
    a = linalg_cases.normal(shape)
    ours = linalg_cases.gradient(loss, ckt, a.cuda())
    expected = linalg_cases.gradient(loss, torch.linalg, a)
    torch.testing.assert_close(ours, expected, check_device=False)
