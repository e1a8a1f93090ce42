"""A filter in NumPy, a tile at a time and a tap at a time, with sums of 64 bits."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from convkern.cpu.tiling import Array, Shape, Tile, fit, length, tiles
from convkern.ir.filter import EPSILON, Arithmetic, Boundary, FilterProblem

TEMPORARIES = 16
"""The arrays of a tile's size that there is room for. Small tiles stay in the caches."""


def correlate(problem: FilterProblem, arrays: Sequence[Array], fill: Sequence[float]) -> None:
    (x, w, out), arithmetic = arrays, problem.arithmetic
    w = np.flip(w) if problem.reverses == "w" else w
    out = np.flip(out) if problem.reverses == "out" else out
    weights = _parts(w, arithmetic)
    if arithmetic.negligible:
        weights = [np.where(abs(part) > arithmetic.negligible, part, 0) for part in weights]
    for tile in tiles(out.shape, fit(out.shape, lambda shape: TEMPORARIES * prod(shape))):
        halo, shape = _halo(problem, x, tile, fill), (*map(length, tile),)
        sums = np.zeros((2, *shape), weights[0].dtype)
        for (i, pixels), (j, taps) in product(enumerate(halo), enumerate(weights)):
            negations = i * j + {"x": i, "w": j, None: 0}[arithmetic.conjugates]
            for term in _terms(pixels, -taps if negations % 2 else taps, shape, arithmetic):
                sums[i ^ j] += term
        _store(out[tile], sums)


def repeated(boundary: Boundary, indices: Array, size: int) -> Array:
    """The index within a line whose pixel a boundary repeats at each of the indices."""
    if boundary in (Boundary.CONSTANT, Boundary.NEAREST) or size == 1:
        return indices.clip(0, size - 1)
    if boundary is Boundary.WRAP:
        return indices % size
    doubles_the_edge = boundary is Boundary.REFLECT
    indices = indices % (period := 2 * (size - 1 + doubles_the_edge))
    return np.where(indices < size, indices, period - doubles_the_edge - indices)


def _parts(array: Array, arithmetic: Arithmetic) -> list[Array]:
    """The real part and any imaginary one, in the type of the sums."""
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    return [part.astype(np.float64 if arithmetic.real.is_float else np.int64) for part in parts]


def _halo(problem: FilterProblem, x: Array, tile: Tile, fill: Sequence[float]) -> list[Array]:
    """The parts of the pixels under a tile."""
    lines = [
        np.arange(part.start - before, part.stop - before + taps - 1)
        for part, before, taps in zip(tile, problem.before, problem.w.shape, strict=True)
    ]
    inside = [repeated(problem.boundary, *each) for each in zip(lines, x.shape, strict=True)]
    parts = _parts(x[np.ix_(*inside)], problem.arithmetic)
    if problem.boundary is Boundary.CONSTANT:
        for (part, value), axis in product(zip(parts, fill, strict=False), range(x.ndim)):
            np.moveaxis(part, axis, 0)[lines[axis] != inside[axis]] = value
    return parts


def _terms(pixels: Array, taps: Array, shape: Shape, arithmetic: Arithmetic) -> Iterator[Array]:
    """The products of a tile, in the order in which they are to be added."""

    def under(tap: Shape) -> Array:
        return pixels[tuple(slice(first, first + n) for first, n in zip(tap, shape, strict=True))]

    every = [*np.ndindex(taps.shape)]
    if arithmetic.order == "line":
        if sign := _symmetry(taps.ravel()):
            centre = len(every) // 2
            yield under(every[centre]) * taps[every[centre]]
            for left, right in zip(every[:centre], reversed(every), strict=False):
                yield (under(left) + sign * under(right)) * taps[left]
            return
        every.insert(0, every.pop())
    yield from (under(tap) * taps[tap] for tap in every if taps[tap] or not arithmetic.skips_zeros)


def _symmetry(line: Array) -> int:
    """1 for a symmetric filter of odd length, -1 for an antisymmetric one, and else 0."""
    left, right = line[: line.size // 2], line[: line.size // 2 : -1]
    signs = (1, -1) if line.size % 2 else ()
    return next((sign for sign in signs if not (abs(left - sign * right) > EPSILON).any()), 0)


def _store(out: Array, sums: Array) -> None:
    """An integer is truncated toward zero, and wraps round if it does not fit."""
    real, imaginary = sums
    if out.dtype.kind == "c":
        out.real, out.imag = real, imaginary
    elif out.dtype.kind not in "biu" or real.dtype.kind != "f":
        out[...] = real
    else:
        whole = np.select([real < 2.0**63, real < 2.0**64], [real, real - 2.0**64]).astype(np.int64)
        out[...] = whole.astype(np.uint8) if out.dtype.kind == "b" else whole
