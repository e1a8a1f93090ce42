"""The factorisations' kernels, built for the CPU, against float64."""

from dataclasses import replace

import numpy as np
import pytest

import convkern as ck
from convkern.ops.public import call_of
from convkern.tuning import heuristic, shortlist
from convkern.tuning.check import Judge
from convkern.tuning.options import Options
from convkern.tuning.progress import silent
from convkern.tuning.search import QUICK, search
from tests.candidates import candidates_for
from tests.emulated.emulator import SMALL, emulate, run
from tests.emulated.test_search import EmulatedGpu
from tests.guarded import Guarded, garbage
from tests.linalg_cases import PLACEMENTS, check_eigh, check_qr, hard_batch, normal, with_junk

F32, F64 = np.float32, np.float64


@pytest.mark.parametrize(
    ("n", "dtype", "uplo", "turn"),
    [
        (1, F32, "L", 0),
        (3, F32, "U", 0),
        (11, F64, "L", 1),
        (32, F32, "L", 0),
        (33, F32, "U", 0),
        (64, F32, "L", 1),
    ],
)
def test_eigh_of_hard_matrices(n, dtype, uplo, turn):
    a = with_junk(hard_batch(n, n, dtype)[:: 1 if n < 64 else 3], uplo)
    algorithm = candidates_for(SMALL, ck.eigh, a)[turn]
    check_eigh(a, *emulate(ck.eigh, a, uplo, pick=algorithm), uplo)


def test_eigvalsh_keeps_the_digits_of_a_faint_block():
    a = np.zeros((12, 12), F32)
    a[:6, :6], a[6:, 6:] = normal((6, 6)) + 9 * np.eye(6), 1e-9 * normal((6, 6), seed=1)
    np.testing.assert_allclose(emulate(ck.eigvalsh, a), np.linalg.eigvalsh(F64(a)), rtol=1e-4)


@pytest.mark.parametrize(
    ("m", "n", "dtype", "mode", "turn"),
    [
        (3, 3, F32, "reduced", 0),
        (5, 13, F64, "complete", 1),
        (16, 16, F32, "r", -1),
        (37, 6, F32, "complete", 4),
        (300, 20, F32, "reduced", 0),
    ],
)
def test_qr_of_hard_matrices(m, n, dtype, mode, turn):
    a = hard_batch(m, n, dtype)[:: 1 if m < 100 else 3]
    algorithm = candidates_for(SMALL, ck.qr, a, mode)[turn]
    check_qr(a, emulate(ck.qr, a, mode, pick=algorithm), mode)


def test_qr_with_its_reflections_in_the_workspace():
    a, cramped = normal((40, 40, 9), F64), replace(SMALL, block_shared_bytes=1024)
    a[[0, 1], -1, -1] = np.nan
    problem = call_of(ck.qr, a).describe().problem
    algorithm, program = heuristic.choose(problem, cramped, Options())
    assert program.workspace_bytes
    check_qr(a, emulate(ck.qr, a, target=cramped, pick=algorithm))


def test_qr_is_lapacks_whatever_the_scale_of_a_column():
    a = normal((4, 6, 4))
    a[1] = np.triu(a[1])
    a[2] = np.triu(a[2]) + 1e-36 * a[2]
    a[3] *= F32([1e30, 1e-30, 1, 1e-20])
    (q, r), expected = emulate(ck.qr, a), np.linalg.qr(a)
    scales = abs(a).max(-2, keepdims=True)
    np.testing.assert_allclose(q, expected.Q, atol=1e-5)
    np.testing.assert_allclose(r / scales, expected.R / scales, atol=1e-5)


@pytest.mark.parametrize("name", list(PLACEMENTS)[1:3])
def test_views(name):
    guarded = Guarded(normal((2, 3, 5, 5)), PLACEMENTS[name])
    a = guarded.view(guarded.memory)
    check_eigh(a, *emulate(ck.eigh, a))
    check_qr(a, emulate(ck.qr, a))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 3, 0), (2, 0, 3)])
def test_empty_arrays(shape):
    a = normal(shape)
    check_qr(a, emulate(ck.qr, a, "complete"), "complete")
    if shape[-1] == shape[-2]:
        check_eigh(a, *emulate(ck.eigh, a))


@pytest.mark.parametrize(
    ("function", "setting"), [(ck.eigh, "U"), (ck.eigvalsh, "L"), (ck.qr, "reduced"), (ck.qr, "r")]
)
def test_the_searchs_check_finds_a_spoilt_result(function, setting):
    a = np.tanh(normal((3, 3, 3)))
    problem, results = call_of(function, a, setting).describe().problem, function(a, setting)
    names, check = [each.name for each in problem.outputs], Judge(problem, SMALL, None)
    arrays = dict(zip(names, results if len(names) > 1 else [results], strict=True))

    def fault(**changes):
        verdict = garbage(check.verdict_bytes)
        run(check.program, {"a": a, "verdict": verdict} | arrays | changes, writable=["verdict"])
        return check.fault(verdict.tobytes())

    assert fault() is None
    for name, right in arrays.items():
        for error, message in (1e-3, "wrong"), (np.nan, "unwritten"):
            spoilt = right.copy()
            spoilt.flat[-1] += error
            assert message in fault(**{name: spoilt})


def test_a_search_passes_a_right_kernel_and_drops_an_idle_one():
    problem = call_of(ck.qr, normal((3, 3, 3))).describe().problem
    right = shortlist.shortlist(problem, SMALL, Options())[0]
    idle = right._replace(program=replace(right.program, launches=()))
    with pytest.warns(RuntimeWarning, match="54 of 54 elements are unwritten"):
        passed = search(problem, None, [right, idle], QUICK, EmulatedGpu(["q", "r"]), silent)
    assert [each.candidate for each in passed] == [right]
