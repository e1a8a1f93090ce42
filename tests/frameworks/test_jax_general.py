"""`convkern.jax.conv_general_dilated` beside that of `jax.lax`, alone and through Flax."""

import inspect
import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.lax import DotAlgorithmPreset, Precision

import convkern as ck
import convkern.jax as ckj
from convkern.arch.target import H100
from convkern.ops import dispatch
from convkern.tuning import heuristic
from tests.frameworks.jax_cases import (
    arrays,
    assert_close,
    derivatives,
    general,
    gradients,
    linearisations,
    record_calls,
)
from tests.frameworks.jax_general_cases import LAYERS, linen_step, random_case, seeded

calls = pytest.fixture(record_calls, name="calls")
CONVOLUTIONS = ckj.conv_general_dilated, jax.lax.conv_general_dilated
PLAIN = dict(window_strides=(1,), padding="VALID")
SHAPES = (2, 4, 5), (6, 4, 3)


def assert_same(transformed, functions, inputs, tolerance=1e-5):
    assert_close(*(jax.jit(partial(transformed, f))(*inputs) for f in functions), tolerance)


def test_the_signature_is_that_of_lax():
    ours, theirs = (
        [(each.name, each.default) for each in inspect.signature(f).parameters.values()]
        for f in CONVOLUTIONS
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("seed", range(18))
def test_results_jvps_and_transposes(seed):
    *functions, shapes = random_case(seed)
    assert_same(linearisations, functions, arrays(shapes))


@pytest.mark.parametrize("seed", range(24, 27))
def test_two_orders_of_gradients(seed):
    *functions, shapes = random_case(seed)
    assert_same(derivatives, functions, arrays(shapes), 1e-4)


@pytest.mark.parametrize("seed", [28, 30])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)], ids=str)
def test_vmap_inside_and_outside_the_derivatives(seed, axes):
    def both(function, *inputs):
        outside = jax.vmap(partial(linearisations, function), axes)
        return outside(*inputs), linearisations(jax.vmap(function, axes), *inputs)

    *functions, shapes = random_case(seed)
    stacks = [s if axis is None else (2, *s) for s, axis in zip(shapes, axes, strict=True)]
    assert_same(both, functions, arrays(stacks))


@pytest.mark.parametrize("axes", [[(0, None), (None, 0)], [(None, 0), (0, None)]], ids=str)
def test_vmap_over_each_operand_in_turn(axes):
    functions = [jax.vmap(jax.vmap(f, axes[0]), axes[1]) for f in general(**PLAIN)]
    assert_same(linearisations, functions, arrays([(2, *SHAPES[0]), (3, *SHAPES[1])]))


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        (dict(padding="SAME_LOWER", window_strides=(2,)), [(1, 2, 6), (2, 2, 3)]),
        (dict(padding=np.array([[1, 2]]), window_strides=range(2, 3)), SHAPES),
        (dict(padding=[(-9, 12)], lhs_dilation=(3,)), SHAPES),
        (dict(padding=[(12, -9)], lhs_dilation=(3,)), SHAPES),
        (dict(dimension_numbers=("CWN", "WOI", "WNC")), [(4, 5, 2), (3, 6, 4)]),
    ],
)
def test_corners(settings, shapes):
    assert_same(linearisations, general(**PLAIN | settings), arrays(shapes))


@pytest.mark.parametrize(
    ("settings", "x_shape", "y_shape"),
    [
        ({}, (0, 4, 5), (0, 6, 3)),
        ({}, (2, 4, 2), (2, 6, 0)),
        (dict(padding=[(-7, 6)]), (2, 4, 5), (2, 6, 2)),
        (dict(padding=[(-4, -4)], lhs_dilation=(2,)), (2, 4, 5), (2, 6, 0)),
        (dict(padding=[(4, 4)], lhs_dilation=(2,)), (2, 4, 0), (2, 6, 6)),
    ],
)
def test_sums_of_no_pixels_are_zeros(settings, x_shape, y_shape):
    ours, _ = general(**PLAIN | settings)
    found = jax.jit(partial(linearisations, ours))(*arrays([x_shape, SHAPES[1]]))
    assert [each.shape for each in jax.tree.leaves(found)] == [y_shape, y_shape, x_shape, SHAPES[1]]
    assert not any(each.any() for each in jax.tree.leaves(found))


@pytest.mark.parametrize(
    ("dtype", "preferred", "tolerance"),
    [("bfloat16", None, 1e-2), ("bfloat16", "float32", 1e-6), ("float16", "bfloat16", 1e-2)],
)
def test_types(dtype, preferred, tolerance):
    ours, theirs = general(**PLAIN)
    x, w = arrays(SHAPES, dtype)
    ours = partial(ours, preferred_element_type=preferred)
    exact = theirs(x.astype("float32"), w.astype("float32"))
    assert_close(ours(x, w), exact.astype(preferred or dtype), tolerance)
    assert [each.dtype for each in jax.eval_shape(gradients(ours, 2), x, w)] == [dtype] * 2


