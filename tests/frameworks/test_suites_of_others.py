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


def test_pytorchs_samples():
    counts = re.findall(
        r"agreed: \S+ (\d+)", output_of(sys.executable, "-m", "tests.frameworks.opinfo")
    )
    assert [int(count) >= 5 for count in counts] == [True] * 4


def onnx_cases():
    for name in ("conv", "convtranspose", "matmul"):
        importlib.import_module(f"{node.__name__}.{name}")
    return {
        case.name: case
        for case in node._NodeTestCases
        if "3d" not in case.name or "matmul" in case.name
    }


def pairs(pads):
    return [*zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)]


def conv(x, w, kernel_shape, pads=None, strides=1, auto_pad=None):
    if auto_pad:
        assert auto_pad == b"SAME_LOWER"  # The mirror image of "same".
        return ckt.conv2d(x.flip(2, 3), w.flip(2, 3), None, strides, "same").flip(2, 3)
    return ckt.conv2d(x, w, None, strides, pairs(pads))


def conv_transpose(x, w, strides=(1, 1), pads=(0,) * 4, dilations=1, group=1, **others):
    if x.ndim == 3:
        return conv_transpose(x[:, :, None], w[:, :, None], **others)[:, :, 0]
    padding, extra = (
        "same" if "auto_pad" in others else pairs(pads),
        others.get("output_padding", 0),
    )
    if "output_shape" in others:
        extra = [
            *np.subtract(
                others["output_shape"], ckt.conv_transpose2d(x, w, None, strides).shape[2:]
            )
        ]
    return ckt.conv_transpose2d(x, w, None, strides, padding, extra, group, dilations)


@pytest.mark.parametrize("case", (cases := onnx_cases()).values(), ids=cases)
def test_onnxs_cases(case):
    (operator,), ((inputs, (expected,)),) = case.model.graph.node, case.data_sets
    settings = {each.name: helper.get_attribute_value(each) for each in operator.attribute}
    function = {"Conv": conv, "ConvTranspose": conv_transpose, "MatMul": ckt.matmul}[
        operator.op_type
    ]
    result = function(*map(torch.tensor, inputs), **settings)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5, atol=1e-5, strict=True)
