"""`convkern.signal`, `convkern.ndimage` and the stencil family, on CuPy arrays."""

import ctypes
from functools import wraps

import numpy as np
import pytest
import scipy.signal

import convkern as ck
from convkern import ndimage, signal
from convkern.kernels.stencil import plain
from convkern.ops import dispatch
from convkern.runtime import driver
from tests import scipy_suite, stencil_cases
from tests.filter_cases import CASES, array, random_case
from tests.gpu.memory import cupy
from tests.stencil_cases import CALLS, stencils

LEFT_OUT = scipy_suite.LEFT_OUT | {
    "test_convolve_method": "It would compile a kernel for each of 196 pairs of types.",
}
ARRAYS = "input", "weights", "output", "in1", "in2"
"""Settings for each axis may be arrays too, and stay on the host."""
MOST_PARAMETERS = 6
"""Those of a test that are run, as each pair of types has a kernel of its own."""


def uploaded(value):
    """A CuPy array with the strides of a NumPy one."""
    if not isinstance(value, np.ndarray) or not value.size:
        return cupy.asarray(value) if isinstance(value, np.ndarray) else value
    first, end = np.lib.array_utils.byte_bounds(value)
    memory = np.frombuffer(ctypes.string_at(first, end - first), "uint8")
    start = cupy.asarray(memory).data + (value.ctypes.data - first)
    return cupy.ndarray(value.shape, value.dtype, start, value.strides)


def on_the_gpu(function):
    """The function for NumPy arrays, by way of CuPy's. An `output` is copied back."""

    @wraps(function)
    def through_cupy(*args, **kwargs):
        given = *args, *(value for name, value in kwargs.items() if name in ARRAYS)
        hosts = {id(a): a for a in given if isinstance(a, np.ndarray)}
        copies = {key: uploaded(host) for key, host in hosts.items()}
        args = [copies.get(id(each), each) for each in args]
        result = function(*args, **{k: copies.get(id(v), v) for k, v in kwargs.items()})
        for key, copy in copies.items():
            if copy is result:
                hosts[key][...] = copy.get()
                return hosts[key]
        return cupy.asnumpy(result)[()]

    return through_cupy


@pytest.mark.parametrize("test", scipy_suite.collected(LEFT_OUT))
def test_scipys_own(test, monkeypatch):
    scipy_suite.run(test, monkeypatch, on_the_gpu, MOST_PARAMETERS)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    CASES[name]().check(uploaded, cupy.asnumpy)


@pytest.mark.parametrize("seed", range(100, 124))
def test_a_random_case(seed, monkeypatch):
    if seed % 3:
        monkeypatch.setattr(plain, "MOST_TERMS", 0)
        monkeypatch.setattr(dispatch, "_runners", {})
    random_case(seed).check(uploaded, cupy.asnumpy)


@pytest.mark.parametrize("name", CALLS)
def test_convolution(name):
    function, arguments = CALLS[name]()
    algorithm = stencils(driver.device(0).target, function, arguments)[0]
    results = function(**{k: uploaded(v) for k, v in arguments.items()}, algorithm=algorithm)
    results = (*map(cupy.asnumpy, results),) if isinstance(results, tuple) else results.get()
    stencil_cases.check(results, function, arguments)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
def test_the_fft(dtype):
    x, w = array(0, (60, 71), dtype), array(1, (8, 13), dtype)
    result = signal.correlate(cupy.asarray(x), cupy.asarray(w), "same", "fft").get()
    np.testing.assert_allclose(result, scipy.signal.correlate(x, w, "same"), atol=1e-4, strict=True)


def test_direct_keeps_a_nan_in_its_window_where_auto_turns_to_the_fft():
    x, w = cupy.ones((2048, 2048), "float32"), cupy.ones((129, 129), "float32")
    x[1000, 1000] = np.nan
    assert cupy.isnan(signal.convolve(x, w, "same", "direct")).sum() == w.size
    assert cupy.isnan(signal.convolve(x, w, "same")).all()


def test_a_filter_is_captured_in_a_graph_and_is_not_tuned():
    x = cupy.asarray(array(0, (300, 400)))
    with ck.options(tune=True):
        expected = ndimage.gaussian_filter1d(x, 2)
    out = cupy.zeros_like(x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ndimage.gaussian_filter1d(x, 2, output=out)
        stream.end_capture().launch(stream)
        stream.synchronize()
    assert (out == expected).all()


def test_offsets_past_32_bits():
    x = cupy.zeros((2**16 + 8, 2**15), "uint8")
    x[-1, -1] = 10
    result = ndimage.correlate(x, cupy.ones((3, 3), "float32"))
    assert result[-2:, -2:].tolist() == [[10, 20], [20, 40]]
    assert result.sum() == 90


def test_arrays_of_the_host_and_of_a_gpu_do_not_mix():
    with pytest.raises(TypeError, match="weights is on the host"):
        ndimage.correlate(cupy.ones(5), np.ones(3))
    assert ndimage.correlate(cupy.ones(5), [1, 1, 1]).tolist() == [3] * 5
