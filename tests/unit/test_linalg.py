"""The factorisations' arguments, their CPU path, and the choice of their kernels."""

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100, TARGETS
from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.jit.render import render
from convkern.ops.linalg.problem import Eigh, Qr
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from convkern.tuning.options import Options
from tests.guarded import Guarded
from tests.linalg_cases import PLACEMENTS, check_eigh, check_qr, hard_batch, normal, with_junk

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def dense(*shape, dtype=DType.FLOAT32):
    return Tensor.dense("a", dtype, shape)


def program_of(problem, target=H100, **options):
    return heuristic.choose(problem, target, Options(**options))[1]


@each_dtype
@pytest.mark.parametrize(("n", "uplo"), [(1, "L"), (5, "U"), (65, "L")])
def test_eigh_of_hard_matrices(n, uplo, dtype):
    a = with_junk(hard_batch(n, n, dtype), uplo)
    result = ck.eigh(a, uplo)
    check_eigh(a, result.eigenvalues, result.eigenvectors, uplo)
    check_eigh(a, ck.eigvalsh(a, UPLO=uplo.lower()), uplo=uplo)


@each_dtype
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize("shape", [(7, 4), (4, 70)])
def test_qr_of_hard_matrices(shape, mode, dtype):
    a = hard_batch(*shape, dtype)
    before = a.copy()
    check_qr(a, ck.qr(a, mode), mode)
    np.testing.assert_array_equal(a, before)


@each_dtype
def test_qr_keeps_the_digits_of_a_small_column_beside_a_huge_one(dtype):
    a = np.diag(np.array([1e34, 1.2345678e-37], dtype))
    np.testing.assert_array_equal(ck.qr(a, "r"), a)


@each_dtype
def test_qr_of_entries_near_the_largest_number(dtype):
    small, top = np.array([[3, 1], [2, -3]], dtype) / 4, np.finfo(dtype).maxexp
    q, r = ck.qr(np.stack([np.ldexp(small, top), small]))
    np.testing.assert_array_equal(q[0], q[1])
    np.testing.assert_array_equal(r[0], np.ldexp(r[1], top))
    np.testing.assert_allclose(q[1] @ r[1], small, rtol=1e-6)


@pytest.mark.parametrize("name", PLACEMENTS)
def test_views_give_numpys_results(name):
    guarded = Guarded(normal((2, 3, 4, 4)), PLACEMENTS[name])
    a = guarded.view(guarded.memory)
    for ours, theirs in (ck.eigh(a), np.linalg.eigh(a)), (ck.qr(a), np.linalg.qr(a)):
        assert ours._fields == theirs._fields
        np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 3, 0), (2, 0, 3), (3, 3)])
def test_empty_and_lone_matrices(shape):
    a = normal(shape)
    for mode in ("reduced", "complete", "r"):
        check_qr(a, ck.qr(a, mode), mode)
    if shape[-1] == shape[-2]:
        check_eigh(a, *ck.eigh(a))


def test_a_lone_matrix_that_is_not_finite_gives_nan():
    a = np.full((2, 2), np.inf)
    assert all(np.isnan(each).all() for each in (*ck.eigh(a), *ck.qr(a)))


def test_a_plan_gives_both_results():
    a = normal((2, 4, 3))
    np.testing.assert_equal(ck.plan(ck.qr, a, "complete")(-a), ck.qr(-a, "complete"))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ck.eigh, [np.ones((4, 2, 3))], ValueError, r"square .* \(4, 2, 3\)"),
        (ck.eigvalsh, [np.ones(3)], ValueError, r"at least 2 axes, not shape \(3,\)"),
        (ck.eigh, [np.eye(2), "lower"], ValueError, "UPLO .* 'lower'"),
        (ck.eigh, [np.eye(2), True], TypeError, "UPLO .* True"),
        (ck.eigh, [np.eye(2, dtype=np.float16)], TypeError, "float32 or float64, not float16"),
        (ck.qr, [np.eye(2, dtype=np.complex64)], TypeError, "complex64"),
        (ck.qr, [np.eye(2, dtype=np.int32)], TypeError, "int32"),
        (ck.qr, [np.eye(2), "raw"], ValueError, "mode .* 'raw'"),
        (ck.qr, [None], TypeError, "a must be"),
    ],
)
def test_bad_arguments(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)


@pytest.mark.parametrize(
    ("function", "shape", "limit"),
    [(ck.eigh, (65, 65), "64x64"), (ck.qr, (513, 2), "512x64"), (ck.qr, (2, 65), "512x64")],
)
def test_a_gpu_refuses_larger_matrices(function, shape, limit):
    with pytest.raises(ValueError, match=rf"limit is {limit}: use cupy\.linalg"):
        program_of(call_of(function, np.ones(shape)).describe().problem)


@pytest.mark.parametrize("target", TARGETS.values(), ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT64])
def test_every_candidate_fits_the_gpu(target, dtype):
    problems = [Eigh(dense(9, n, n, dtype=dtype), False, True) for n in range(1, 65)]
    for m, n in (1, 1), (1, 64), (33, 33), (129, 63), (257, 31), (512, 1), (512, 64):
        problems += (Qr(dense(9, m, n, dtype=dtype), mode) for mode in ("complete", "r"))
    for problem in problems:
        algorithms = heuristic.candidates(problem, target, Options())
        assert algorithms, problem
        for algorithm in algorithms:
            (launch,) = algorithm.build(problem, target).launches
            assert launch.shared_bytes <= target.block_shared_bytes
            assert launch.threads <= 1024


def test_batches_share_their_kernels():
    shapes = [(count, 16, 16) for count in range(1, 20_000, 499)] + [(3, 5, 7, 16, 16), (16, 16)]
    for describe in (lambda a: Eigh(a, False, True), lambda a: Qr(a, "reduced")):
        launches = (program_of(describe(dense(*shape))).launches[0] for shape in shapes)
        algorithms = heuristic.candidates(describe(dense(16, 16)), H100, Options())
        assert len({render(launch).source for launch in launches}) <= len(algorithms) < 10


def test_reflections_that_overflow_shared_memory_need_workspace():
    problem = Qr(dense(1000, 512, 64, dtype=DType.FLOAT64), "r")
    assert 0 < program_of(problem).workspace_bytes < 64 << 20
    with pytest.raises(ValueError, match="bytes of workspace, but workspace_limit is 0"):
        program_of(problem, workspace_limit=0)


def test_offsets_past_31_bits_are_wide():
    sizes = {count: Qr(dense(count, 512, 2), "complete") for count in (1000, 10_000)}
    assert [program_of(each).launches[0].wide for each in sizes.values()] == [False, True]
