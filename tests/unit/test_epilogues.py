"""Epilogues on NumPy arrays, and what tracing makes of them."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from convkern.arch.target import H100
from convkern.jit.render import lower
from convkern.ops.fusion import traced
from convkern.ops.public import call_of
from convkern.profiler import peers
from convkern.tuning import heuristic, records
from convkern.tuning.options import Options
from tests.cases import normal
from tests.epilogue_cases import LAYERS, assert_close, random_case

X, W, SCALE, SKIP = normal(0, x=(2, 3, 6, 7), w=(5, 3, 3, 3), s=(5, 1, 1), k=(2, 5, 4, 5)).values()
AXES = 0, 2, 3


def described(epilogue, *operands, x=X, w=W, **settings):
    call = traced(call_of(ck.conv2d, x, w, epilogue=epilogue, operands=operands, **settings))
    return call, call.describe()


def sources(epilogue, *operands):
    problem = described(epilogue, *operands)[1].problem
    program = heuristic.choose(problem, H100, Options(precision="ieee"))[1]
    return [kernel.source for kernel in lower(program).kernels]


@pytest.mark.parametrize("name", LAYERS)
def test_random_epilogues_on_the_cpu(name):
    for seed in range(3):
        case = random_case(name, seed)
        arguments = case.arguments(memories := case.memories())
        assert case.function(**arguments) is arguments["out"]
        case.check(memories)
        for result, expected in zip(
            case.function(**arguments | {"out": None}), case.expected, strict=True
        ):
            assert_close(result, expected)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_on_numpy_arrays_the_function_is_simply_called(dtype):
    x, w, bias, calls = X.astype(dtype), W.astype(dtype), SCALE.ravel().astype(dtype), []

    def epilogue(y, number):
        calls.append((type(y), y.dtype, number))
        return np.sort(y)

    result = ck.conv2d(x, w, bias, activation="relu", epilogue=epilogue, operands=(3,))
    wide = np.float64 if dtype is np.float64 else np.float32
    assert calls == [(np.ndarray, wide, 3)]
    y = ck.conv2d(*(each.astype(wide) for each in (x, w, bias)), activation="relu")
    np.testing.assert_allclose(result, np.sort(y), atol=1e-5)


TYPED = {
    "a weak float": lambda y, s: y.astype(np.float16) * 2.5,
    "a strong float": lambda y, s: y * np.float64(2),
    "two halves": lambda y, s: y.astype(np.float16) + s.astype(bfloat16),
    "an integer and a float": lambda y, s: y.astype(np.int8) * 0.5,
    "a mask": lambda y, s: (y > s) | (y < 0),
    "a mask and an integer": lambda y, s: (y > s) * 3,
    "where of numbers": lambda y, s: np.where(y > 0, 1, 0.5),
    "where of a half": lambda y, s: np.where(y > 0, y.astype(np.float16), 0.5),
    "clip of an integer": lambda y, s: np.clip(y.astype(np.int16), None, 2.5),
    "a root of bytes": lambda y, s: np.sqrt(y.astype(np.uint8)),
    "a count": lambda y, s: (y > 0).sum(AXES),
    "a share": lambda y, s: np.mean(y > 0, axis=(0, -1, -2), keepdims=True),
    "a variance of halves": lambda y, s: y.astype(np.float16).var(AXES),
    "an operand's type": lambda y, s: y.astype(np.float64).astype(s.dtype) / y.shape[1],
}


@pytest.mark.parametrize("name", TYPED)
def test_a_result_has_the_type_and_shape_that_numpy_gives(name):
    with np.errstate(all="ignore"):
        expected = TYPED[name](SKIP, SCALE)
    result = described(TYPED[name], SCALE)[1].result
    assert (result.dtype.label, result.shape) == (expected.dtype.name, expected.shape)


def test_new_lambdas_and_other_numbers_need_no_other_kernel():
    def scaled(factor, array):
        return lambda y, shift: np.maximum(y * factor * array + shift, 0)

    (first, _), (second, _) = described(scaled(1.0, SCALE), 0), described(scaled(-3, SKIP), 5)
    assert first.operation is second.operation
    assert (first.scalars, second.scalars) == ((1, 0, 0), (-3, 5, 0))
    assert first.arrays[-2] is SCALE and second.arrays[-2] is SKIP
    assert sources(scaled(1.0, SCALE), 0) == sources(scaled(7.5, SCALE + 1), -2)


def in_place(y, s):
    s += 1
    return y


KEPT = []
REFUSED = {
    "branches": lambda y, s: y if y > 0 else -y,
    "branches on a value": lambda y, s: max(y, 0),
    "np.sort": lambda y, s: np.sort(y),
    "np.cumsum": lambda y, s: np.cumsum(y, 1),
    "spacing": lambda y, s: np.spacing(y),
    "matmul": lambda y, s: y @ y,
    "maximum.reduce": lambda y, s: np.maximum.reduce(y),
    "add with where=": lambda y, s: np.add(y, s, where=True),
    r"\.max": lambda y, s: y.max(AXES),
    "those of math": lambda y, s: math.exp(y),
    "indexing": lambda y, s: y[0],
    "complex64": lambda y, s: y.astype(np.complex64),
    "not complex": lambda y, s: y * 1j,
    "power on int32": lambda y, s: y.astype(np.int32) ** 5,
    "writes to an operand": in_place,
    r"goes on from a \.mean": lambda y, s: y - y.mean(AXES, keepdims=True),
    r"goes on from a \.var": lambda y, s: np.sqrt(y.var(AXES)),
    r"axis=\(0, 1\).*\(0, 2, 3\)": lambda y, s: y.sum((0, 1)),
    "axis=None": lambda y, s: y.mean(),
    r"returns an array of shape \(5, 1, 1\)": lambda y, s: s * 2,
    "not NoneType": lambda y, s: None,
    "1 to 4 arrays, not 5": lambda y, s: (y,) * 5,
    "sums int64": lambda y, s: y.astype(np.int64).sum(AXES),
    "an earlier call": lambda y, s: KEPT.append(y) or y + KEPT[0],
    r"array 1, of shape \(3,\), does not broadcast": lambda y, s: y + np.ones(3),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_traced_is_named(cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        for _ in range(2):
            described(REFUSED[cause], SCALE)


def both(y, *_):
    return y, y.sum(AXES)


OUT, SUMS = np.zeros_like(SKIP), np.zeros(5, np.float32)
BAD_CALLS = {
    r"operands\[1\], of shape \(5, 1\), does not broadcast": dict(operands=(1, np.ones((5, 1)))),
    r"operands\[0\], of shape \(3, 2, 5, 4, 5\)": dict(operands=(np.ones((3, *SKIP.shape)),)),
    "operands must be a tuple, not ndarray": dict(operands=SCALE),
    "list": dict(operands=([1.0],)),
    "epilogue must be a function": dict(epilogue="relu"),
    "function of y and the operands, not None": dict(epilogue=None, operands=(1,), out=OUT),
    "a tuple of 2 arrays": dict(out=OUT),
    r"out\[1\] has dtype float64": dict(out=(OUT, np.zeros(5))),
    r"out\[1\] must have shape \(5,\)": dict(out=(OUT, SUMS[1:])),
    r"out\[1\] is read-only": dict(out=(OUT, np.broadcast_to(SUMS, 5))),
    "the same array": dict(epilogue=lambda y: (y, -y), out=(OUT, OUT)),
    "x has dtype int32": dict(x=X.astype(np.int32)),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_a_bad_call_is_refused_before_anything_is_written(cause):
    arguments = dict(x=X, w=W, epilogue=both, out=(OUT, SUMS)) | BAD_CALLS[cause]
    with pytest.raises((TypeError, ValueError), match=cause):
        ck.conv2d(**arguments)
    with pytest.raises((TypeError, ValueError), match=cause):
        traced(call_of(ck.conv2d, **arguments)).describe()
    assert not OUT.any() and not SUMS.any()


def test_a_plan_takes_operands_anew():
    y, offsets = ck.conv2d(X, W), [1.0]
    plan = ck.plan(ck.conv2d, X, W, epilogue=lambda y, s: y * s + offsets[0], operands=(SCALE,))
    offsets[0] = 2.0
    np.testing.assert_array_equal(plan(X, W, operands=(-SCALE,)), y * -SCALE + 2)
    with pytest.raises(TypeError, match="takes 1 operands, got 0"):
        plan(X, W)
    of_numbers = ck.plan(ck.conv2d, X, W, epilogue=np.multiply, operands=(3,))
    np.testing.assert_array_equal(of_numbers(X, W), 3 * y)


def test_each_epilogue_has_a_tuning_record_of_its_own(monkeypatch):
    monkeypatch.setattr("convkern.jit.compiler.compiler_version", lambda: "NVRTC 13.0.88")
    epilogues = np.exp, np.tanh, both, lambda y: y * 2, lambda y: y * 3
    subjects = (records.subject_of(described(e)[1].problem, H100, "auto") for e in epilogues)
    *distinct, last = map(records.key_of, subjects)
    assert len({*distinct}) == 4 and last == distinct[-1]


def test_reductions_say_that_they_need_a_workspace():
    with pytest.raises(ValueError, match="needs 1792 bytes of workspace"):
        heuristic.choose(described(both)[1].problem, H100, Options(workspace_limit=0))


def test_the_peer_runs_the_same_epilogue():
    def epilogue(y, scale, skip):
        z = np.where(skip > 0, y * scale, 0.5) ** 2 + np.maximum(y, 0)
        return z.astype(np.float16), z.var(AXES, ddof=1), (z > 1).sum(AXES)

    call, description = described(epilogue, SCALE, SKIP, activation="silu")
    arrays = dict(zip(call.operation.arrays, call.arrays, strict=True))
    results = peers.prepare(description.problem, arrays, call.scalars)()
    wanted = epilogue(ck.conv2d(X, W, activation="silu"), SCALE, SKIP)
    for result, expected in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result, expected, rtol=2e-3, atol=1e-5, strict=True)
