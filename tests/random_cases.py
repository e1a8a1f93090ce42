"""Seeded random cases. What matters most goes in turn with the seed, so that a few cover it all."""

import random

import numpy as np

import convkern as ck
from tests.cases import DTYPES, expected_of, function_for, make_case, normal
from tests.guarded import Placement

DTYPE_TURNS = (*DTYPES, np.dtype(np.float32))
PRECISIONS = ("ieee", None, "tf32")
ACTIVATIONS = (None, "relu", "gelu", "silu")
PADDINGS = ("int", "same", "pair", "sides", "valid", "full", "int")
MOST_TAPS, SPARE_PIXELS = {1: 7, 2: 7, 3: 3}, {1: 200, 2: 14, 3: 5}
"""Along one axis, by the rank. They keep a volume small enough to emulate."""
SCALARS = (1.0, -0.75, 2.5)
"""Exact in float32, in which the kernels take them."""


def convolution(seed, rank=None):
    """Even seeds have the round sizes and dense arrays that allow vectors, and odd ones do not."""
    rng = random.Random(seed)
    tidy, dtype = seed % 2 == 0, _turn(DTYPE_TURNS, seed)
    dimensions = rank or (1 if seed % 9 in (4, 7) else 2)
    channels_last = seed // 2 % 2 == 1
    groups = rng.choice((1, 1, 1, 2, 3))
    channels = rng.choice((4, 8, 16, 24, 64) if tidy else (1, 3, 5, 17, 35))
    filters = rng.choice((8, 16, 64, 136) if tidy else (1, 3, 21, 45, 131))
    taps, settings, sizes = _windows(rng, dimensions, tidy, _turn(PADDINGS, seed))
    if groups > 1 or max(taps) > 3:
        channels = min(channels, 8 if tidy else 5)

    def arranged(count, rest):
        return (*rest, count) if channels_last else (count, *rest)

    batch = rng.choice(((), (1,), (2,), (3,), (4,)))
    shapes = {
        "x": (*batch, *arranged(groups * channels, sizes)),
        "w": (groups * filters, *arranged(channels, taps)),
    }
    function = function_for("conv{}d", shapes["w"])
    settings |= {"groups": groups, "layout": "N" + "".join(arranged("C", "DHW"[-dimensions:]))}
    shapes["out"] = expected_of(function, normal(seed, np.float64, **shapes), settings).shape
    if rng.random() < 0.5:
        shapes["bias"] = (groups * filters,)
    if rng.random() < 0.4:
        shapes["residual"] = shapes["out"]
    settings |= {"activation": rng.choice(ACTIVATIONS), "precision": _turn(PRECISIONS, seed)}

    against_layout = rng.random() < 0.3

    def order(name, ndim):
        """Mostly the same memory order for all arrays, which need not be that of the layout."""
        if name == "bias" or against_layout == (rng.random() < 0.15):
            return None
        axes = list(range(ndim))
        first = ndim - dimensions - 1
        axes.insert(first, axes.pop()) if channels_last else axes.append(axes.pop(first))
        return tuple(axes)

    placements = {
        name: _placement(rng, name, shape, order(name, len(shape)), tidy)
        for name, shape in shapes.items()
    }
    del shapes["out"]
    return make_case(function, normal(seed, dtype, **shapes), placements, **settings)


def sgemm(seed):
    """Each four seeds have every transpose. Sizes are round for half of them."""
    rng = random.Random(seed)
    trans_a, trans_b, tidy = bool(seed & 1), bool(seed & 2), not seed & 4
    m, n, k = _matrix_sizes(rng, tidy)
    shapes = {"a": (k, m) if trans_a else (m, k), "b": (n, k) if trans_b else (k, n)}
    settings = {"trans_a": trans_a, "trans_b": trans_b, "alpha": rng.choice(SCALARS)}
    if seed % 3:
        shapes["c"] = rng.choice(((m, n), (m, n), (n,), (m, 1)))
        settings["beta"] = rng.choice(SCALARS)
    placements = _matrix_placements(rng, shapes | {"out": (m, n)}, tidy)
    precision = rng.choice((None, None, "auto", "tf32"))
    return make_case(ck.sgemm, normal(seed, **shapes), placements, precision=precision, **settings)


