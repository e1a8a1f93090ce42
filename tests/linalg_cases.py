"""Matrices that are hard to factorise, and what their factors must satisfy in float64."""

import numpy as np

from tests.guarded import Placement

PLACEMENTS = {
    "transposed": Placement(order=(0, 1, 3, 2)),
    "batch innermost": Placement(order=(2, 3, 1, 0)),
    "sliced, reversed and misaligned": Placement(steps=(-1, 2, 2, -1), shift=1, margin=3),
    "broadcast": Placement(repeated=0),
}
"""For arrays with two batch axes."""


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def hard_matrices(m, n, dtype):
    """By name. The last three are not finite, in both triangles."""
    a, info, eye = normal((m, n), np.float64), np.finfo(dtype), np.eye(m, n)
    rows, columns = np.indices((m, n))
    far = 1e30 if dtype == np.float32 else 1e300
    rotation = np.linalg.qr(normal((max(m, n),) * 2, np.float64, seed=1)).Q

    def with_spectrum(values):
        return (rotation * np.resize(values, len(rotation)) @ rotation.T)[:m, :n]

    def with_corners(value):
        return np.where(
            (rows == m - 1) & (columns == 0) | (rows == 0) & (columns == n - 1), value, a
        )

    neighbours = abs(rows - columns) == 1
    matrices = {
        "normal": a,
        "zero": 0 * a,
        "identity": eye,
        "diagonal": eye * a,
        "ones": np.ones((m, n)),
        "rank one": np.outer(a[:, 0], a[0]),
        "zero columns": a * (columns % 3 == 1),
        "equal columns": a[:, columns[0] // 2],
        "repeated values": with_spectrum([2, -1, 2, 0]),
        "clustered values": with_spectrum(1 + info.eps * np.arange(n)),
        "falling values": with_spectrum(0.3 ** np.arange(n)),
        "graded down": a * far ** (-(rows + columns) / (m + n)),
        "graded up": a * far ** ((rows + columns) / (m + n) - 1),
        "faint couplings": eye * a + a / far,
        "Wilkinson's": eye * abs(rows - n // 2) + neighbours,
        "no diagonal": 1.0 * neighbours,
        "Hilbert's": 1 / (1 + rows + columns),
        "huge": a * far,
        "tiny": a / far,
        "near overflow": a * (float(info.max) / 4 / (m + n)),
        "near underflow": np.sign(a) * (1 + abs(a)) * float(info.tiny),
        "NaN": with_corners(np.nan),
        "infinity": with_corners(np.inf),
        "all -infinity": np.full((m, n), -np.inf),
    }
    return {name: matrix.astype(dtype) for name, matrix in matrices.items()}


def hard_batch(m, n, dtype):
    return np.stack([*hard_matrices(m, n, dtype).values()])


def with_junk(a, uplo):
    """With NaN in the triangle that is not to be read."""
    read = np.tri(a.shape[-1], dtype=bool)
    return np.where(read if uplo == "L" else read.T, a, np.nan)


def check_eigh(a, values, vectors=None, uplo="L"):
    """Returns the largest error, as a share of the bound."""
    lower = np.tril(a if uplo == "L" else _transposed(a))
    matrices = _Matrices(lower + _transposed(np.tril(lower, -1)))
    assert values.shape == a.shape[:-1]
    w = matrices.scaled(values[..., None, :])
    assert (w[..., 1:] >= w[..., :-1]).all(), "the values do not ascend"
    expected, _ = np.linalg.eigh(matrices.a)  # `eigvalsh` loses digits to underflow.
    errors = {"values": matrices.relative(w - expected[:, None, :])}
    if vectors is not None:
        assert vectors.shape == a.shape
        v = matrices.finite(vectors)
        errors["residual"] = matrices.relative(v * w @ _transposed(v) - matrices.a)
        errors["orthogonality"] = _skew(v)
    return matrices.judge(errors)


def check_qr(a, result, mode="reduced"):
    """Returns the largest error, as a share of the bound."""
    (*batch, m, n), matrices = a.shape, _Matrices(a)
    q, r = (None, result) if mode == "r" else result
    inner = m if mode == "complete" else min(m, n)
    assert r.shape == (*batch, inner, n)
    assert not np.tril(matrices.finite(r), -1).any(), "R is not triangular"
    r = matrices.scaled(r)
    if q is None:
        gram = _transposed(r) @ r - _transposed(matrices.a) @ matrices.a
        return matrices.judge({"R'R": matrices.relative(gram, power=2)})
    assert q.shape == (*batch, m, inner)
    q = matrices.finite(q)
    residual = matrices.relative(q @ r - matrices.a)
    return matrices.judge({"residual": residual, "orthogonality": _skew(q)})


class _Matrices:
    """The finite ones of a batch, in float64, each scaled exactly to entries near 1."""

    def __init__(self, a):
        self._dtype, self._finite = a.dtype, np.isfinite(a).all(axis=(-2, -1))
        largest = abs(a[self._finite]).max(axis=(-2, -1), keepdims=True, initial=0)
        self._exponents = np.frexp(largest)[1]
        self.a = np.ldexp(a[self._finite].astype(np.float64), -self._exponents)

    def finite(self, result):
        assert result.dtype == self._dtype
        assert np.isnan(result[~self._finite]).all(), "a matrix that is not finite must give NaN"
        return result[self._finite].astype(np.float64)

    def scaled(self, result):
        return np.ldexp(self.finite(result), -self._exponents)

    def relative(self, difference, power=1):
        return _norms(difference) / np.maximum(_norms(self.a), 1e-100) ** power

    def judge(self, errors):
        bound = 10 * max(*self.a.shape[-2:], 1) * np.finfo(self._dtype).eps
        for name, error in errors.items():
            failed = np.flatnonzero(~(error <= bound))
            assert not failed.size, f"{name} of matrices {failed}: {error[failed]} > {bound}"
        return max(error.max(initial=0) for error in errors.values()) / bound


def _transposed(a):
    return a.swapaxes(-1, -2)


def _norms(a):
    return np.linalg.norm(a, axis=(-2, -1))


def _skew(q):
    return _norms(_transposed(q) @ q - np.eye(q.shape[-1]))
