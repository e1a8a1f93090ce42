"""The gradients of a convolution."""

from functools import partial
from itertools import product
from math import prod
from operator import itemgetter

import numpy as np

from convkern.host import convolution
from convkern.host.convolution import Axis, by_group
from convkern.host.epilogue import Output
from convkern.host.tiling import fit, tiles
from convkern.host.views import Array
from convkern.problems.gradients import InputGradient, WeightGradient
from convkern.problems.phases import Phase


def grad_input(problem: InputGradient, dy: Array, w: Array, output: Output) -> None:
    """A convolution at stride 1 for the pixels of each pair of remainders."""
    grouped = partial(by_group, groups=problem.groups)
    dy, output = grouped(dy), output.rearranged(grouped)
    w = w.reshape(*dy.shape[:2], *w.shape[1:]).swapaxes(1, 2)
    for part in problem.parts:
        if not part.part:
            for tile in tiles(output.shape, fit(output.shape, prod)):
                output.store(tile, output.zeros(tile))
            continue
        for (down, rows, r), (across, columns, s) in product(*map(_remainders, part.part)):
            pixels = output.rearranged(itemgetter((..., rows, columns)))
            convolution.correlate(dy, w[..., r, s], down, across, pixels)


def _remainders(phase: Phase) -> list[tuple[Axis, slice, slice]]:
    """For each: how its taps slide over the gradient, its pixels, and its taps in reverse."""
    pixel, output, tap = phase.pixel("p", "i"), phase.output("p", "r"), phase.tap("r", "i")
    found = []
    for i in range(phase.remainders):
        skipped, first = divmod(pixel.start + i * pixel["i"], phase.stride)
        axis = Axis(stride=1, dilation=output["r"], padding=skipped - output.start)
        found.append((axis, slice(first, None, phase.stride), slice(tap.start + i, None, tap["r"])))
    return found


def grad_weight(problem: WeightGradient, x: Array, dy: Array, output: Output) -> None:
    """`dw[g, k; c, r, s] = dy[g, k; n, p, q] @ patches[g, c, r, s; n, p, q].T`, in tiles."""
    down, across = map(Axis, problem.stride, problem.dilation, problem.padding)
    x, dy = by_group(x, problem.groups), by_group(dy, problem.groups)
    output = output.rearranged(lambda dw: dw.reshape(*dy.shape[:2], *dw.shape[1:]))
    shape = fit(dy.shape + output.shape[2:], partial(convolution.footprint, down, across))
    for tile in tiles(output.shape, shape[:2] + shape[5:]):
        g, k, c, r, s = tile
        sums = output.zeros(tile)
        totals = np.zeros(sums.shape)  # In float64, as there may be any number of tiles.
        for n, p, q in tiles(dy.shape[2:], shape[2:5]):
            patches = convolution.patches(x[g, c, n], (down, across), (p, q), (r, s), sums.dtype)
            gradient = np.ascontiguousarray(dy[g, k, n, p, q], sums.dtype)
            totals += (gradient.reshape(*sums.shape[:2], -1) @ patches.mT).reshape(sums.shape)
        output.store(tile, totals.astype(sums.dtype))


def grad_bias(dy: Array, output: Output) -> None:
    totals = np.zeros(output.shape)
    for tile in tiles(dy.shape, fit(dy.shape, prod)):
        totals[tile[1]] += dy[tile].astype(np.float64).sum((0, 2, 3))
    output.store((slice(None),), totals.astype(output.accumulator.label))