@pytest.mark.parametrize(
    ("argument", "of_jax", "option", "expected"),
    [
        (None, None, None, "tf32"),
        (None, None, "auto", "auto"),
        (None, "float32", "tf32", "ieee"),
        (None, "tensorfloat32", None, "tf32"),
        (None, "BF16_BF16_F32", None, "auto"),
        (Precision.DEFAULT, "highest", "ieee", "tf32"),
        (Precision.HIGH, None, None, "auto"),
        ("highest", None, None, "ieee"),
        ((Precision.DEFAULT, Precision.HIGHEST), None, None, "ieee"),
        (["high", "fastest"], None, None, "auto"),
        (DotAlgorithmPreset.F32_F32_F32, None, None, "auto"),
    ],
)
def test_precision_in_all_directions(argument, of_jax, option, expected, calls):
    ours, _ = general(**PLAIN, precision=argument)
    with jax.default_matmul_precision(of_jax), ck.options(precision=option):
        y, pull_back = jax.vjp(ours, *arrays(SHAPES))
    jax.block_until_ready(pull_back(y))
    assert [options.precision for _, options in calls] == [expected] * 3


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("lhs", jnp.ones((2, 4)), ValueError),
        ("lhs", jnp.ones((2, 4, 3, 3, 3, 3)), ValueError),
        ("lhs", jnp.ones(SHAPES[0], "int8"), TypeError),
        ("lhs", jnp.ones(SHAPES[0], "complex64"), TypeError),
        ("rhs", jnp.ones(SHAPES[1], "float16"), TypeError),
        ("rhs", jnp.ones((6, 4, 3, 3)), ValueError),
        ("window_strides", (0,), ValueError),
        ("padding", [(1, 1), (1, 1)], ValueError),
        ("padding", [(-3, -3)], ValueError),
        ("padding", 1, ValueError),
        ("padding", "FULL", ValueError),
        ("lhs_dilation", (2,), ValueError),
        ("rhs_dilation", (1, 1), ValueError),
        ("dimension_numbers", ("NCW", "OIW"), TypeError),
        ("dimension_numbers", jax.lax.ConvDimensionNumbers(*[(0, 0, 2)] * 3), ValueError),
        ("feature_group_count", 3, ValueError),
        ("batch_group_count", 3, ValueError),
        ("precision", "exact", ValueError),
        ("preferred_element_type", "complex64", TypeError),
        ("preferred_element_type", "bfloat16", TypeError),
        ("out_sharding", jax.sharding.PartitionSpec("absent"), ValueError),
    ],
)
def test_what_it_cannot_do_is_named(name, value, error):
    arguments = dict(zip(("lhs", "rhs"), arrays(SHAPES), strict=True)) | PLAIN | {name: value}
    with pytest.raises(error, match=name):
        jax.eval_shape(lambda: ckj.conv_general_dilated(**arguments))


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        (dict(kernel_size=(3, 2), strides=2, feature_group_count=2), (2, 5, 6, 4)),
        (dict(kernel_size=(3,), kernel_dilation=2, padding="CAUSAL"), (2, 3, 7, 4)),
        (dict(kernel_size=(2, 3, 2), padding="CIRCULAR"), (3, 4, 3, 4)),
        (dict(kernel_size=(4, 4), input_dilation=2, padding=2), (2, 3, 3, 4)),
    ],
)
def test_through_flax(settings, shape, calls):
    def nnx_step(convolution, x):
        given = dict(conv_general_dilated=convolution, kernel_init=seeded, rngs=nnx.Rngs(0))
        layer = nnx.Conv(4, 6, **settings, **given)
        return nnx.value_and_grad(lambda layer: (layer(x) ** 2).sum())(layer)

    def both(convolution, x):
        return linen_step(convolution, {"features": 6, **settings}, x), nnx_step(convolution, x)

    assert_same(both, CONVOLUTIONS, arrays([shape]))
    assert len(calls) >= 4


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_flax_layer_is_three_calls_on_tensor_cores_and_no_copy_of_images(
    name, dtype, monkeypatch
):
    def plan(call, options):
        problem = call.describe().problem
        chosen[type(problem).__name__] = heuristic.choose(problem, H100, options)[0]

    chosen, (settings, shape) = {}, LAYERS[name]
    monkeypatch.setattr(dispatch, "run", plan)
    layer = nn.Conv(**settings, use_bias=False, conv_general_dilated=ckj.conv_general_dilated)
    x = jnp.zeros(shape, dtype)
    w = jnp.zeros((*layer.kernel_size, shape[-1], layer.features), dtype)
    lowered = jax.jit(gradients(lambda x, w: layer.apply({"params": {"kernel": w}}, x), 2)).lower(
        x, w
    )
    jax.block_until_ready(lowered.compile()(x, w))
    assert set(chosen) == {"Fprop", "Dgrad", "Wgrad"}
    assert all(re.search("math=(16bit|tf32|fp16x3)", str(each)) for each in chosen.values()), chosen
    assert "stablehlo.transpose" not in lowered.as_text()
    assert ("stablehlo.pad" in lowered.as_text()) == (name == "causal")  # Flax pads that itself.
