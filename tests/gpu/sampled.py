"""Calls too large for the host. Inputs repeat a short pattern, and results are sampled."""

from functools import cache
from math import prod

import ml_dtypes
import numpy as np

import convkern as ck
from tests.cases import SUM_ERRORS, function_for, normal
from tests.gpu.memory import bytes_of, copy, cupy, upload

PERIOD = 100_003
"""A prime, so that an offset that has wrapped round finds another value."""
RUN = 16
"""The neighbouring elements in one sample."""


def repeated(values, shape):
    """`numpy.resize(values, shape)` on the device."""
    array = cupy.ndarray(shape, values.dtype)
    memory, start = bytes_of(array), upload(values.ravel()[: array.size])
    copy(start, memory)
    filled = start.nbytes
    while filled < memory.size:
        copy(memory[: min(filled, memory.size - filled)], memory[filled:])
        filled *= 2
    return array


class Patterned:
    """A dense array on the device whose every element the host can tell."""

    def __init__(self, shape, dtype, seed):
        self.shape, self._pattern = shape, _pattern(np.dtype(dtype), seed)
        self.array = repeated(self._pattern, shape)

    def at(self, *indices):
        """In float64, and zero outside the array."""
        offset, inside = 0, True
        for index, size in zip(indices, self.shape, strict=True):
            offset, inside = offset * size + index, inside & (index >= 0) & (index < size)
        return self._pattern[offset % PERIOD].astype(np.float64) * inside


class Convolution:
    """At stride 1, padded to keep the size of the image."""

    def __init__(self, x, w, dtype, layout="NCHW"):
        self._x, self._w, self._layout = Patterned(x, dtype, 0), Patterned(w, dtype, 1), layout
        self.function = function_for("conv{}d", w)
        self._padding = {axis: w[layout.index(axis)] // 2 for axis in layout.strip("NC")}
        self.arguments = {
            "x": self._x.array,
            "w": self._w.array,
            "padding": (*self._padding.values(),),
            "layout": layout,
        }
        self.shape = tuple(w[0] if axis == "C" else n for axis, n in zip(layout, x, strict=True))

    def terms(self, *indices):
        """Those of the sums at these places in the result."""
        out = dict(zip(self._layout, indices, strict=True))
        taps = np.indices(self._w.shape[1:]).reshape(len(self._layout) - 1, -1)
        tap = dict(zip(self._layout[1:], taps, strict=True))
        pixel = {axis: out[axis] + tap[axis] - before for axis, before in self._padding.items()}
        x = pixel | {"N": out["N"], "C": tap["C"]}
        return self._x.at(*map(x.get, self._layout)) * self._w.at(out["C"], *taps)


class Dgrad:
    """In NCHW, at stride 1, padded to keep the size of the image."""

    function = staticmethod(ck.conv2d_grad_input)

    def __init__(self, x, w, dtype):
        self._w, self._dy = Patterned(w, dtype, 1), Patterned((x[0], w[0], *x[2:]), dtype, 0)
        self.arguments = dict(x_shape=x, w=self._w.array, dy=self._dy.array, padding=w[2] // 2)
        self.shape = x

    def terms(self, n, c, h, w):
        k, r, s = np.indices(np.delete(self._w.shape, 1)).reshape(3, -1)
        padding = self.arguments["padding"]
        return self._dy.at(n, k, h + padding - r, w + padding - s) * self._w.at(k, c, r, s)


class Wgrad:
    """Of one such image. `dy` is zero but for a few pixels, so that the host can do the sums."""

    function = staticmethod(ck.conv2d_grad_weight)

    def __init__(self, x, w, dtype):
        self._x, self.shape = Patterned(x, dtype, 0), w
        chosen = np.linspace(0, prod(x[2:]) - 1, 100, dtype=int)
        self._pixels = np.unravel_index(chosen, x[2:])
        self._values = normal(1, dtype, dy=(w[0], len(chosen)))["dy"]
        dy = np.zeros((1, w[0], *x[2:]), dtype)
        dy[0][:, *self._pixels] = self._values
        self.arguments = dict(x=self._x.array, w_shape=w, dy=upload(dy), padding=w[2] // 2)

    def terms(self, k, c, r, s):
        (p, q), padding = self._pixels, self.arguments["padding"]
        pixels = self._x.at(0, c, p + r - padding, q + s - padding)
        return pixels * self._values[k[:, 0]].astype(np.float64)


class Product:
    function = staticmethod(ck.matmul)

    def __init__(self, m, n, k, dtype):
        self._a, self._b = Patterned((m, k), dtype, 0), Patterned((k, n), dtype, 1)
        self.arguments = {"a": self._a.array, "b": self._b.array}
        self.shape = m, n

    def terms(self, row, column):
        depth = np.arange(self._a.shape[1])
        return self._a.at(row, depth) * self._b.at(depth, column)


class Samples:
    """The two ends of a result, the places where offsets outgrow 32 bits, and random ones."""

    def __init__(self, call, count, further=()):
        """`further` holds the offsets of more samples."""
        self._shape, last = call.shape, prod(call.shape) - RUN
        edges = [2**bits - RUN // 2 for bits in (29, 30, 31, 32) if 2**bits < last]
        self._starts = [
            0,
            last,
            *edges,
            *further,
            *np.random.default_rng(0).integers(0, last, count).tolist(),
        ]
        self._offsets = np.add.outer(self._starts, np.arange(RUN)).ravel()
        terms = call.terms(*np.unravel_index(self._offsets[:, None], call.shape))
        self._expected, self._magnitude = terms.sum(axis=1), abs(terms).sum(axis=1)

    def check(self, result, note=""):
        assert result.shape == self._shape
        assert result.flags.c_contiguous
        memory, size = bytes_of(result), result.dtype.itemsize
        runs = [memory[start * size : (start + RUN) * size].get() for start in self._starts]
        found = np.concatenate(runs).view(result.dtype).astype(np.float64)
        rounding = float(ml_dtypes.finfo(result.dtype).eps) / 2 * abs(self._expected)
        close = abs(found - self._expected) <= SUM_ERRORS["auto"] * self._magnitude + rounding
        assert close.all(), (
            f"in {self._shape}, the elements {self._offsets[~close]} are {found[~close]} "
            f"for {self._expected[~close]}: {note}"
        )


@cache
def _pattern(dtype, seed):
    return normal(seed, dtype, pattern=PERIOD)["pattern"]
