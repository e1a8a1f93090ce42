"""The cases that PyTorch and ONNX test these operators with, from their installed packages."""

import importlib
import re
import sys

import numpy as np
import pytest
import torch
from onnx import helper
from onnx.backend.test.case import node

import convkern.torch as ckt
from tests.gpu.processes import output_of


@pytest.mark.parametrize(("device", "functions"), [((), 7), (("cpu",), 6)], ids=["ours", "enable"])
def test_pytorchs_samples(device, functions):
    output = output_of(sys.executable, "-m", "tests.frameworks.opinfo", *device)
    counts = re.findall(r"agreed: \S+ (\d+)", output)
    assert [int(count) >= 5 for count in counts] == [True] * functions


def onnx_cases():
    for name in ("conv", "convtranspose", "matmul"):
        importlib.import_module(f"{node.__name__}.{name}")
    return {case.name: case for case in node._NodeTestCases}


def pairs(pads):
    return [*zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)]


def conv(x, w, kernel_shape, pads=None, strides=1, auto_pad=None):
    function, axes = getattr(ckt, f"conv{x.ndim - 2}d"), [*range(2, x.ndim)]
    if auto_pad:
        assert auto_pad == b"SAME_LOWER"  # The mirror image of "same".
        return function(x.flip(axes), w.flip(axes), None, strides, "same").flip(axes)
    return function(x, w, None, strides, pairs(pads))


def conv_transpose(x, w, strides=1, pads=None, dilations=1, group=1, **others):
    function = getattr(ckt, f"conv_transpose{x.ndim - 2}d")
    padding = "same" if "auto_pad" in others else pairs(pads) if pads else 0
    extra = others.get("output_padding", 0)
    if "output_shape" in others:
        extra = [*np.subtract(others["output_shape"], function(x, w, None, strides).shape[2:])]
    return function(x, w, None, strides, padding, extra, group, dilations)


@pytest.mark.parametrize("case", (cases := onnx_cases()).values(), ids=cases)
def test_onnxs_cases(case):
    (operator,), ((inputs, (expected,)),) = case.model.graph.node, case.data_sets
    settings = {each.name: helper.get_attribute_value(each) for each in operator.attribute}
    function = {"Conv": conv, "ConvTranspose": conv_transpose, "MatMul": ckt.matmul}[
        operator.op_type
    ]
    result = function(*map(torch.tensor, inputs), **settings)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5, atol=1e-5, strict=True)
