"""The batched matrix product, one tile at a time."""

from math import prod

import numpy as np

from convkern.host.epilogue import Output
from convkern.host.tiling import Shape, fit, tiles
from convkern.host.views import Array


def multiply(a: Array, b: Array, output: Output) -> None:
    """Stores `a @ b`. All three have the same batch axes."""
    depth = a.shape[-1]
    *tile_shape, tile_depth = fit((*output.shape, depth), _footprint)
    for tile in tiles(output.shape, tile_shape):
        *batch, rows, columns = tile
        sums = output.zeros(tile)
        for (k,) in tiles([depth], [tile_depth]):
            left = np.ascontiguousarray(a[(*batch, rows, k)], sums.dtype)
            right = np.ascontiguousarray(b[(*batch, k, columns)], sums.dtype)
            sums += left @ right
        output.store(tile, sums)


def _footprint(shape: Shape) -> int:
    """The two operands, the sums, and what is being added to the sums."""
    *batch, m, n, k = shape
    return prod(batch) * (m * k + k * n + 2 * m * n)
