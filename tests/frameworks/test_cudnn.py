"""The calls of `cupy.cudnn` on NumPy arrays, and SigPy's GPU path over them if it is installed."""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from convkern import cudnn
from tests import cudnn_cases as cases
from tests.complex_cases import complex_normal
from tests.frameworks.examples import example

X, W, Y = np.ones((1, 2, 5, 5)), np.ones((3, 2, 3, 3)), np.ones((1, 3, 3, 3))
SETTINGS = dict(pad=(0, 0), stride=(1, 1), dilation=(1, 1), groups=1, **cases.CHOICES)


@pytest.mark.parametrize(
    ("rank", "layouts"), [(1, (0, 0)), (2, (0, 0)), (2, (1, 1)), (2, (0, 1)), (3, (1, 0))]
)
def test_the_three_calls(rank, layouts):
    cases.check_the_three_calls(np, rank, *layouts)


def test_a_bias_leaves_the_complex_gradient_an_adjoint():
    w, dy, bias, plain, biased = complex_normal(
        0, w=W.shape, dy=Y.shape, bias=(1, 2, 1, 1), plain=X.shape, biased=X.shape
    ).values()
    for b, out in ((None, plain), (bias, biased)):
        cudnn.convolution_backward_data(w, dy, b, out, deterministic=True, **SETTINGS)
    cases.assert_close(biased, plain + bias)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": None}, TypeError, "y must be a CuPy or a NumPy array"),
        ({"x": X[0]}, ValueError, "x has shape"),
        ({"y": X}, ValueError, r"must have shape \(1, 3, 3, 3\)"),
        ({"pad": (0, 0, 0)}, ValueError, "pad must be"),
        ({"tensor_core": "yes"}, ValueError, "tensor_core must be"),
        ({"d_layout": 2}, ValueError, "d_layout must be"),
    ],
)
def test_a_bad_argument(change, error, message):
    with pytest.raises(error, match=message):
        cudnn.convolution_forward(**dict(x=X, W=W, b=None, y=Y, **SETTINGS) | change)


@pytest.fixture
def sigpy(monkeypatch):
    """After the lines in the docs, for which an empty module stands in for CuPy."""
    sigpy = import_module("sigpy")
    import_module("sigpy.mri")
    with monkeypatch.context() as stand_in:
        stand_in.setitem(sys.modules, "cupy", ModuleType("cupy"))
        exec(example("docs/cudnn.md"), {})
    return sigpy


def on_the_gpu(function, *arguments, **keywords):
    """SigPy takes its GPU path for the arrays of any module that is not NumPy."""
    other = SimpleNamespace(real=np.real, imag=np.imag, empty=np.empty, expand_dims=np.expand_dims)
    with (
        patch("sigpy.conv.backend", SimpleNamespace(get_array_module=lambda array: other)),
        patch("sigpy.conv.signal", None),
    ):
        return function(*arguments, **keywords)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_sigpys_convolution_and_its_adjoints(sigpy, rank):
    cases.check_sigpy(sigpy, on_the_gpu, rank)


def test_a_jsense_reconstruction(sigpy):
    app = sigpy.mri.app.JsenseRecon
    cases.check_jsense(sigpy, lambda y, **settings: on_the_gpu(app(y, **settings).run))
