"""`convkern.jax` beside JAX's own functions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import convkern as ck
import convkern.jax as ckj
from tests.frameworks.jax_cases import (
    CASES,
    arrays,
    assert_close,
    derivatives,
    gradients,
    record_calls,
)

each_case = pytest.mark.parametrize(("ours", "theirs", "shapes"), CASES.values(), ids=CASES)
calls = pytest.fixture(record_calls, name="calls")


@each_case
def test_results_and_two_orders_of_gradients(ours, theirs, shapes):
    inputs, derive = arrays(shapes), jax.jit(derivatives, static_argnums=0)
    assert_close(ours(*inputs), theirs(*inputs))
    assert_close(derive(ours, *inputs), derive(theirs, *inputs), 1e-4)


@each_case
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)], ids=str)
def test_vmap_inside_and_outside_grad(ours, theirs, shapes, axes):
    axes = (*axes, None, None)[: len(shapes)]
    inputs = arrays(
        [shape if axis is None else (3, *shape) for shape, axis in zip(shapes, axes, strict=True)]
    )

    def both(function):
        outside = jax.vmap(gradients(function, 2), axes)
        return jax.jit(lambda *a: (outside(*a), gradients(jax.vmap(function, axes), 2)(*a)))(
            *inputs
        )

    assert_close(both(ours), both(theirs))


def test_images_mapped_under_one_set_of_filters_are_one_call(calls):
    x, w = arrays([(5, 3, 2, 6, 6), (4, 2, 3, 3)])
    jax.vmap(jax.vmap(lambda image: ckj.conv2d(image, w)))(x).block_until_ready()
    assert [call.arrays[0].shape for call, _ in calls] == [(15, 2, 6, 6)]


def test_options_of_the_forward_call_hold_in_the_backward_pass(calls):
    ours, _, shapes = CASES["conv2d"]
    with ck.options(precision="ieee", workspace_limit=5):
        y, pull_back = jax.vjp(ours, *arrays(shapes))
    jax.block_until_ready(pull_back(y))
    assert [(o.precision, o.workspace_limit) for _, o in calls] == [("ieee", 5)] * 3


def test_sizes_may_be_a_numpy_array():
    x, w = arrays([(1, 2, 4, 4), (2, 2, 3, 3)])
    assert_close(ckj.conv2d(x, w, padding=np.array([1, 1])), ckj.conv2d(x, w, padding=1))


def test_bfloat16():
    ours, theirs, shapes = CASES["conv2d"]
    assert_close(*(f(*arrays(shapes, jnp.bfloat16)) for f in (ours, theirs)), 1e-2)


def test_an_empty_batch_gives_a_weight_gradient_of_zeros():
    _, dw = gradients(ckj.conv2d, 2)(*arrays([(0, 2, 6, 6), (4, 2, 3, 3)]))
    assert (dw.shape, dw.any()) == ((4, 2, 3, 3), False)


@each_case
def test_forward_mode_alone_and_over_reverse_mode(ours, theirs, shapes):
    def tangents(function, *inputs):
        def both(*inputs):
            return function(*inputs), gradients(function, len(inputs))(*inputs)

        return jax.jvp(both, inputs, tuple(map(jnp.cos, inputs)))

    inputs = arrays(shapes)
    assert_close(*(jax.jit(partial(tangents, f))(*inputs) for f in (ours, theirs)), 1e-4)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_softmax_in_both_modes_either_way_round(name):
    def jacobians(function, x):
        forward, reverse = jax.jacfwd, jax.jacrev
        first = forward(lambda x: function(x, 0) * x)
        return first(x), forward(first)(x), reverse(first)(x), jax.hessian(function)(x)

    (x,) = arrays([(3, 2)])
    assert_close(*(jax.jit(partial(jacobians, getattr(m, name)))(x) for m in (ckj, jax.nn)))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_the_backward_pass_of_a_softmax_is_the_librarys(name, calls):
    jax.block_until_ready(gradients(getattr(ckj, name), 1)(*arrays([(3, 2)])))
    assert [call.operation.inputs for call, _ in calls] == [("x",), ("y", "dy")]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ckj.matmul(jnp.ones(2, int), jnp.ones(2)), TypeError, "a has dtype int32"),
        (lambda: ckj.matmul(jnp.ones(2), jnp.ones(2, "float16")), TypeError, "nothing is cast"),
        (lambda: ckj.matmul(jnp.ones(2), jnp.ones(2), precision="high"), ValueError, "precision"),
        (lambda: ckj.conv2d(jnp.ones((2, 4, 4)), jnp.ones((1, 3, 1, 1))), ValueError, "channels"),
    ],
)
def test_bad_arguments_are_refused_while_tracing(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call)
