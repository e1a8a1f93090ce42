"""Seeded random calls of `convkern.signal` and `convkern.ndimage`, with SciPy as the judge."""

import random
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np

MODES = "reflect", "constant", "nearest", "mirror", "wrap"
PAIRS_OF_TYPES = [
    *[("float32", "float32")] * 3,
    ("float32", "float64"),
    ("float64", "float64"),
    ("uint16", "float32"),
    ("uint16", "float64"),
    ("uint8", "float64"),
    ("int16", "int16"),
    ("int32", "int64"),
    ("complex64", "complex64"),
    ("complex64", "float32"),
    ("float32", "complex64"),
    ("complex128", "complex128"),
]


@dataclass
class Case:
    function: str
    arrays: tuple
    settings: dict = field(default_factory=dict)

    def __repr__(self):
        arrays = (f"{each.dtype}{each.shape}/{each.strides}" for each in self.arrays)
        return f"{self.function}({', '.join(arrays)}, {self.settings})"

    def result(self, package, arrays=None):
        module, name = self.function.split(".")
        function = getattr(import_module(f"{package}.{module}"), name)
        return function(*(arrays or self.arrays), **self.settings)

    def expected(self):
        """SciPy reflects wrongly under a filter of several times the array's size, so such an array
        is continued beforehand. It sums signals in their own type, so they are widened."""
        x, w, *_ = *self.arrays, None
        if self.function.startswith("signal") and np.result_type(x, w).kind in "fc":
            wide = [each.astype(np.promote_types(each.dtype, "float64")) for each in (x, w)]
            return self.result("scipy", wide).astype(np.result_type(x, w))
        is_reflected = self.settings.get("mode", "reflect") == "reflect"
        if self.function in ("ndimage.correlate", "ndimage.convolve") and is_reflected:
            margins = [
                taps if taps > size else 0 for taps, size in zip(w.shape, x.shape, strict=True)
            ]
            result = self.result("scipy", (np.pad(x, [(n, n) for n in margins], "symmetric"), w))
            return result[tuple(slice(n, n + m) for n, m in zip(margins, x.shape, strict=True))]
        return self.result("scipy")

    def check(self, there=None, back=np.asarray):
        """Integers must be equal, and NaN must be where SciPy has it."""
        arrays = there and [*map(there, self.arrays)]
        result, expected = back(self.result("convkern", arrays)), self.expected()
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), self
        if expected.dtype.kind not in "fc":
            return np.testing.assert_array_equal(result, expected, err_msg=repr(self))
        scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1)
        error = np.finfo(expected.dtype).eps * (1 if expected.dtype == "float16" else 50) * scale
        np.testing.assert_allclose(result, expected, rtol=0, atol=error, err_msg=repr(self))


def array(seed, shape, dtype="float32"):
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        return generator.integers(
            -40 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 100, shape
        ).astype(dtype)
    real, imaginary = generator.standard_normal((2, *shape))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def box(shape, dtype="float64"):
    """Its sums are often a rounding error away from an integer, which truncation then shows."""
    return np.full(shape, 1 / np.prod(shape), dtype)


