"""The three convolution calls of `cupy.cudnn`, which CuPy 14 removed, on convkern's kernels.

Each writes its result into an array that the caller has made, and returns None. The convolution is
a cross-correlation, and `pad`, `stride` and `dilation` have an entry for each spatial axis.

`deterministic` and `auto_tune` have no effect, as every algorithm is deterministic and the option
`tune` decides on searching. `tensor_core="never"` keeps float32 to the precision "ieee".
"""

from collections.abc import Sequence
from typing import Any

import convkern as ck
from convkern.ops.arguments import choice, integers
from convkern.ops.conv.layouts import layouts_of
from convkern.ops.conv.ranks import RANKS
from convkern.runtime.libraries import Array

__all__ = [
    "CUDNN_TENSOR_NCHW",
    "CUDNN_TENSOR_NHWC",
    "convolution_backward_data",
    "convolution_backward_filter",
    "convolution_forward",
]

CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC = 0, 1
"""The values of `d_layout`, for images, and of `w_layout`, for filters."""


def convolution_forward(
    x: Array,
    W: Array,
    b: Array | None,
    y: Array,
    pad: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    *,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = CUDNN_TENSOR_NCHW,
    w_layout: int = CUDNN_TENSOR_NCHW,
) -> None:
    """Writes to `y` the cross-correlation of the images `x` and the filters `W`, plus any `b`."""
    rank = _rank(x=x, W=W, y=y)
    w, settings = _filters(W, w_layout, d_layout), _settings(rank, pad, stride, dilation, groups)
    convolve = getattr(ck, f"conv{rank}d")
    convolve(x, w, _flat(b), **settings, **_choices(rank, d_layout, tensor_core), out=y)


def convolution_backward_data(
    W: Array,
    x: Array,
    b: Array | None,
    y: Array,
    pad: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    *,
    deterministic: bool,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = CUDNN_TENSOR_NCHW,
    w_layout: int = CUDNN_TENSOR_NCHW,
) -> None:
    """Writes to `y` the gradient of the images, plus any `b`. `x` is that of the forward result."""
    rank = _rank(W=W, x=x, y=y)
    w, settings = _filters(W, w_layout, d_layout), _settings(rank, pad, stride, dilation, groups)
    settings |= _choices(rank, d_layout, tensor_core)
    if b is None:
        getattr(ck, f"conv{rank}d_grad_input")(y.shape, w, x, **settings, out=y)
        return
    # Only a transposed convolution takes a bias, and that does not conjugate its filters.
    pixels = slice(1, -1) if d_layout else slice(2, None)
    sliding = (settings[name] for name in ("padding", "stride", "dilation"))
    sizes = zip(y.shape[pixels], w.shape[pixels], *sliding, strict=True)
    extra = [(n + 2 * p - d * (taps - 1) - 1) % step for n, taps, p, step, d in sizes]
    w = w.conj() if "complex" in str(w.dtype) else w
    getattr(ck, f"conv_transpose{rank}d")(x, w, _flat(b), output_padding=extra, **settings, out=y)


def convolution_backward_filter(
    x: Array,
    gy: Array,
    gW: Array,
    pad: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    *,
    deterministic: bool,
    auto_tune: bool,
    tensor_core: str,
    d_layout: int = CUDNN_TENSOR_NCHW,
    w_layout: int = CUDNN_TENSOR_NCHW,
) -> None:
    """Writes to `gW` the gradient of the filters. `gy` is that of the forward result."""
    rank = _rank(x=x, gy=gy, gW=gW)
    dw, settings = _filters(gW, w_layout, d_layout), _settings(rank, pad, stride, dilation, groups)
    gradient = getattr(ck, f"conv{rank}d_grad_weight")
    gradient(x, dw.shape, gy, **settings, **_choices(rank, d_layout, tensor_core), out=dw)


def _rank(**arrays: Array) -> int:
    """The spatial axes, which all of the arrays must have."""
    for name, array in arrays.items():
        if not hasattr(array, "transpose"):
            raise TypeError(f"{name} must be a CuPy or a NumPy array, got {type(array).__name__}")
    rank, *others = {array.ndim - 2 for array in arrays.values()}
    if others or rank not in RANKS:
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the arrays must all have 3, all 4 or all 5 axes, but {shapes}")
    return int(rank)


def _settings(
    rank: int, pad: object, stride: object, dilation: object, groups: int
) -> dict[str, Any]:
    return {
        "padding": integers("pad", pad, rank, minimum=0),
        "stride": integers("stride", stride, rank, minimum=1),
        "dilation": integers("dilation", dilation, rank, minimum=1),
        "groups": groups,
    }


def _choices(rank: int, d_layout: int, tensor_core: str) -> dict[str, Any]:
    on_fma = choice("tensor_core", tensor_core, ("always", "auto", "never")) == "never"
    return {"layout": layouts_of(rank)[d_layout], "precision": "ieee" if on_fma else None}


def _filters(w: Array, w_layout: int, d_layout: int) -> Array:
    """The view whose channels are where those of the images are."""
    for name, layout in (("d_layout", d_layout), ("w_layout", w_layout)):
        if layout not in (CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC):
            raise ValueError(f"{name} must be 0 for NCHW or 1 for NHWC, not {layout!r}")
    if w_layout == d_layout:
        return w
    last = w.ndim - 1
    return w.transpose((0, last, *range(1, last)) if w_layout else (0, *range(2, last + 1), 1))


def _flat(bias: Array | None) -> Array | None:
    return None if bias is None else bias.reshape(-1)