def matmul(seed):
    rng = random.Random(seed)
    tidy, dtype = seed % 2 == 0, _turn(DTYPE_TURNS, seed)
    m, n, k = _matrix_sizes(rng, tidy)
    forms = (
        ((3, m, k), (3, k, n)),
        ((2, m, k), (k, n)),
        ((m, k), (3, k, n)),
        ((2, 1, m, k), (3, k, n)),
        ((k,), (2, k, n)),
        ((2, 2, m, k), (2, 1, k, n)),
        ((m, k), (k, n)),
        ((3, m, k), (k,)),
        ((k,), (k,)),
    )
    shapes = dict(zip("ab", _turn(forms, seed), strict=True))
    result = np.matmul(*map(np.zeros, shapes.values())).shape
    placements = _matrix_placements(rng, shapes | {"out": result}, tidy)
    return make_case(ck.matmul, normal(seed, dtype, **shapes), placements)


def _turn(choices, seed):
    return choices[seed % len(choices)]


def _windows(rng, dimensions, tidy, padding_form):
    """The filter's size, the settings that slide it, and an image that it fits."""

    def each_axis(*choices):
        first = rng.choice(choices)
        return first, *(first if tidy else rng.choice(choices) for _ in range(dimensions - 1))

    def setting(values):
        return values[0] if len(set(values)) == 1 else values

    taps = each_axis(1, 1, 3, 3, 4) if tidy else each_axis(1, 2, 3, 3, 5, 7)
    taps = tuple(min(n, MOST_TAPS[dimensions]) for n in taps)
    stride, dilation = each_axis(1, 1, 1, 2, 3), each_axis(1, 1, 1, 2, 3)
    sides = tuple((rng.randrange(4), rng.randrange(4)) for _ in taps)
    numeric = {
        "int": taps[0] // 2,
        "pair": (*sides[0], sides[-1][0])[:dimensions] if dimensions > 1 else sides[0][0],
        "sides": sides if dimensions > 1 else sides[0],
    }
    padding = numeric.get(padding_form, padding_form)
    spans = [(n - 1) * step + 1 for n, step in zip(taps, dilation, strict=True)]
    sizes = [span + rng.randrange(SPARE_PIXELS[dimensions]) for span in spans]
    if tidy:
        sizes[-2:] = [-(-size // 8) * 8 for size in sizes[-2:]]
    settings = {"stride": setting(stride), "padding": padding, "dilation": setting(dilation)}
    return taps, settings, sizes


def _matrix_sizes(rng, tidy):
    sides = (8, 64, 128, 132, 200) if tidy else (1, 7, 33, 67, 129, 190)
    depths = (16, 64, 72, 256) if tidy else (1, 5, 31, 77, 301)
    return rng.choice(sides), rng.choice(sides), rng.choice(depths)


def _matrix_placements(rng, shapes, tidy):
    def order(ndim):
        transposed = ndim > 1 and rng.random() < 0.3
        return (*range(ndim - 2), ndim - 1, ndim - 2) if transposed else None

    return {name: _placement(rng, name, s, order(len(s)), tidy) for name, s in shapes.items()}


def _placement(rng, name, shape, order, tidy):
    """Dense, or with one of the things that rule out vectors."""
    if not shape or rng.random() < (0.85 if tidy else 0.4):
        return Placement(order)
    kinds = [
        {"shift": rng.choice((1, 1, 2, 3))},
        {"margin": rng.choice((1, 2, 8))},
        {"steps": tuple(rng.choice((1, -1)) for _ in shape)},
        {"steps": tuple(rng.choice((1, 2, -2)) for _ in shape)},
    ]
    if name != "out":
        kinds.append({"repeated": rng.randrange(len(shape))})
    return Placement(order, **rng.choice(kinds))


def random_cases(convolutions, sgemms, matmuls):
    """As many cases of each kind, as pairs of a function and its seed."""
    counts = {convolution: convolutions, sgemm: sgemms, matmul: matmuls}
    return [(make, seed) for make, count in counts.items() for seed in range(count)]