def random_case(seed):
    pick = random.Random(seed)
    function = pick.choice(
        [
            f"ndimage.{name}{suffix}"
            for name in ("correlate", "convolve")
            for suffix in ("", "", "1d")
        ]
        + [f"signal.{name}{suffix}" for name in ("correlate", "convolve") for suffix in ("", "2d")]
        + ["ndimage.gaussian_filter"]
    )
    rank = 2 if function.endswith("2d") else pick.randint(1, 3)
    longest, most_taps = {1: (700, 90), 2: (48, 12), 3: (18, 5)}[rank]
    shape = [
        pick.choice([1, 2, 3, longest, *pick.sample(range(4, longest), 4)]) for _ in range(rank)
    ]
    taps = [pick.randint(1, most_taps) for _ in range(rank)]
    x_type, w_type = pick.choice(PAIRS_OF_TYPES)
    x = _laid_out(array(seed, shape, x_type), pick)
    if function.startswith("signal"):
        return _of_signal(function, x, array(seed + 1, taps, w_type), pick)
    settings = {"mode": pick.choice(MODES), "cval": pick.choice([0, 3, 2.5])}
    if function.endswith("filter"):
        sigma = [pick.choice([0, 0.6, 1, 2.5]) for _ in shape]
        order = [pick.randint(0, 2) * (x.dtype.kind in "fc") for _ in shape]
        return Case(function, (x,), settings | {"sigma": sigma, "order": order})
    origin = [pick.randint(-(n // 2), (n - 1) // 2) for n in taps]
    if function.endswith("1d"):
        taps, origin, settings["axis"] = taps[:1], origin[0], pick.randrange(-rank, rank)
    is_box = x.dtype.kind == "u" and pick.random() < 0.7
    w = box(taps, w_type) if is_box else array(seed + 1, taps, w_type)
    if x.dtype.kind in "iu" and pick.random() < 0.3:
        settings["output"] = pick.choice(["float32", "float64", "int64"])
    return Case(function, (x, _laid_out(w, pick)), settings | {"origin": origin})


def _of_signal(function, x, w, pick):
    is_nested = all(np.less_equal(x.shape, w.shape)) or all(np.less_equal(w.shape, x.shape))
    settings = {"mode": pick.choice(["full", "same", "valid"][: 2 + is_nested])}
    if function.endswith("2d"):
        settings |= {
            "boundary": pick.choice(["fill", "wrap", "symm"]),
            "fillvalue": pick.choice([0, 3]),
        }
    else:
        settings["method"] = "direct"
    if np.result_type(x, w).kind in "iu":  # SciPy's N-d sums take the type of the first array.
        x = x.astype(np.result_type(x, w))
    return Case(function, (w, x) if pick.random() < 0.3 else (x, w), settings)


def _laid_out(values, pick):
    """The same values in C order, in Fortran order, reversed in memory, or with gaps."""
    layouts = [np.asarray] * 4 + [
        np.asfortranarray,
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: np.repeat(a, 2, -1)[..., 1::2],
    ]
    return pick.choice(layouts)(values)


def _with_nan(values, *places):
    for place in places:
        values[place] = np.nan
    return values


def _diamond(size):
    distances = np.abs(np.arange(size) - size // 2)
    return (np.add.outer(distances, distances) <= size // 2).astype("float32")


def _ndimage(x, w, **settings):
    return Case("ndimage.correlate", (x, w), settings)


def _signal(x, w, mode="same", name="convolve"):
    return Case(f"signal.{name}", (x, w), {"mode": mode, "method": "direct"})


CASES = {
    "several tiles": lambda: _ndimage(array(0, (150, 420)), array(1, (3, 3))),
    "chunks both ways": lambda: _signal(_with_nan(array(0, (50, 80)), (3, 70)), array(1, (35, 37))),
    "a long signal": lambda: _signal(_with_nan(array(0, (5000,)), 2000), array(1, (1031,)), "full"),
    "a tall filter": lambda: _ndimage(array(0, (70, 64)), array(1, (101, 1)), mode="mirror"),
    "a volume": lambda: _ndimage(array(0, (9, 36, 40)), array(1, (4, 5, 3)), mode="nearest"),
    "a NaN under zeros": lambda: _ndimage(
        _with_nan(array(0, (70, 90)), (0, 0), (30, 40)), _diamond(7)
    ),
    "a NaN fill": lambda: _ndimage(
        array(0, (70, 90), "uint8"), _diamond(7), mode="constant", cval=np.nan, output="float32"
    ),
    "a camera frame": lambda: _ndimage(array(0, (100, 132), "uint16"), box((5, 5))),
    "exact products": lambda: _ndimage(array(0, (60, 132), "uint16"), box((9, 9), "float32")),
    "integers in Fortran order": lambda: _ndimage(
        array(0, (30, 20, 18), "uint8").T, box((3, 3, 3))
    ),
    "integers under a wide filter": lambda: _ndimage(
        array(0, (4, 600), "uint8") // 50, box((2, 530))
    ),
    "colours": lambda: Case(
        "ndimage.gaussian_filter", (array(0, (70, 90, 3)),), {"sigma": (2, 2, 0)}
    ),
    "a flat frame": lambda: Case(
        "ndimage.gaussian_filter", (np.full((40, 50), 1000, "uint16"),), {"sigma": 2}
    ),
    "four axes": lambda: _ndimage(array(0, (5, 6, 20, 24)), array(1, (2, 3, 3, 2)), mode="wrap"),
    "complex, the larger second": lambda: _signal(
        array(0, (9, 16), "complex64"), array(1, (40, 52), "complex64"), "full", "correlate"
    ),
    "integers that wrap round": lambda: _signal(
        array(0, (3000,), "int8"), array(1, (130,), "int8")
    ),
    "truth values": lambda: _signal(array(0, (3000,)) > 2.7, array(1, (130,), "bool")),
    "float16": lambda: _signal(array(0, (3000,), "float16"), array(1, (130,), "float16")),
}
"""All but "a flat frame" are large enough for the stencil."""
