"""Splits work into tiles, so that temporary memory does not grow with the problem."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

from numpy.typing import NDArray

TILE_ELEMENTS = 2**22
"""The most that the temporaries of one tile hold together: 32 MiB in float64."""

Array = NDArray[Any]
Shape = tuple[int, ...]
Tile = tuple[slice, ...]


def fit(sizes: Sequence[int], footprint: Callable[[Shape], int]) -> Shape:
    """A tile shape whose `footprint` fits, found by halving whichever axis saves the most."""
    shape = tuple(max(size, 1) for size in sizes)
    while footprint(shape) > TILE_ELEMENTS and any(size > 1 for size in shape):
        halved = [(*shape[:i], (n + 1) // 2, *shape[i + 1 :]) for i, n in enumerate(shape) if n > 1]
        shape = min(halved, key=footprint)
    return shape


def tiles(sizes: Sequence[int], shape: Sequence[int]) -> Iterator[Tile]:
    """The tiles of `shape` that cover an array of `sizes`, cut short at its edges."""
    axes = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(sizes, shape, strict=True)
    )
    return product(*axes)


def length(part: slice) -> int:
    return int(part.stop - part.start)
