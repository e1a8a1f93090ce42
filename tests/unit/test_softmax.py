"""Softmax and its kin on NumPy arrays, and the checks of their arguments."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.jit import host_compiler
from convkern.jit.cache import KERNELS
from convkern.ops.public import call_of
from convkern.ops.softmax import native
from tests.softmax_cases import VIEWS, case_of, hard_logits, normal, view_case

BUILDS = [
    (ck.softmax, np.float32),
    (ck.softmax_grad, np.float32),
    (ck.log_softmax_grad, np.float64),
    (ck.softmax_grad, np.float16),
    (ck.log_softmax, bfloat16),
]
"""Each is one compilation."""
SHAPES = {
    "rows": ((13, 100), 1),
    "short rows": ((70, 5), 1),
    "rows in chunks": ((11, 33_001), 1),
    "inner axis": ((3, 40, 215), 1),
    "inner axis in chunks": ((1100, 70), 0),
    "two lines side by side": ((11, 50, 2), 1),
}


def check(case):
    memories = case.memories()
    arguments = case.arguments(memories)
    assert case.function(**arguments) is arguments["out"]
    case.check(memories)


def with_compiler(monkeypatch, command):
    monkeypatch.setenv("CC", command)
    for name in ("_kernel", "_pool"):
        monkeypatch.setattr(native, name, cache(getattr(native, name).__wrapped__))


@pytest.mark.parametrize(("function", "dtype"), BUILDS)
def test_hard_lines_and_views_in_c_and_in_numpy(function, dtype, monkeypatch):
    cases = [view_case(name, function, dtype) for name in VIEWS]
    cases += [case_of(function, hard_logits(*each, dtype), each[1]) for each in SHAPES.values()]
    problem = call_of(function, **cases[0].arguments()).describe().problem
    assert native.kernel_for(problem), "the tests need a C compiler"
    for case in cases:
        check(case)
    with_compiler(monkeypatch, "no-such-compiler")
    assert native.kernel_for(problem) is None
    for case in cases:
        check(case)


def test_every_float16_is_widened_and_rounded_as_numpy_does():
    y = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    ones = np.ones_like(y)
    with np.errstate(all="ignore"):
        wide = np.float32(y)
        np.testing.assert_array_equal(ck.softmax_grad(y, ones), np.float16(wide * (1 - wide)))


@pytest.mark.parametrize("shape", [(600, 1000), (3, 200_000), (40_000, 17)])
@pytest.mark.parametrize("axis", [0, 1])
def test_any_number_of_threads_gives_the_same_bits(shape, axis, monkeypatch):
    x, results = normal(shape), []
    for threads in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(ck.softmax(x, axis))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0].sum(axis, float), 1, rtol=1e-6)


def test_callers_in_many_threads_share_the_helpers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    x = normal((4, 120, 1000))
    expected = ck.softmax(x)
    with ThreadPoolExecutor(4) as callers:
        for turn, y in enumerate(callers.map(ck.softmax, [*x] * 25)):
            np.testing.assert_array_equal(y, expected[turn % 4])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_does_not_wait_for_its_parents_helpers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    x = normal((300, 1000))
    expected = ck.softmax(x)
    with multiprocessing.get_context("fork").Pool(1) as child:
        np.testing.assert_array_equal(child.apply_async(ck.softmax, [x]).get(60), expected)


def test_a_failing_compiler_is_a_warning(monkeypatch):
    with_compiler(monkeypatch, "false")
    with pytest.warns(RuntimeWarning, match="computes with NumPy"):
        check(view_case("one line", ck.softmax))


def test_a_library_comes_from_the_cache_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path))
    run, commands = host_compiler._run, []
    monkeypatch.setattr(host_compiler, "_run", lambda *a: commands.append(a[0]) or run(*a))

    def compilations():
        assert host_compiler.library("int answer(void) { return 42; }").answer() == 42
        return sum("-shared" in command for command in commands)

    assert [compilations(), compilations()] == [1, 1]
    (entry,) = KERNELS.entries()
    entry.path.write_bytes(entry.path.read_bytes()[:-100])
    assert compilations() == 2


def test_out_may_be_an_input_or_overlap_one():
    check(case_of(ck.softmax, normal((3, 40_000)), output="x"))
    check(case_of(ck.softmax_grad, normal((9, 50)), 0, output="dy"))
    memory = normal((21, 20))
    expected = ck.softmax(memory[:-1], 0)
    np.testing.assert_array_equal(ck.softmax(memory[:-1], 0, out=memory[1:]), expected)
    square = memory[1:]
    expected = ck.softmax(square)
    np.testing.assert_allclose(ck.softmax(square, out=square.T), expected, rtol=1e-6)


def test_the_result_has_the_memory_order_of_x_or_of_dy():
    plain = normal((2, 3, 4, 5))
    last = normal((2, 4, 5, 3)).transpose(0, 3, 1, 2)
    assert ck.softmax(last, 1).strides == ck.softmax_grad(plain, last, 1).strides == last.strides
    ones = np.broadcast_to(np.float32(1), last.shape)
    assert ck.softmax_grad(last, ones, 1).strides == last.strides


def test_swapped_and_misaligned_arrays():
    x = normal((5, 70))
    misaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    misaligned[...] = x
    for odd in (misaligned, x.astype(x.dtype.newbyteorder())):
        np.testing.assert_allclose(ck.softmax(odd), ck.softmax(x), rtol=1e-6)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0,)])
def test_an_empty_array_gives_an_empty_result(shape):
    assert ck.log_softmax(np.ones(shape)).shape == shape


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ck.softmax, (X, 2), ValueError, r"axis 2 is out of range for x, of shape \(2, 3\)"),
        (ck.log_softmax, (X, -3), ValueError, "axis -3 is out of range"),
        (ck.softmax, (np.ones(()),), ValueError, r"of shape \(\)"),
        (ck.softmax, (X, None), TypeError, "axis must be an integer, not None"),
        (ck.softmax, (X, True), TypeError, "not True"),
        (ck.softmax, (X, (0, 1)), TypeError, r"not \(0, 1\)"),
        (ck.softmax, (X.astype(int),), TypeError, "x has dtype int64"),
        (ck.softmax, ([1.0, 2.0],), TypeError, "x must be a CUDA array or a NumPy array"),
        (ck.softmax_grad, (X, None), TypeError, "dy must be"),
        (ck.softmax_grad, (X, X[0]), ValueError, r"dy must have shape \(2, 3\)"),
        (ck.log_softmax_grad, (X, np.float64(X)), TypeError, "dy has dtype float64"),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_written(function, arguments, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        function(*arguments, out=out if np.shape(arguments[0]) == X.shape else None)
    assert not out.any()


def test_a_plan_takes_the_arrays_alone():
    x = normal((4, 6))
    plan = ck.plan(ck.log_softmax, x, axis=0)
    np.testing.assert_array_equal(plan(x), ck.log_softmax(x, 0))
    with pytest.raises(ValueError, match="the plan is for"):
        plan(x[1:])
