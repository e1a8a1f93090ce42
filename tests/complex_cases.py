"""Complex cases, whose answers are put together from the real definitions in float64."""

from dataclasses import replace

import numpy as np

import convkern as ck
from convkern.ops.public import call_of
from convkern.tuning.shortlist import ranked_candidates
from tests.candidates import options_of
from tests.cases import SUM_ERRORS, Case, expected_of, function_for, normal
from tests.gradient_cases import DGRAD, FPROP, WGRAD, random_gradients, random_layer
from tests.guarded import DENSE, Guarded, Placement
from tests.random_cases import convolution, matmul

MAKERS = convolution, matmul, *(make for make, _ in random_gradients(1, 1, 1, 1))
LAST = Placement(order=(0, 2, 3, 1))


def complex_normal(seed, dtype=np.complex64, **shapes):
    rng = np.random.default_rng(seed)
    real, imaginary = (normal(rng, np.float64, **shapes) for _ in range(2))
    return {name: (real[name] + 1j * imaginary[name]).astype(dtype) for name in shapes}


def complex_case(function, arrays, placements=None, *, output="out", **settings):
    """As `make_case`. The first two arrays are those that are multiplied."""
    placements, dtype = placements or {}, next(iter(arrays.values())).dtype
    guarded = {name: Guarded(a, placements.get(name, DENSE)) for name, a in arrays.items()}
    values = {name: array.values for name, array in guarded.items()}
    expected = _expected(function, values, settings)
    if output == "out":
        guarded["out"] = Guarded.unwritten(expected.shape, dtype, placements.get("out", DENSE))
    magnitude = expected_of(function, {name: abs(v) for name, v in values.items()}, settings)
    default = "ieee" if function is ck.matmul else "auto"
    kind = "float64" if dtype == np.complex128 else settings.get("precision") or default
    tolerance = (SUM_ERRORS[kind] + np.finfo(dtype).eps) * magnitude
    return Case(function, guarded, settings, output, expected, tolerance)


@np.errstate(all="ignore")
def _expected(function, values, settings):
    """The gradients of `x` and of `w` conjugate the first of their arrays."""
    (first, x), *others = values.items()
    if not others:
        real, imaginary = (expected_of(function, {first: p}, settings) for p in (x.real, x.imag))
        return real + 1j * imaginary
    (second, y), *added = others
    x = x.conj() if "_grad_" in function.__name__ else x

    def product(left, right, part=None):
        terms = {name: getattr(array, part) for name, array in added if part}
        return expected_of(function, {first: left, second: right} | terms, settings)

    real = product(x.real, y.real, "real") - product(x.imag, y.imag)
    return np.asarray(real + 1j * (product(x.real, y.imag, "imag") + product(x.imag, y.real)))


def random_case(seed):
    """The shapes, placements and settings of a random real case. Kinds and ranks go in turn."""
    turn, kind = divmod(seed, len(MAKERS))
    make = MAKERS[kind]
    real = make(seed + turn) if make is matmul else make(seed + turn, 1 + (turn + kind + 1) % 3)
    shapes = {name: array.shape for name, array in real.arrays.items() if name != "out"}
    arrays = complex_normal(seed, np.complex128 if seed % 5 == 4 else np.complex64, **shapes)
    placements = {name: array.placement for name, array in real.arrays.items()}
    settings = {name: value for name, value in real.settings.items() if name != "activation"}
    return complex_case(real.function, arrays, placements, **settings)


def small_case(function, shapes, placements=None, spoil=None, **settings):
    arrays = complex_normal(0, **shapes)
    if spoil:
        spoil(*arrays.values())
    return complex_case(function, arrays, placements, **settings)


def _non_finite(x, w):
    x[0, 1, 2, 3], x[1, 0, 5, 5] = complex(np.nan, 0), complex(1, np.inf)


_LAYER = dict(x=(2, 8, 9, 9), w=(6, 8, 3, 3))
HARD_CASES = {
    "channels last, in place of the residual": lambda: small_case(
        ck.conv2d,
        _LAYER | dict(bias=(6,), residual=(2, 6, 7, 7)),
        dict(x=LAST, w=LAST, residual=LAST),
        output="residual",
    ),
    "NaN and infinity": lambda: small_case(ck.conv2d, _LAYER, spoil=_non_finite),
    "pixels that no window meets": lambda: small_case(
        ck.conv_transpose2d, dict(x=(2, 4, 5, 5), w=(4, 3, 2, 2), bias=(3,)), stride=3
    ),
    "an empty K": lambda: small_case(ck.matmul, dict(a=(5, 0), b=(0, 7))),
    "an empty batch": lambda: small_case(
        ck.conv1d_grad_weight, dict(x=(0, 2, 9), dy=(0, 3, 7)), w_shape=(3, 2, 3)
    ),
}


def upsampling():
    """Complex signals and 90 real taps, transposed at stride 3, with SciPy's answer."""
    from scipy.signal import upfirdn

    (x,), (taps,) = complex_normal(0, x=(2, 1, 200)).values(), normal(1, w=(1, 1, 90)).values()
    case = complex_case(ck.conv_transpose1d, {"x": x, "w": taps.astype(x.dtype)}, stride=3)
    return replace(case, expected=upfirdn(np.float64(taps[0, 0]), np.complex128(x), up=3))


def check_adjoints(seed, run, rank):
    """`<conv(x, w), dy> = <x, dx> = <w, dw>`, where `run` makes a call on NumPy arrays."""
    x, w, y, settings = random_layer(seed, rank)
    settings["precision"] = "auto"
    x, w, dy = complex_normal(seed, x=x.shape, w=w.shape, dy=y.shape).values()
    fprop, dgrad, wgrad = (function_for(name, w.shape) for name in (FPROP, DGRAD, WGRAD))
    pairs = (
        (run(fprop, x=x, w=w, **settings), dy),
        (x, run(dgrad, x_shape=x.shape, w=w, dy=dy, **settings)),
        (w, run(wgrad, x=x, w_shape=w.shape, dy=dy, **settings)),
    )
    products = [np.complex128(left).conj() * right for left, right in pairs]
    scale, sums = max(map(np.linalg.norm, products)), [each.sum() for each in products]
    np.testing.assert_allclose(sums[1:], sums[0], rtol=0, atol=1e-5 * scale)


def method_of(algorithm):
    """What tells one way of making a problem real from another."""
    return algorithm.name, getattr(algorithm, "blocks", None)


def best_of_each_method(case, target):
    call = call_of(case.function, **case.arguments())
    ranked = ranked_candidates(call.describe().problem, target, options_of(call))
    best = {}
    for algorithm, _, _ in ranked:
        best.setdefault(method_of(algorithm), algorithm)
    return [best[method] for method in sorted(best)]
