"""`conv2d`, with the library's arguments."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

import convkern as ck
from convkern.jax.callback import stand_in
from convkern.jax.convolution import Conv, convolve
from convkern.jax.explicit import with_auto_axes
from convkern.ops.conv.functions import Padding, Sizes
from convkern.ops.conv.windows import parse_windows
from convkern.ops.public import call_of
from convkern.runtime.libraries import Array
from convkern.tuning.options import captured_options

_ACTIVATIONS = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
}


def conv2d(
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
    """`convkern.conv2d` on JAX's arrays. The bias, residual and activation are left to XLA."""
    x, w, bias, residual = (a if a is None else jnp.asarray(a) for a in (x, w, bias, residual))
    settings = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, layout=layout)
    given = dict(x=x, w=w, bias=bias, residual=residual)
    stand_ins = {name: stand_in(name, array) for name, array in given.items()}
    call = call_of(ck.conv2d, **stand_ins, **settings, activation=activation)
    shape = call.describe().result.shape
    axes = tuple(map(layout.index, "NCHW"))
    sizes, taps = ([each.shape[axis - 4] for axis in axes[2:]] for each in (x, w))
    windows = parse_windows(sizes, taps, stride, padding, dilation)
    sliding = zip(*((each.stride, each.padding, each.dilation) for each in windows), strict=True)
    strides, paddings, dilations = sliding
    options = captured_options(precision)
    conv = Conv("y", (axes, axes, axes), strides, paddings, dilations, int(groups), options)

    def layer(x: Array, w: Array, bias: Array | None, residual: Array | None) -> Array:
        images = x if x.ndim == 4 else x[None]
        y = convolve(conv, (len(images), *shape[-3:]), images, w).reshape(shape)
        if bias is not None:
            y += bias[:, None, None] if layout == "NCHW" else bias
        if residual is not None:
            y += residual
        return _ACTIVATIONS[activation](y) if activation else y

    by_image = PartitionSpec(*tuple(jax.typeof(x).sharding.spec)[:-3])
    return with_auto_axes(layer, by_image, x, w, bias, residual)
