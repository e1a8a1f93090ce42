"""The convolution: each tile gives one chunk of the result."""

from functools import partial

import dask.array as da
from dask.array.utils import meta_from_array

import convkern as ck
from convkern.dask.tiling import Tiling, as_dask, described
from convkern.ops.conv.describe import fprop
from convkern.ops.conv.functions import Padding, Sizes
from convkern.ops.conv.ranks import of_each_rank
from convkern.runtime.libraries import Array


def _conv(
    rank: int,
    x: Array,
    w: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    activation: str | None = None,
    residual: Array | None = None,
    precision: str | None = None,
) -> Array:
    """`convkern.conv{rank}d` as a Dask array. Its chunks follow `x`, but hold all channels."""
    x, w = as_dask("x", x), as_dask("w", w)
    optional = {"bias": bias, "residual": residual}
    addends = {name: as_dask(name, a) for name, a in optional.items() if a is not None}
    tensors = {name: described(name, a) for name, a in {"x": x, "w": w, **addends}.items()}
    settings = stride, padding, dilation, groups
    # Describing the whole call checks it, before any task is made.
    terms = tensors.get("bias"), tensors.get("residual")
    fprop(rank, tensors["x"], tensors["w"], *terms, None, *settings, layout, activation)

    tiling = Tiling.of(x, tensors["w"], layout, precision, *settings)
    images = tiling.with_halos(x)
    chunks = tiling.output_chunks(images, w.shape[0])
    y = da.map_blocks(
        partial(_convolve, tiling, activation),
        images,
        w.rechunk(-1),
        None if bias is None else addends["bias"].rechunk(-1),
        None if residual is None else tiling.batched(addends["residual"]).rechunk(chunks),
        chunks=chunks,
        meta=meta_from_array(images),
    )
    return y if x.ndim == y.ndim else y[0]


conv1d, conv2d, conv3d = of_each_rank("conv{}d", _conv)


def _convolve(
    tiling: Tiling,
    activation: str | None,
    x: Array,
    w: Array,
    bias: Array | None,
    residual: Array | None,
    block_id: tuple[int, ...],
) -> Array:
    conv, settings = getattr(ck, f"conv{tiling.rank}d"), tiling.settings(block_id)
    with ck.options(**tiling.options._asdict()):
        return conv(x, w, bias, **settings, activation=activation, residual=residual)
