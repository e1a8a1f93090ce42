"""The taps of a Gaussian filter, and its passes along one axis after another."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from convkern.ops.filter import ndimage
from convkern.ops.filter.call import module_of
from convkern.ops.filter.ndimage import Window
from convkern.runtime.libraries import Array

MOST_KEPT = 1024
"""The filters that stay on the GPUs. None ever leaves, as a stream or a graph may still read it."""

_kept: dict[tuple["Gaussian", int | None], Array] = {}


class Gaussian(NamedTuple):
    variance: float
    decay: float
    """The factor of a place's square in the exponent. As in SciPy, both are rounded to the type
    of sigma, which an integer result shows."""
    order: int
    radius: int

    @staticmethod
    def of(sigma: Any, order: Any, truncate: float, radius: Any) -> "Gaussian":
        radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
        for name, value in (("order", order), ("radius", radius)):
            if not isinstance(value, Integral) or int(value) < 0:
                raise ValueError(f"{name} must be an integer of at least 0, not {value!r}")
        if not float(sigma):
            raise ValueError("sigma must not be 0")
        sigma = sigma if isinstance(sigma, np.floating) else float(sigma)
        variance = sigma * sigma
        return Gaussian(float(variance), float(-0.5 / variance), int(order), int(radius))

    def taps(self) -> Array:
        """The weights to correlate with. A derivative is the bell curve times a polynomial."""
        places = np.arange(-self.radius, self.radius + 1)
        bell = np.exp(self.decay * places**2)
        factor = Polynomial([1.0])
        for _ in range(self.order):
            factor = factor.deriv() + factor * Polynomial([0, -1 / self.variance])
        return (factor(places) * (bell / bell.sum()))[::-1].copy()

    def taps_beside(self, x: Array) -> Array:
        """The weights, where `x` is."""
        xp = module_of(x)
        key = self, None if xp is np else x.device.id
        if (taps := _kept.get(key)) is not None:
            return taps
        if xp is np:
            taps = self.taps()
        else:
            with x.device:
                taps = xp.asarray(self.taps(), blocking=True)
        return _kept.setdefault(key, taps) if len(_kept) < MOST_KEPT else taps


def smooth(x: Array, passes: Sequence[tuple[Gaussian, Window]], output: Any, cval: Any) -> Array:
    """Each pass rounds to the output's type, as in SciPy. Only the last writes to `output`."""
    is_given = not isinstance(output, np.dtype)
    dtype = output.dtype if is_given else output
    if not passes:
        if not is_given:
            return x.astype(dtype, order="C")
        output[...] = x
        return output
    for turn, (gaussian, window) in enumerate(passes, 1):
        into = output if turn == len(passes) else dtype
        x = ndimage.apply(x, gaussian.taps_beside(x), into, window, cval)
    return x
