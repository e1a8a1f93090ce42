"""What epilogues promise, for the emulator and the GPU alike.

Each check takes `run`, which calls a function of the library on NumPy arrays there.
"""

from itertools import product

import ml_dtypes
import numpy as np
import scipy.special

import convkern as ck
from convkern.ir.expression import UFUNCS
from tests.cases import expected_of, normal

FLOATS = -np.inf, -7.5, -2, -1, -0.5, -0.0, 0.25, 1, 2, 3, 40, np.inf, np.nan
INTEGERS = -128, -7, -2, -1, 0, 1, 2, 3, 9, 127
TYPES = np.float32, np.float64, np.float16, np.int8, np.uint32, bool
AXES = 0, 2, 3


def ufuncs_for(dtype):
    """NumPy has no answer for some, and an epilogue refuses a few on integers."""
    sample = np.ones(1, dtype)
    for name in UFUNCS:
        ufunc = getattr(np, name, None) or getattr(scipy.special, name)
        try:
            result = ufunc(*[sample] * ufunc.nin)
        except TypeError:
            continue
        if result.dtype.kind == "f" or name not in ("power", "reciprocal", "fmod"):
            yield ufunc, result.dtype


@np.errstate(all="ignore")
def check_ufuncs(run, dtype):
    """One kernel has them all, and each row of its result picks one."""
    ufuncs, types = zip(*ufuncs_for(dtype), strict=True)
    values = FLOATS if np.dtype(dtype).kind == "f" else INTEGERS
    first, second = np.array([*product(values, repeat=2)]).T.astype(dtype)

    def epilogue(y, row, first, second):
        for i, ufunc in enumerate(ufuncs):
            y = np.where(row == i, ufunc(*(first, second)[: ufunc.nin]).astype(np.float64), y)
        return y

    a, b = np.zeros((len(ufuncs), 1), np.float32), np.zeros((1, len(first)), np.float32)
    operands = np.arange(len(ufuncs))[:, None], first, second
    result = run(ck.matmul, a=a, b=b, epilogue=epilogue, operands=operands)
    for ufunc, kind, row, expected in zip(
        ufuncs, types, result, epilogue(a @ b, *operands), strict=True
    ):
        eps = float(ml_dtypes.finfo(kind).eps) if kind.kind == "f" else 0
        tiny = float(ml_dtypes.finfo(kind).tiny) if eps else 0
        np.testing.assert_allclose(row, expected, 8 * eps, tiny, err_msg=ufunc.__name__)


def far_from_zero(dtype, x, w, **settings):
    """A layer whose results have a mean of 1,000 times their spread, by a bias."""
    arrays = normal(0, dtype, x=x, w=w)
    spread = float(np.sqrt(np.prod(w[1:])))
    arrays["bias"] = (1000 * spread * np.resize([1, -1], w[0])).astype(dtype)
    return arrays, settings


def check_variance(run, arrays, settings):
    axes = (0, 1, 2) if settings.get("layout") == "NHWC" else AXES

    def epilogue(y):
        return y, y.mean(axes), y.var(axes)

    y, mean, variance = run(ck.conv2d, **arrays, **settings, epilogue=epilogue)
    wide = {name: array.astype(np.float64) for name, array in arrays.items()}
    np.testing.assert_allclose(y, expected_of(ck.conv2d, wide, settings), 1e-6)
    exact, eps = y.astype(np.longdouble), float(np.finfo(y.dtype).eps)
    np.testing.assert_allclose(mean, exact.mean(axes), 2 * eps)
    np.testing.assert_allclose(variance, exact.var(axes), 1000 * eps)
    return mean, variance


@np.errstate(all="ignore")
def check_odd_reductions(run):
    """Channels that are constant, huge, tiny or not finite, and no pixels at all."""
    columns = np.tile(normal(0, rows=(70, 1))["rows"], 8)
    columns *= np.float32([1, 0, 1e17, 1e-17, 1e-42, 1, 1, 1])
    columns[:, 1] = 3.3
    columns[[5, 6, 7, 8], [5, 6, 7, 7]] = np.nan, np.inf, np.inf, -np.inf

    def epilogue(y, columns):
        z = y + columns
        return z.sum(0), z.mean(0), z.var(0, ddof=1)

    for rows in (70, 0):
        a, b = np.zeros((rows, 2), np.float32), np.zeros((2, 8), np.float32)
        results = run(ck.matmul, a=a, b=b, epilogue=epilogue, operands=(columns[:rows],))
        wide = columns[:rows].astype(np.float64)
        mean = wide.sum(0) / rows
        expected = wide.sum(0), mean, ((wide - mean) ** 2).sum(0) / max(rows - 1, 0)
        for result, right in zip(results, expected, strict=True):
            np.testing.assert_allclose(result[2:], right[2:].astype(np.float32), 1e-5, 1e-44)
            np.testing.assert_allclose(result[:2], right[:2], 1e-5, 1e-11)
        assert not (results[2] < 0).any()
