"""`convkern.jax` on XLA's buffers and stream."""

import os

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other workers share the GPU.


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
        ours, theirs = (jax.jit(gradients(jax.vmap(f, (0, None)), 2)) for f in functions)
        with jax.default_device(cpu := jax.devices("cpu")[0]):
            expected = theirs(*jax.device_put(inputs, cpu))
        assert_close(ours(*inputs), expected, tolerance)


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
