"""Functions of `convkern.jax`, each with JAX's own version and the shapes that it takes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

import convkern.jax as ckj
from convkern.ops import dispatch

convolve = partial(jax.lax.conv_general_dilated, precision="highest")
multiply = partial(jnp.matmul, precision="highest")


def fused(x, w, bias, residual):
    return ckj.conv2d(x, w, bias, 2, "same", layout="NHWC", residual=residual, activation="gelu")


def unfused(x, w, bias, residual):
    y = convolve(x[None], w, (2, 2), "SAME", dimension_numbers=("NHWC", "OHWI", "NHWC"))[0]
    return jax.nn.gelu(y + bias + residual, approximate=False)


CASES = {
    "conv2d": (
        partial(ckj.conv2d, stride=[2, 1], padding=((1, 0), (0, 2)), dilation=(1, 2), groups=2),
        partial(
            convolve,
            window_strides=(2, 1),
            padding=((1, 0), (0, 2)),
            rhs_dilation=(1, 2),
            feature_group_count=2,
        ),
        ((2, 4, 7, 6), (6, 2, 3, 2)),
    ),
    "fused": (fused, unfused, ((5, 4, 2), (3, 3, 3, 2), (3,), (3, 2, 3))),
    "matmul": (ckj.matmul, multiply, ((2, 1, 3, 4), (3, 4, 5))),
    "batch by matrix": (ckj.matmul, multiply, ((2, 3, 4), (4, 5))),
    "matrix by batch": (ckj.matmul, multiply, ((3, 4), (2, 4, 5))),
    "vectors": (ckj.matmul, multiply, ((4,), (4,))),
}


def general(**settings):
    """Our `conv_general_dilated` and that of `jax.lax`, with these settings."""
    settings = {"precision": "highest", **settings}
    return tuple(partial(module.conv_general_dilated, **settings) for module in (ckj, jax.lax))


def layer(x, w, bias, residual):
    return ckj.conv2d(x, w, bias, padding=1, residual=residual, activation="silu")


def plain_layer(x, w, bias, residual):
    y = convolve(x.reshape(-1, *x.shape[-3:]), w, (1, 1), "SAME").reshape(residual.shape)
    return jax.nn.silu(y + bias[:, None, None] + residual)


def upsample(module, x, w, **more):
    images, numbers = x if x.ndim == 3 else x[None], ("NWC", "WIO", "NWC")
    settings = (1,), [(3, -1)], (2,), None, numbers, 2
    return module.conv_general_dilated(images, w, *settings, precision="highest", **more)


BATCHED = {
    "conv2d": (layer, plain_layer, ((6, 2, 4, 4), (4, 2, 3, 3), (4,), (6, 4, 4, 4))),
    "transposed": (*(partial(upsample, m) for m in (ckj, jax.lax)), ((6, 4, 4), (2, 2, 4))),
    "matmul": (ckj.matmul, multiply, ((6, 5, 4), (4, 2))),
    "matrix by batch": (ckj.matmul, multiply, ((2, 4), (6, 4, 5))),
    "softmax": (ckj.softmax, jax.nn.softmax, ((6, 2, 4),)),
    "log_softmax": (*(partial(m.log_softmax, axis=-2) for m in (ckj, jax.nn)), ((6, 4, 2),)),
}
"""Cases to shard, with a batch of 6."""


def by_batch(shapes):
    return tuple(PartitionSpec("d") if shape[0] == 6 else PartitionSpec() for shape in shapes)


def arrays(shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [jnp.asarray(random.standard_normal(shape), dtype) for shape in shapes]


def gradients(function, count):
    return jax.grad(lambda *inputs: (function(*inputs) ** 2).sum(), range(count))


def derivatives(function, *inputs):
    """The result, and two orders of gradients."""
    first = gradients(function, len(inputs))
    second = jax.grad(lambda *a: sum((g**2).sum() for g in first(*a)), range(len(inputs)))
    return function(*inputs), first(*inputs), second(*inputs)


def linearisations(function, *inputs):
    """The result, a JVP, and the transpose in each of the two operands."""
    (x, w), (y, tangent) = inputs, jax.jvp(function, inputs, tuple(map(jnp.cos, inputs)))
    to_x = jax.linear_transpose(lambda x: function(x, w), x)
    to_w = jax.linear_transpose(lambda w: function(x, w), w)
    return y, tangent, to_x(y + 1), to_w(y + 1)


def record_calls(monkeypatch):
    """A list that gains each call that reaches the library, with its options."""
    seen, run = [], dispatch.run
    monkeypatch.setattr(dispatch, "run", lambda *both: seen.append(both) or run(*both))
    return seen


def assert_close(found, expected, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b = np.float64(a), np.float64(b)
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)
