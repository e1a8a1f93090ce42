"""Softmax and its gradient in NumPy, a few lines at a time."""

from collections.abc import Sequence
from math import prod

import numpy as np

from convkern.host.tiling import fit, tiles
from convkern.host.views import Array, view
from convkern.problems.softmax import Softmax


@np.errstate(all="ignore")
def compute(problem: Softmax, arrays: Sequence[Array]) -> None:
    *inputs, out = map(view, (*problem.inputs, problem.out), arrays)
    batch, log = out.shape[:-1], problem.log
    for tile in tiles(batch, fit(batch, lambda shape: 4 * prod(shape) * problem.length)):
        # NumPy sums pairwise only along the finest axis.
        x, *rest = (each[tile].astype(problem.dtype.accumulator.label, "C") for each in inputs)
        if rest:
            (dy,) = rest
            sums = (dy if log else x * dy).sum(-1, keepdims=True)
            out[tile] = dy - np.exp(x) * sums if log else x * (dy - sums)
        else:
            x -= x.max(-1, keepdims=True)
            powers = np.exp(x)
            sums = powers.sum(-1, keepdims=True)
            out[tile] = x - np.log(sums) if log else powers / sums
