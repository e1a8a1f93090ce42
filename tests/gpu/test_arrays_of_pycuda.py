"""PyCUDA's arrays. Its contexts are a process's own, so each test starts one."""

import sys
from importlib.util import find_spec

import pytest

from tests.gpu.processes import output_of

pytestmark = [
    pytest.mark.lengthy,
    pytest.mark.skipif(not find_spec("pycuda"), reason="PyCUDA is not installed"),
]

START = """
import numpy as np, pycuda.{context}, convkern as ck
from pycuda import gpuarray
normal = np.random.default_rng(0).standard_normal
x, w = (normal(s, "f") for s in ((16, 64, 20, 20), (64, 64, 3, 3)))
"""


def printed(context, script):
    return output_of(sys.executable, "-c", START.format(context=context) + script)


def test_arrays_go_in_and_come_out():
    script = """
expected, on_gpu = ck.conv2d(x, w), [gpuarray.to_gpu(a) for a in (x, w)]
for precision in ("auto", "ieee", "tf32"):
    y = ck.conv2d(*on_gpu, precision=precision)
    assert type(y) is gpuarray.GPUArray
    np.testing.assert_allclose(y.get(), expected, atol=0.1 if precision == "tf32" else 1e-3)
square = gpuarray.to_gpu(np.ascontiguousarray(x[0, 0]))
assert ck.matmul(square, square.T, out=square) is square
np.testing.assert_allclose(square.get(), x[0, 0] @ x[0, 0].T, atol=1e-4)
print("right")
"""
    assert "right" in printed("autoprimaryctx", script)


def test_an_array_of_another_context_is_refused():
    script = """
try:
    ck.conv2d(gpuarray.to_gpu(x), gpuarray.to_gpu(w))
except ValueError as error:
    print(error)
"""
    assert "import pycuda.autoprimaryctx" in printed("autoinit", script)
