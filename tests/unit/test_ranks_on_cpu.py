"""The functions of one and three spatial axes on the CPU path, and what all ranks share."""

import inspect
import pickle
import re
from itertools import permutations

import numpy as np
import pytest

import convkern as ck
from convkern.arch.target import H100
from convkern.ops.public import call_of
from convkern.tuning import heuristic
from tests.candidates import options_of
from tests.gradient_cases import check_adjoints
from tests.rank_cases import RANK_HARD_CASES, RANKS, random_cases_of_a_rank
from tests.unit.test_gradients import check, ones

ARGUMENTS = {
    "conv{}d": lambda x, w: (x, w),
    "conv{}d_grad_input": lambda x, w: (x.shape, w, x),
    "conv{}d_grad_weight": lambda x, w: (x, w.shape, x),
    "conv_transpose{}d": lambda x, w: (x, w),
    "conv{}d_grad_bias": lambda x, w: (x,),
}
"""Each function's, for images and filters whose convolution has the shape of the images."""
LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(("make", "seed"), random_cases_of_a_rank(14))
def test_random_case(make, seed, rank):
    check(make(seed, rank))


@pytest.mark.parametrize("name", RANK_HARD_CASES)
def test_hard_case(name):
    check(RANK_HARD_CASES[name]())


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("seed", range(14))
def test_adjoints(seed, rank):
    check_adjoints(seed, lambda function, **arguments: function(**arguments), rank)


def test_a_transposed_layer_whose_filter_is_its_stride_is_one_product():
    x = np.broadcast_to(np.float16(0), (2, 64, 32, 32, 32)).copy()
    call = call_of(ck.conv_transpose3d, x, np.ones((64, 32, 2, 2, 2), np.float16), stride=2)
    _, program = heuristic.choose(call.describe().problem, H100, options_of(call))
    *prepasses, mainloop = program.launches
    assert mainloop.work
    assert all(each.arrays.get("source") == "w" for each in prepasses)


def test_a_channels_last_volume_gives_a_channels_last_result():
    x, w = np.moveaxis(ones(2, 3, 4, 5, 6), -1, 1), ones(6, 6, 1, 1, 1)
    for name in list(ARGUMENTS)[:3]:
        result = getattr(ck, name.format(3))(*ARGUMENTS[name](x, w))
        assert np.moveaxis(result, 1, -1).flags.c_contiguous


def test_a_plan_serves_a_volume():
    x, w = ones(1, 2, 3, 3, 3), ones(2, 2, 2, 2, 2)
    assert ck.plan(ck.conv3d, x, w, stride=2)(2 * x, w).ravel().tolist() == [32, 32]


def check_is_a_plain_function(module, name, rank):
    """To `help`, `inspect` and `pickle`, it is as if it had been written out for its rank."""
    function, twin = (getattr(module, name.format(each)) for each in (rank, 2))
    assert inspect.isfunction(function) and pickle.loads(pickle.dumps(function)) is function
    assert function.__name__ == name.format(rank)
    assert "{" not in function.__doc__ and {*re.findall(r"(\d)d", function.__doc__)} <= {str(rank)}
    signature = str(inspect.signature(function))
    assert signature == str(inspect.signature(twin)).replace("NCHW", LAYOUTS[rank])
    assert "rank" not in signature and LAYOUTS[rank] in signature
    with pytest.raises(TypeError, match=rf"{function.__name__}\(\) got an unexpected keyword"):
        function(strides=1)


@pytest.mark.parametrize("rank", LAYOUTS)
@pytest.mark.parametrize("name", ARGUMENTS)
def test_each_is_a_plain_function(name, rank):
    check_is_a_plain_function(ck, name, rank)


def check_names_the_right_function(module, name, make=ones):
    """With or without the batch axis, and whichever layout is named."""
    for right, wrong in permutations(LAYOUTS, 2):
        x, w = make(2, 2, *[3] * right), make(2, 2, *[1] * right)
        for images in x, x[0]:
            arguments = ARGUMENTS[name](images, w)
            getattr(module, name.format(right))(*arguments)
            for layout in LAYOUTS[right], LAYOUTS[wrong]:
                with pytest.raises(ValueError, match=f"; {name.format(right)} takes {w.ndim} axes"):
                    getattr(module, name.format(wrong))(*arguments, layout=layout)


@pytest.mark.parametrize("name", list(ARGUMENTS)[:4])
def test_arrays_of_another_rank_name_the_function_that_takes_them(name):
    check_names_the_right_function(ck, name)


@pytest.mark.parametrize(
    ("call", "ending"),
    [
        (lambda: ck.conv2d(ones(1, 1, 2, 2, 2), ones(1, 1, 1, 1)), "; conv3d takes 5 axes"),
        (lambda: ck.conv3d(ones(1, 2), ones(1, 1, 1, 1, 1)), "; conv1d takes 2 axes"),
        (lambda: ck.conv1d_grad_bias(ones(1, 1, 2, 2)), "; conv2d_grad_bias takes 4 axes"),
        (lambda: ck.conv3d_grad_bias(ones(1, 1, 2)), "; conv1d_grad_bias takes 3 axes"),
        (lambda: ck.conv1d(ones(1, 1, 2), ones(1, 1)), "w must have 3 axes, not shape (1, 1)"),
        (lambda: ck.conv1d(ones(2), ones(1, 1, 1)), "x must have 2 or 3 axes, not shape (2,)"),
    ],
)
def test_one_array_of_another_rank(call, ending):
    with pytest.raises(ValueError, match=re.escape(ending) + "$"):
        call()
