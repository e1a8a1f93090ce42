"""The promise of `precision="auto"`: inputs that strain it, and its check, on NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import convkern as ck

SHARE = 2e-6
"""Of the norm of a row or a column, or of the norm of its terms' scale."""
ORDINARY_ERROR = 1e-6
"""Of the whole result, on ordinary data."""


@dataclass(frozen=True)
class Trial:
    """A call under "auto", whose result is the product of `left` and `right`."""

    name: str
    function: Callable
    arrays: dict[str, np.ndarray]
    settings: dict
    left: np.ndarray
    """Pixels by terms."""
    right: np.ndarray
    """Terms by channels."""
    channel_axis: int
    """Of the result."""
    taps: int = 1
    """How many terms in a row have the same channel."""

    def arguments(self):
        """The function's keyword arguments."""
        return self.arrays | self.settings | {"precision": "auto"}

    def check(self, result, note=""):
        """Asserts the promise in every row and every column."""
        error = self._error(result)
        for line, axis in (("row", 1), ("column", 0)):
            errors = np.linalg.norm(error, axis=axis)
            norms = np.linalg.norm(self.expected, axis=axis)
            limits = SHARE * np.maximum(norms, np.linalg.norm(self._scale, axis=axis))
            if not (errors <= limits).all():  # The plain sum is slow, and seldom matters.
                plain = np.linalg.norm(self._plain_errors, axis=1 + axis)
                limits = np.maximum(limits, 2 * plain.max(0))
                limits = limits + np.linalg.norm(self._underflow, axis=axis)
            (broken,) = np.nonzero(~(errors <= limits))
            assert not len(broken), (
                f"{len(broken)} of {len(errors)} {line}s break the promise: {line} {broken[0]} "
                f"is off by {errors[broken[0]]:.3g}, over {limits[broken[0]]:.3g}: "
                f"{self.function.__name__} with {self.name} {note}"
            )

    def relative_error(self, result):
        """Of the whole result."""
        return np.linalg.norm(self._error(result)) / np.linalg.norm(self.expected)

    @cached_property
    def expected(self):
        """Pixels by channels, in float64."""
        return np.float64(self.left) @ np.float64(self.right)

    @cached_property
    def _scale(self):
        return np.sqrt(np.float64(self.left) ** 2 @ np.float64(self.right) ** 2)

    @cached_property
    def _plain_errors(self):
        """That of adding the terms one after another in float32, in either order of a window."""
        terms, errors = np.arange(len(self.right)), []
        for order in {1, self.taps}:
            sums = np.zeros(self.expected.shape, np.float32)
            for term in terms.reshape(-1, order).T.flat:
                sums += np.outer(self.left[:, term], self.right[term])
            assert np.isfinite(sums).all(), "a sum that overflows would allow any error"
            errors.append(sums - self.expected)
        return np.stack(errors)

    @cached_property
    def _underflow(self):
        """What a result may be off by where its products have no normal float32."""
        return np.float64(self.left != 0) @ np.float64(self.right != 0) * 2.0**-149

    def _error(self, result):
        assert result.dtype == np.float32
        matrix = np.moveaxis(result, self.channel_axis, -1).reshape(-1, self.expected.shape[1])
        assert matrix.shape == self.expected.shape
        return matrix - self.expected


def convolution(name, x=(4, 64, 7, 8), w=(32, 64, 3, 3), *, stride=1, padding=1, layout=None):
    """A convolution of the named inputs. The shapes are channels-first, whatever the layout."""
    x, w = _inputs(name, x, w)
    left, right = _windows(x, w.shape[2:], stride, padding), w.reshape(len(w), -1).T
    first = "NC" + "DHW"[5 - x.ndim :]
    layout, function = layout or first, getattr(ck, f"conv{x.ndim - 2}d")
    axes = [*map(first.index, layout)]
    arrays = {"x": x.transpose(axes).copy(), "w": w.transpose(axes).copy()}
    settings = {"stride": stride, "padding": padding, "layout": layout}
    return Trial(name, function, arrays, settings, left, right, layout.index("C"), w[0, 0].size)


def input_gradient(name, dy=(4, 64, 7, 8), channels=24, taps=3, stride=2):
    """`conv2d_grad_input` with no padding. The named images are `dy`."""
    dy, w = _inputs(name, dy, (channels, dy[1], taps, taps))
    sizes = [(size - 1) * stride + taps for size in dy.shape[2:]]
    spread = np.zeros((*dy.shape[:2], *(size + taps - 1 for size in sizes)), np.float32)
    spread[:, :, taps - 1 : sizes[0] : stride, taps - 1 : sizes[1] : stride] = dy
    arrays = {"w": w[:, :, ::-1, ::-1].swapaxes(0, 1).copy(), "dy": dy}
    settings = {"x_shape": (len(dy), channels, *sizes), "stride": stride}
    left, right = _windows(spread, (taps, taps)), w.reshape(channels, -1).T
    return Trial(name, ck.conv2d_grad_input, arrays, settings, left, right, 1, taps**2)


