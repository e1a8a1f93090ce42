"""The calls of `cupy.cudnn`, and an unmodified SigPy after the lines in the docs."""

from importlib import import_module

import numpy as np
import pytest

from tests import cudnn_cases as cases
from tests.frameworks.examples import example
from tests.gpu.memory import cupy


def test_the_three_calls():
    cases.check_the_three_calls(cupy, 2, d_layout=1)


@pytest.fixture
def sigpy():
    sigpy = import_module("sigpy")
    exec(example("docs/cudnn.md"), {})
    import_module("sigpy.mri")
    return sigpy


def on_the_gpu(function, *arguments, **keywords):
    moved = (cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in arguments)
    result = function(*moved, **keywords)
    assert isinstance(result, cupy.ndarray)
    return result


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_sigpys_convolution_and_its_adjoints(sigpy, rank):
    cases.check_sigpy(sigpy, on_the_gpu, rank)


@pytest.mark.lengthy
def test_a_jsense_reconstruction(sigpy):
    app, gpu = sigpy.mri.app.JsenseRecon, sigpy.Device(0)
    cases.check_jsense(sigpy, lambda y, **settings: app(y, device=gpu, **settings).run())
