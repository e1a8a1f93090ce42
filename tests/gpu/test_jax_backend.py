"""`convkern.jax` on XLA's buffers and stream."""

import os
from functools import partial

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other workers share the GPU.


def on_the_cpu(function, inputs):
    import jax

    with jax.default_device(cpu := jax.devices("cpu")[0]):
        return jax.jit(function)(*jax.device_put(inputs, cpu))


@pytest.mark.lengthy
def test_gradients_and_vmap_under_jit():
    import jax

    from tests.frameworks.jax_cases import CASES, arrays, assert_close, gradients

    assert jax.default_backend() == "gpu", "install JAX with its CUDA plugin"
    for name, dtype, tolerance in (
        ("conv2d", "float32", 1e-5),
        ("batch by matrix", "bfloat16", 3e-2),
    ):
        *functions, (first, second) = CASES[name]
        inputs = arrays([(3, *first), second], dtype)
        ours, theirs = (gradients(jax.vmap(f, (0, None)), 2) for f in functions)
        assert_close(jax.jit(ours)(*inputs), on_the_cpu(theirs, inputs), tolerance)


@pytest.mark.lengthy
def test_a_warm_call_keeps_its_place_among_xlas_kernels():
    import jax
    import jax.numpy as jnp

    import convkern.jax as ckj

    @jax.jit
    def chain(x):
        slow = jax.lax.fori_loop(0, 300, lambda _, a: a + 1, jnp.broadcast_to(x, (2048, 2048)))
        return ckj.matmul(slow, jnp.eye(2048)) + 1

    for start in (0.0, 5.0):
        assert (chain(start) == start + 301).all()


@pytest.mark.lengthy
@pytest.mark.parametrize("name", ["conv2d", "matmul", "log_softmax"])
def test_shard_map_and_a_sharded_jit_on_a_mesh_of_one_device(name):
    import jax
    from jax.sharding import AxisType, Mesh, NamedSharding
    from jax.sharding import PartitionSpec as P

    from tests.frameworks.jax_cases import BATCHED, arrays, assert_close, by_batch, gradients

    assert jax.default_backend() == "gpu", "install JAX with its CUDA plugin"
    ours, theirs, shapes = BATCHED[name]
    inputs, specs = arrays(shapes), by_batch(shapes)
    expected = on_the_cpu(gradients(theirs, len(shapes)), inputs)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = Mesh(jax.devices()[:1], ("d",), axis_types=(kind,))
        shards = jax.device_put(inputs, [NamedSharding(mesh, spec) for spec in specs])
        for function in (ours, jax.shard_map(ours, mesh=mesh, in_specs=specs, out_specs=P("d"))):
            assert_close(jax.jit(gradients(function, len(shapes)))(*shards), expected)


@pytest.mark.lengthy
def test_vmap_over_filters_and_over_the_cotangents_of_one_softmax():
    import jax

    import convkern.jax as ckj
    from tests.frameworks.jax_cases import CASES, arrays, assert_close, gradients

    *functions, (first, second) = CASES["conv2d"]
    ours, theirs = (gradients(jax.vmap(f, (None, 0)), 2) for f in functions)
    inputs = arrays([first, (3, *second)])
    assert_close(jax.jit(ours)(*inputs), on_the_cpu(theirs, inputs))

    inputs = arrays([(3, 5)])
    assert_close(jax.jacrev(ckj.softmax)(*inputs), on_the_cpu(jax.jacrev(jax.nn.softmax), inputs))


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", range(6))
def test_conv_general_dilated_on_random_arguments(seed):
    import jax

    from tests.frameworks.jax_cases import arrays, assert_close, linearisations
    from tests.frameworks.jax_general_cases import random_case

    assert jax.default_backend() == "gpu", "install JAX with its CUDA plugin"
    *functions, shapes = random_case(seed)
    ours, theirs = (partial(linearisations, f) for f in functions)
    assert_close(jax.jit(ours)(*arrays(shapes)), on_the_cpu(theirs, arrays(shapes)))


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("name", "changes", "tolerance"),
    [
        ("3x3", dict(dtype="bfloat16"), 1e-2),
        ("1x1", {}, 3e-3),
        ("stem", dict(precision="high"), 1e-5),
        ("causal", dict(precision="highest"), 1e-5),
        ("volume", dict(dtype="bfloat16", feature_group_count=32), 1e-2),
        ("upsampling", dict(dtype="bfloat16"), 1e-2),
    ],
)
def test_conv_general_dilated_through_flax(name, changes, tolerance):
    import jax

    import convkern.jax as ckj
    from tests.frameworks.jax_cases import arrays, assert_close
    from tests.frameworks.jax_general_cases import LAYERS, linen_step

    assert jax.default_backend() == "gpu", "install JAX with its CUDA plugin"
    settings, shape = LAYERS[name]
    settings, inputs = {**settings, "use_bias": False}, arrays([shape])
    found = jax.jit(partial(linen_step, ckj.conv_general_dilated, settings | changes))(*inputs)
    in_float32 = settings | changes | {"dtype": None}
    expected = on_the_cpu(partial(linen_step, jax.lax.conv_general_dilated, in_float32), inputs)
    assert_close(jax.tree.map(lambda each: each.astype("float32"), found), expected, tolerance)