def weight_gradient(name, x=(4, 24, 13, 14), filters=None, taps=3, stride=1):
    """`conv2d_grad_weight` of a padded layer. The named weights, shaped as images, are `dy`."""
    sizes = ((size - 1) // stride + 1 for size in x[2:])
    x, dy = _inputs(name, x, (x[0], filters or x[1], *sizes))
    left = _windows(x, (taps, taps), stride, taps // 2).T
    right = np.moveaxis(dy, 1, -1).reshape(-1, dy.shape[1])
    settings = {"w_shape": (dy.shape[1], x.shape[1], taps, taps), "padding": taps // 2}
    arrays = {"x": x, "dy": dy}
    return Trial(name, ck.conv2d_grad_weight, arrays, settings | {"stride": stride}, left, right, 0)


def _windows(x, taps, stride=1, padding=0):
    """Pixels by channels and taps."""
    spatial = tuple(range(2, x.ndim))
    padded = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * len(taps)])
    windows = sliding_window_view(padded, taps, spatial)[:, :, *[np.s_[::stride]] * len(taps)]
    return np.moveaxis(windows, 1, spatial[-1]).reshape(-1, x.shape[1] * np.prod(taps))


BESIDE_THE_OUTLIER = 0, 5, 9
LOST_PIXELS = [None, BESIDE_THE_OUTLIER, (1, 5, 5), (2, 20, 7), (3, 38, 38)]


def sparse_channel(monkeypatch, sparse, pixel):
    """A wgrad in which a channel of `x` (0) or `dy` (1) has an outlier that meets only zeros.

    Its only other value, if it has one at a `pixel`, is too small to share a scale with that.
    """

    def inputs(*operands):
        own, other = operands[sparse], operands[1 - sparse]
        own[:, 69], other[0, ..., : 8 if pixel == BESIDE_THE_OUTLIER else None] = 0, 0
        own[0, 69, 5, 5], other[1, :, 20, 20] = 1e30, 1e-7
        if pixel:
            own[pixel[0], 69, *pixel[1:]] = 1
        return operands

    monkeypatch.setitem(INPUTS, "sparse", inputs)
    return weight_gradient("sparse", (4, 72, 40, 40))


def lost_terms(shape=(4, 24, 7, 7)):
    """A weight gradient whose first channel is 0.1, from two terms far below an outlier."""
    x, dy = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    dy[0], x[:, 0] = 0, 0
    x[0, 0], x[1, 0, 1, 1], x[1, 0, 4, 4] = 1e11, 1.1, 1
    dy[1, :, :3, :3], dy[1, :, 3:6, 3:6] = 1, -1
    return {"x": x, "w_shape": (shape[1], shape[1], 3, 3), "dy": dy, "padding": 1}


def sgemm(name, n=40, k=136, *, trans_a=False, trans_b=False):
    """`sgemm` on the named inputs. The 224 rows of `a` are the pixels of four images."""
    x, w = _inputs(name, (4, k, 7, 8), (n, k, 1, 1))
    a, b = np.moveaxis(x, 1, -1).reshape(-1, k), w.reshape(n, k).T
    arrays = {"a": (a.T if trans_a else a).copy(), "b": (b.T if trans_b else b).copy()}
    return Trial(name, ck.sgemm, arrays, {"trans_a": trans_a, "trans_b": trans_b}, a, b, 1)


def _inputs(name, x_shape, w_shape):
    rng = np.random.default_rng(0)
    flat = (rng.standard_normal(s).reshape(*s[:2], -1, s[-1]) for s in (x_shape, w_shape))
    x, w = INPUTS[name](*flat)
    return np.float32(x).reshape(x_shape), np.float32(w).reshape(w_shape)


def _ordinary(x, w):
    """Activations after a ReLU, and He's weights."""
    return np.maximum(x, 0), w * np.sqrt(2 / w[0].size)


def _with_outlier(array, factor):
    array[tuple(size // 2 for size in array.shape)] = factor
    return array


def _idle_outlier(x, w):
    """One filter's other weights are faint beside it, and are all that count."""
    x[:, w.shape[1] // 2 % x.shape[1]] = 0
    return x, _with_outlier(w, 1e12)


def _faint_among_large(x, w):
    """A pixel is faint beside a channel that meets only zeros. Others hide it in a column."""
    middle = (1, slice(None), x.shape[2] // 2, x.shape[3] // 2)
    x[middle] *= 1e-12
    x[middle][0], w[:, 0] = 1, 0
    return x * 1e30, w * 1e-30


def _scaled_images(x, w):
    return x * np.logspace(-10, 10, len(x)).reshape(-1, 1, 1, 1), w


def _scaled_regions(x, w):
    """The quarters of each image."""
    rows, columns = (2 * np.arange(size) // size for size in x.shape[2:])
    return x * np.array([[1e-10, 1e10], [1e3, 1e-3]])[np.ix_(rows, columns)], w


def _shuffled_channels(x, w):
    scales = np.random.default_rng(1).permutation(np.logspace(-4, 4, x.shape[1])).reshape(-1, 1, 1)
    return x * scales, w / np.resize(scales, (w.shape[1], 1, 1))


def _scaled(array, axes, decades=6):
    """Each place along the axes has a scale of its own."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(array.shape)]
    return array * 10 ** np.random.default_rng(2).uniform(-decades, decades, shape)


def _sparse(array):
    return array * (np.random.default_rng(3).random(array.shape) < 0.02)


def _constant(x, w):
    return 0 * x + 1.7, 0 * w + 1.45


def _nearly_faint(power):
    """Equal values, in the same block as a large one that meets only zeros."""

    def make(x, w):
        x[:] = np.linspace(1.01, 1.2, len(x)).reshape(-1, 1, 1, 1)
        w[:] = np.resize(np.repeat([1, -1], 8), (w.shape[1], 1, 1))
        x[:, 0], w[:, 0] = 2.0**power, 0
        return x, w

    return make


def _nearly_dead_channels(x, w):
    """As a ReLU leaves them: some are 0 but for a corner. All have a faint value."""
    x[:, ::3], w[0, :, -1, -1] = 0, 1e-7
    x[0, ::3, 0, 0], x[1, :, 0, 0] = 1, 1e-7
    return x, w


ORDINARY = "ordinary values"
NEARLY_DEAD = "nearly dead channels"
SHUFFLED = "shuffled channels against inverse weights"
UNDERFLOW = "results under the smallest normal number"
CONSTANT_BUT_ONE = "constant but for one weight"
INVERSE_IMAGES = "images scaled against inverse gradients"

INPUTS = {
    ORDINARY: _ordinary,
    "one value 1e8 times the rest": lambda x, w: (_with_outlier(x, 1e8), w),
    "one value 1e12 times the rest": lambda x, w: (_with_outlier(x, 1e12), w),
    "one weight 1e8 times the rest": lambda x, w: (x, _with_outlier(w, 1e8)),
    "one weight 1e12 times the rest": lambda x, w: (x, _with_outlier(w, 1e12)),
    "one weight 1e12 times the rest that meets only zeros": _idle_outlier,
    "a faint pixel among 1e30s, against 1e-30s": _faint_among_large,
    "a faint tap among 1e30s, against 1e-30s": lambda x, w: _faint_among_large(w, x)[::-1],
    "all just under a power of two": lambda x, w: (2 - abs(x) / 2**10, 4 - abs(w) / 2**9),
    "images scaled 1e-10 to 1e10": _scaled_images,
    "regions scaled 1e-10 to 1e10": _scaled_regions,
    "filters scaled 1e-10 to 1e10": lambda x, w: _scaled_images(w, x)[::-1],
    SHUFFLED: _shuffled_channels,
    NEARLY_DEAD: _nearly_dead_channels,
    UNDERFLOW: lambda x, w: (x * 1e-21, w * 1e-21),
    INVERSE_IMAGES: lambda x, w: (_scaled_images(x, w)[0], _scaled_images(w, x)[0][::-1]),
    "values near 1e-30": lambda x, w: (x * 1e-30, w),
    "values near 1e30": lambda x, w: (x * 1e30, w),
    "values near 1e-30 and weights near 1e30": lambda x, w: (x * 1e-30, w * 1e30),
    "values near 1e30 and weights near 1e-30": lambda x, w: (x * 1e30, w * 1e-30),
    "values and weights near 1e-30": lambda x, w: (x * 1e-30, w * 1e-30),
    "zero values": lambda x, w: (x * 0, w),
    "zero values and weights": lambda x, w: (x * 0, w * 0),
    "constant values and weights": _constant,
    CONSTANT_BUT_ONE: lambda x, w: (0 * x + 1.7, _with_outlier(0 * w + 1.45, 1.45e7)),
    "constant but for one value": lambda x, w: (_with_outlier(0 * x + 1.7, 1.7e7), 0 * w + 1.45),
    **{f"a channel 2^{n} times the rest": _nearly_faint(n) for n in (17, 18, 19)},
    "sparse values": lambda x, w: (_sparse(x), w),
    "sparse weights": lambda x, w: (x, _sparse(w)),
    "sparse, with a scale for each element": lambda *both: (
        _sparse(_scaled(each, range(4))) for each in both
    ),
    "values scaled by pixel": lambda x, w: (_scaled(x, (0, 2, 3)), w),
    "values scaled by channel": lambda x, w: (_scaled(x, (1,)), w),
    "weights scaled by tap": lambda x, w: (x, _scaled(w, (2, 3))),
    "weights scaled by channel": lambda x, w: (x, _scaled(w, (1,))),
    "a scale for each element": lambda *both: (_scaled(each, range(4)) for each in both),
    "positive values and weights": lambda x, w: (abs(x), abs(w)),
}
"""Each makes its inputs from normally distributed NCHW images and KCRS filters."""
