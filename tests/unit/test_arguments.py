"""Bad arguments raise errors that name them before anything is written, and good ones agree."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import convkern as ck
from convkern.ir.dtype import DType
from convkern.ir.tensor import Tensor
from convkern.ops.conv.describe import fprop
from convkern.ops.matmul.describe import describe_matmul
from convkern.runtime.libraries.foreign import Writable


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def overlapping(shape, strides):
    """A writable view, with strides in elements."""
    return as_strided(ones(1000), shape, [4 * stride for stride in strides])


def assert_refused(function, valid, change, error, message):
    """The valid call works, and with the change it fails and leaves `out` as it was."""
    arguments = {**valid, "out": np.full_like(function(**valid), 7), **change}
    before = arguments["out"].copy()
    with pytest.raises(error, match=message):
        function(**arguments)
    np.testing.assert_array_equal(arguments["out"], before)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": ones(4, 4)}, ValueError, r"x must have 3 or 4 axes.*\(4, 4\)"),
        ({"w": ones(4, 3, 3)}, ValueError, r"w must have 4 axes.*\(4, 3, 3\)"),
        ({"w": ones(6, 4, 3, 3, dtype=np.float16)}, TypeError, "w has dtype float16.*float32"),
        ({"x": ones(2, 4, 4, 4, dtype=np.int32)}, TypeError, r"\bx\b.*int32"),
        ({"w": ones(6, 3, 3, 3)}, ValueError, "w has 3 channels.*4 channels of x"),
        ({"w": ones(6, 4, 0, 3)}, ValueError, r"w must not be empty.*\(0, 3\)"),
        ({"w": ones(6, 4, 3, 5)}, ValueError, r"w, of size \(3, 5\).*larger than x"),
        ({"dilation": 2, "stride": 2}, ValueError, "dilation=2.*larger than x"),
        ({"stride": 0}, ValueError, "stride.*not 0"),
        ({"stride": (1, -1)}, ValueError, r"stride \(1, -1\)"),
        ({"stride": (1, 1, 1)}, ValueError, r"stride.*\(1, 1, 1\)"),
        ({"stride": 2**31}, ValueError, "stride.*2147483648"),
        ({"stride": 1.0}, TypeError, r"stride.*1\.0"),
        ({"stride": True}, TypeError, "stride.*True"),
        ({"stride": (1, True)}, TypeError, "stride.*True"),
        ({"stride": None}, TypeError, "stride.*None"),
        ({"dilation": 0}, ValueError, "dilation.*not 0"),
        ({"dilation": "1"}, TypeError, "dilation.*'1'"),
        ({"groups": 0}, ValueError, "groups.*not 0"),
        ({"groups": 1.0}, TypeError, r"groups.*1\.0"),
        ({"groups": 3}, ValueError, "groups=3.*4 channels of x"),
        ({"groups": 4}, ValueError, "groups=4.*6 filters of w"),
        ({"groups": 2}, ValueError, "w has 4 channels.*groups=2"),
        ({"padding": -1}, ValueError, "padding.*-1"),
        ({"padding": ((0, 0), (0, -1))}, ValueError, "padding.*-1"),
        ({"padding": (1, 1, 1, 1)}, ValueError, r"padding.*\(1, 1, 1, 1\)"),
        ({"padding": ((1, 1, 1), 1)}, ValueError, r"padding.*\(1, 1, 1\)"),
        ({"padding": 2**31}, ValueError, "padding.*2147483648"),
        ({"padding": "full", "dilation": 2**30}, ValueError, "padding='full'.*2147483648"),
        ({"padding": False}, TypeError, "padding.*False"),
        ({"padding": "SAME"}, ValueError, "padding.*'SAME'"),
        ({"layout": "NCW"}, ValueError, "layout.*'NCW'"),
        ({"layout": None}, TypeError, "layout.*None"),
        ({"activation": "tanh"}, ValueError, "activation.*'tanh'"),
        ({"activation": np.tanh}, TypeError, "activation.*tanh"),
        ({"bias": ones(1)}, ValueError, r"bias.*\(6,\).*\(1,\)"),
        ({"bias": ones(6, dtype=np.float64)}, TypeError, "bias.*float64"),
        ({"residual": ones(6, 2, 2)}, ValueError, r"residual.*\(6, 2, 2\)"),
        ({"residual": ones(2, 6, 2, 2, dtype=np.float16)}, TypeError, "residual.*float16"),
        ({"out": ones(2, 6, 2, 3)}, ValueError, r"out.*\(2, 6, 2, 3\)"),
        ({"out": ones(2, 6, 2, 2, dtype=np.float64)}, TypeError, "out.*float64"),
        ({"out": overlapping((2, 6, 2, 2), (0, 4, 2, 1))}, ValueError, "out.*overlap"),
        ({"out": overlapping((2, 6, 2, 2), (24, 3, 2, 1))}, ValueError, "out.*overlap"),
    ],
)
def test_conv2d_refuses(change, error, message):
    valid = {"x": ones(2, 4, 4, 4), "w": ones(6, 4, 3, 3)}
    assert_refused(ck.conv2d, valid, change, error, message)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": ones(2, 4, 1, 8)}, ValueError, r"x must have 2 or 3 axes.*\(2, 4, 1, 8\)"),
        ({"w": ones(6, 4, 1, 3)}, ValueError, r"w must have 3 axes.*\(6, 4, 1, 3\)"),
        ({"w": ones(6, 4, 9)}, ValueError, r"w, of size \(9,\).*larger than x"),
        ({"stride": (1, 1)}, ValueError, r"stride.*\(1, 1\)"),
        ({"padding": (1, 1, 1)}, ValueError, r"padding.*\(1, 1, 1\)"),
        ({"padding": ((0, 0), (1, 1))}, TypeError, r"padding.*\(0, 0\)"),
        ({"layout": "NCHW"}, ValueError, "layout.*'NCHW'"),
    ],
)
def test_conv1d_refuses(change, error, message):
    assert_refused(ck.conv1d, {"x": ones(2, 4, 8), "w": ones(6, 4, 3)}, change, error, message)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": ones(2, 3, dtype=np.float64)}, TypeError, "a must have dtype float32.*float64"),
        ({"c": ones(2, 4, dtype=np.float16)}, TypeError, "c must have dtype float32.*float16"),
        ({"a": ones(1, 2, 3)}, ValueError, r"a must have 2 axes.*\(1, 2, 3\)"),
        ({"b": ones(3)}, ValueError, r"b must have 2 axes.*\(3,\)"),
        ({"b": ones(5, 4)}, ValueError, r"\(2, 3\).*\(5, 4\)"),
        ({"trans_b": True}, ValueError, "3 against 4"),
        ({"trans_a": 0}, TypeError, "trans_a.*0"),
        ({"trans_b": "N"}, TypeError, "trans_b.*'N'"),
        ({"c": ones(1, 2, 4)}, ValueError, r"c must broadcast.*\(1, 2, 4\)"),
        ({"c": ones(2), "beta": 0}, ValueError, r"c must broadcast.*\(2,\)"),
        ({"out": ones(4, 2)}, ValueError, r"out.*\(4, 2\)"),
        ({"out": overlapping((2, 4), (1, 1))}, ValueError, "out.*overlap"),
    ],
)
def test_sgemm_refuses(change, error, message):
    assert_refused(ck.sgemm, {"a": ones(2, 3), "b": ones(3, 4)}, change, error, message)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": ones()}, ValueError, r"a must have at least 1 axis.*\(\)"),
        ({"b": ones()}, ValueError, r"b must have at least 1 axis.*\(\)"),
        ({"b": ones(3, 4, dtype=np.float64)}, TypeError, "b has dtype float64.*float32"),
        ({"b": ones(4)}, ValueError, "3 against 4"),
        ({"b": ones(1, 4)}, ValueError, "3 against 1"),
        ({"b": ones(2, 3, 4)}, ValueError, r"batch axes.*\(5, 2, 3\).*\(2, 3, 4\)"),
        ({"out": ones(2, 4)}, ValueError, r"out.*\(5, 2, 4\).*\(2, 4\)"),
        ({"out": ones(5, 2, 4, dtype=np.float16)}, TypeError, "out.*float16"),
    ],
)
def test_matmul_refuses(change, error, message):
    assert_refused(ck.matmul, {"a": ones(5, 2, 3), "b": ones(3, 4)}, change, error, message)


def test_numpy_scalars_and_lists_are_accepted():
    x, w = ones(1, 4, 6, 6), ones(2, 2, 3, 3)
    np.testing.assert_array_equal(
        ck.conv2d(x, w, None, [np.int64(2), 1], [[0, 1], np.uint8(2)], np.int32(2), np.int8(2)),
        ck.conv2d(x, w, None, (2, 1), ((0, 1), (2, 2)), 2, 2),
    )
    assert ck.sgemm(ones(3, 2), ones(3, 4), trans_a=np.True_).shape == (2, 4)


def tensor(name, *shape):
    return Tensor.dense(name, DType.FLOAT32, shape)


def convolution(x, w, layout):
    return fprop(2, x, w, None, None, None, 1, 0, 1, 1, layout, None).problem


def test_one_convolution_is_one_problem_however_it_is_passed():
    x, w = tensor("x", 1, 5, 6, 4), tensor("w", 8, 1, 1, 4)
    problem = convolution(x, w, "NHWC")
    assert problem == convolution(tensor("x", 5, 6, 4), w, "NHWC")
    assert problem == convolution(replace(x, strides=(99, 24, 4, 1)), w, "NHWC")
    assert problem == convolution(x.transpose(0, 3, 1, 2), tensor("w", 8, 4, 1, 1), "NCHW")


def test_one_product_is_one_problem_however_it_is_passed():
    a, b = tensor("a", 1, 1, 3), tensor("b", 2, 3, 4)
    problem = describe_matmul(a, b, None).problem
    assert problem.a.strides == (0, 3, 1)
    assert problem == describe_matmul(replace(a, strides=(7, 9, 1)), b, None).problem
    assert problem == describe_matmul(tensor("a", 3), b, None).problem


def test_a_library_whose_import_is_blocked_is_not_asked(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(TypeError, match="must be a CUDA array or a NumPy array, got Unseen"):
        ck.matmul(type("Unseen", (), {})(), np.ones(2))


@pytest.mark.parametrize(
    "setting",
    [
        {"padding": [1, 2]},
        {"padding": [[1, 0], [2, 3]]},
        {"padding": 1},
        {"stride": [2, 1]},
        {"dilation": [1, 2]},
        {"groups": 1},
    ],
    ids=str,
)
def test_a_setting_may_be_a_numpy_array(setting):
    x, w = np.random.default_rng(0).standard_normal((2, 3, 3, 9, 9))
    w, as_arrays = w[..., :3, :3], {name: np.array(value) for name, value in setting.items()}
    y = ck.conv2d(x, w, **setting)
    np.testing.assert_array_equal(ck.conv2d(x, w, **as_arrays), y)
    np.testing.assert_array_equal(
        ck.conv2d_grad_input(np.array(x.shape), w, y, **as_arrays),
        ck.conv2d_grad_input(x.shape, w, y, **setting),
    )
    np.testing.assert_array_equal(
        ck.conv_transpose2d(x, w, output_padding=np.zeros(2, int), **as_arrays),
        ck.conv_transpose2d(x, w, **setting),
    )


def test_a_plan_keeps_the_values_that_a_setting_had():
    padding, x, w = np.array([1, 1]), ones(1, 1, 4, 4), ones(1, 1, 3, 3)
    plan = ck.plan(ck.conv2d, x, w, padding=padding)
    padding[:] = 0
    assert plan(x, w).shape == (1, 1, 4, 4)
    assert ck.conv2d(x, w, padding=padding).shape == (1, 1, 2, 2)


@pytest.mark.parametrize("padding", [[1.0, 1.0], [True, True]])
def test_an_array_of_settings_must_hold_integers(padding):
    with pytest.raises(TypeError, match=r"padding.*must be an integer"):
        ck.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), padding=np.array(padding))


def test_dlpack_tells_whether_out_may_be_written():
    out = ones(3)
    np.from_dlpack(Writable(out))[:] = 2
    assert out.tolist() == [2, 2, 2]
    assert Writable(out).__dlpack__(), "a capsule from before DLPack 1.0 has no flags"
    with pytest.raises(ValueError, match="only a copy"):
        Writable(out).__dlpack__(max_version=(1, 0), copy=True)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is a read-only ndarray"):
        np.from_dlpack(Writable(out))
