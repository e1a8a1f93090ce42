"""Convolutions over Dask arrays, and their check, for chunks of either kind."""

import numpy as np

from tests import reference


def random_chunks(random, shape):
    """Up to four along each axis, some of them empty."""
    cuts = (np.sort(random.integers(size + 1, size=random.integers(4))) for size in shape)
    return tuple(tuple(np.diff([0, *at, n]).tolist()) for at, n in zip(cuts, shape, strict=True))


def check(x, w, chunks, to_chunk=np.asarray, to_host=np.asarray, tolerance=1e-12, **settings):
    """The result with a bias, a residual and an activation, and the weight gradient."""
    import dask.array as da

    import convkern.dask as ckd

    def compare(lazy, expected):
        result = lazy.compute(scheduler="synchronous")
        assert type(result) is type(lazy._meta) is type(to_chunk(w))
        assert (result.shape, result.dtype) == (lazy.shape, lazy.dtype) == (expected.shape, x.dtype)
        error = np.linalg.norm(to_host(result).astype(np.float64) - expected)
        assert error <= tolerance * np.linalg.norm(expected)

    random = np.random.default_rng(0)
    dy = random.standard_normal(reference.conv2d(x, w, **settings).shape).astype(x.dtype)
    bias = random.standard_normal(len(w)).astype(x.dtype)
    lazy_x, lazy_dy = da.from_array(to_chunk(x), chunks), da.from_array(to_chunk(dy), 7)

    conv, grad_weight = (getattr(ckd, f"conv{w.ndim - 2}d{each}") for each in ("", "_grad_weight"))
    y = conv(lazy_x, to_chunk(w), to_chunk(bias), **settings, residual=lazy_dy, activation="silu")
    compare(y, reference.conv2d(x, w, bias, **settings, residual=dy, activation="silu"))
    dw = grad_weight(lazy_x, w.shape, lazy_dy, **settings)
    compare(dw, reference.conv2d_grad_weight(x, w.shape, dy, **settings))
