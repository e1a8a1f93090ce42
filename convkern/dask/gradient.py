"""The weight gradient (wgrad): each tile gives a term, and a fixed tree adds them."""

from collections.abc import Sequence
from functools import partial

import dask.array as da
from dask.array.utils import meta_from_array

import convkern as ck
from convkern.dask.tiling import Tiling, as_dask, described
from convkern.ops.conv.describe import wgrad
from convkern.ops.conv.functions import Padding, Sizes
from convkern.ops.conv.ranks import of_each_rank
from convkern.runtime.libraries import Array, Shape

FAN_IN = 16
"""The tree's fan-in. Left to Dask's configuration, the order of the sum would change with it."""


def _grad_weight(
    rank: int,
    x: Array,
    w_shape: Sequence[int],
    dy: Array,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    precision: str | None = None,
) -> Array:
    """`convkern.conv{rank}d_grad_weight` as a Dask array of one chunk. `dy` may have any chunks."""
    x, dy = as_dask("x", x), as_dask("dy", dy)
    settings = stride, padding, dilation, groups
    tensors = described("x", x), described("dy", dy), None
    w = wgrad(rank, *tensors, w_shape, *settings, layout).result

    tiling = Tiling.of(x, w, layout, precision, *settings)
    images = tiling.with_halos(x)
    grid, accumulator = images.ndim, w.dtype.accumulator.label
    terms = da.map_blocks(
        partial(_term, tiling, w.shape),
        images,
        tiling.batched(dy).rechunk(tiling.output_chunks(images, w.shape[0])),
        new_axis=range(grid, 2 * grid),
        chunks=(1,) * grid + w.shape,
        meta=meta_from_array(images, ndim=2 * grid, dtype=accumulator),
    )
    return terms.sum(axis=(*range(grid),), split_every=FAN_IN).astype(x.dtype)


conv1d_grad_weight, conv2d_grad_weight, conv3d_grad_weight = of_each_rank(
    "conv{}d_grad_weight", _grad_weight
)


def _term(tiling: Tiling, w_shape: Shape, x: Array, dy: Array, block_id: tuple[int, ...]) -> Array:
    grad_weight, options = getattr(ck, f"conv{tiling.rank}d_grad_weight"), tiling.options
    if x.dtype.name in ("float16", "bfloat16"):
        # Rounded to 16 bits, terms could overflow or cancel. TF32 holds both types exactly.
        x, dy = x.astype("float32"), dy.astype("float32")
        options = options._replace(precision="tf32")
    with ck.options(**options._asdict()):
        term = grad_weight(x, w_shape, dy, **tiling.settings(block_id))
    return term[(None,) * x.ndim]
