"""Offsets past 32 bits, and counts past the 65,535 that the outer axes of a grid hold."""

import gc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from tests.gpu.algorithms import Candidates
from tests.gpu.memory import cupy, guarded_allocations, upload
from tests.gpu.running import ANY_WORKSPACE, candidates_of, check, inputs_of, result_of
from tests.gpu.sampled import Convolution, Dgrad, Product, Samples, Wgrad, repeated
from tests.gradient_cases import grad_input, grad_weight
from tests.hard_cases import conv2d, matmul

PAST_2_TO_THE_31 = {
    "one image": partial(Convolution, (1, 514, 2048, 2048), (1, 514, 3, 3), np.float16),
    "input, NHWC": partial(Convolution, (1, 2100, 2048, 512), (16, 3, 3, 512), bfloat16, "NHWC"),
    "input under auto": partial(Convolution, (33, 1024, 256, 256), (16, 1024, 1, 1), np.float32),
    "output, NCHW": partial(Convolution, (1, 16, 2048, 2048), (520, 16, 3, 3), np.float16),
    "output, NHWC": partial(Convolution, (130, 128, 128, 32), (1024, 1, 1, 32), bfloat16, "NHWC"),
    "input gradient": partial(Dgrad, (1, 514, 2048, 2048), (1, 514, 3, 3), np.float16),
    "dy": partial(Dgrad, (1, 16, 2048, 2048), (520, 16, 3, 3), np.float16),
    "weight gradient": partial(Wgrad, (1, 514, 2048, 2048), (1, 514, 3, 3), np.float16),
    "left matrix": partial(Product, 2**21 + 4104, 16, 1024, bfloat16),
    "product": partial(Product, 46_600, 46_600, 32, np.float16),
}

PAST_65535 = {
    "images": partial(conv2d, (65_537, 1, 2, 16), (16, 1, 2, 16), np.float16, layout="NHWC"),
    "groups": partial(conv2d, (1, 65_537, 3, 3), (65_537, 1, 2, 2), groups=65_537),
    "rows": partial(conv2d, (1, 16, 65_541, 2), (16, 16, 3, 3), padding=1),
    "columns": partial(
        conv2d, (1, 2, 65_541, 16), (16, 3, 3, 16), bfloat16, padding=1, layout="NHWC"
    ),
    "channels": partial(conv2d, (2, 65_544, 2, 4), (16, 65_544, 1, 1)),
    "filters": partial(conv2d, (2, 3, 3, 16), (65_544, 1, 1, 16), bfloat16, layout="NHWC"),
    **{
        f"{name}, {which} gradient": partial(gradient, x, w, **settings)
        for which, gradient in (("input", grad_input), ("weight", grad_weight))
        for name, x, w, settings in (
            ("images", (65_537, 4, 3, 3), (1, 4, 2, 2), {"stride": 2}),
            ("groups", (1, 65_537, 3, 3), (65_537, 1, 2, 2), {"groups": 65_537}),
            ("rows", (1, 16, 65_541, 2), (16, 16, 3, 3), {"padding": 1}),
            ("channels", (2, 65_544, 2, 4), (16, 65_544, 1, 1), {}),
        )
    },
    "products": partial(matmul, (65_536, 3, 5), (65_536, 5, 4)),
    "products in float16": partial(matmul, (65_537, 2, 16), (65_537, 16, 16), np.float16),
}


@pytest.fixture(autouse=True)
def _memory_is_given_back():
    """Other workers share the GPU."""
    yield
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


def holds_poison(array):
    """Whether any element is still as `guarded_allocations` left it."""
    find = cupy.ElementwiseKernel(
        "T bits", "raw int32 found", "if (bits == (T)(-1)) found[0] = 1", "find_poison"
    )
    found = upload(np.zeros(1, np.int32))
    find(array.view(f"int{8 * array.dtype.itemsize}"), found)
    return bool(found.get()[0])


def check_samples(call, samples):
    for algorithm in Candidates(call.function, call.arguments).one_of_each_family():
        with guarded_allocations(algorithm), ck.options(workspace_limit=ANY_WORKSPACE):
            result = call.function(**call.arguments, algorithm=algorithm)
        samples.check(result, algorithm)
        assert not holds_poison(result), algorithm
        del result
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("name", PAST_2_TO_THE_31)
def test_past_2_to_the_31_elements(name):
    call = PAST_2_TO_THE_31[name]()
    check_samples(call, Samples(call, 24))


@pytest.mark.parametrize("layout", ["NCDHW", "NDHWC"])
def test_every_frame_of_a_clip_past_2_to_the_31_bytes(layout):
    def arranged(*shape):
        return tuple(shape["NCDHW".index(axis)] for axis in layout)

    x, w = arranged(1, 16, 120, 720, 1280), arranged(16, 16, 1, 3, 3)
    call, frames = Convolution(x, w, bfloat16, layout), np.arange(120)
    places = arranged(0, frames % 16, frames, 6 * frames, 10 * frames)
    check_samples(call, Samples(call, 24, np.ravel_multi_index(places, call.shape).tolist()))


@pytest.mark.parametrize("name", PAST_65535)
def test_more_than_65535(name):
    case = PAST_65535[name]()
    check(case, candidates_of(case).one_of_each_family())


def test_every_one_of_65537_images_is_right():
    few = conv2d((251, 4, 32, 32), (1, 4, 16, 16), stride=3)
    inputs, shape = inputs_of(few), (65_537, 1, 6, 6)
    arrays = {"x": repeated(inputs["x"], (65_537, 4, 32, 32)), "w": upload(inputs["w"])}
    many = replace(
        few, expected=np.resize(few.expected, shape), tolerance=np.resize(few.tolerance, shape)
    )
    many.check_result(result_of(ck.conv2d, inputs | arrays))
