"""A convolution of any rank, plain or transposed, by its sizes alone."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from convkern.layers.layer import DIRECTIONS, ArrayMaker, LayerCall
from convkern.ops.arguments import choice, integers
from convkern.ops.conv import functions
from convkern.ops.conv.layouts import layouts_of
from convkern.ops.conv.ranks import RANKS
from convkern.ops.conv.windows import Window
from convkern.runtime.libraries import Array, Shape

Setting = int | tuple[int, ...]
"""One value for all spatial axes, or one for each."""

SETTINGS = ("stride", "pad", "dilation")

AXES = {"d": "t", "h": "r", "w": "s"}
"""The name of the input's size along each spatial axis, and that of the filter's."""

LAYOUTS = {
    name: bool(last)
    for names in (("channels-first", "channels-last"), *map(layouts_of, RANKS))
    for last, name in enumerate(names)
}
"""Whether the channels are last, by a layout's name. Each name serves layers of every rank."""


class Functions(NamedTuple):
    """The public functions of one rank."""

    conv: Callable[..., Array]
    grad_input: Callable[..., Array]
    grad_weight: Callable[..., Array]
    grad_bias: Callable[..., Array]
    transpose: Callable[..., Array]


def functions_of(rank: int) -> Functions:
    gradients = (f"conv{rank}d_grad_{name}" for name in ("input", "weight", "bias"))
    names = f"conv{rank}d", *gradients, f"conv_transpose{rank}d"
    return Functions(*(getattr(functions, name) for name in names))


@dataclass(frozen=True, kw_only=True)
class ConvLayer:
    """From `n` inputs of `c` channels and size `d`, `h`, `w` to outputs of `k` channels.

    The filters have `t` by `r` by `s` taps. A 2-D layer has no `d` and `t`, and a 1-D one no `h`
    and `r` either. As in PyTorch, a transposed layer's `c` and sizes are those of its own input.
    """

    suite: str = ""
    name: str = ""
    n: int = 1
    c: int
    d: int | None = None
    h: int | None = None
    w: int
    k: int
    t: int | None = None
    r: int | None = None
    s: int
    stride: Setting = 1
    pad: Setting = 0
    dilation: Setting = 1
    groups: int = 1
    transposed: bool = False

    def __post_init__(self) -> None:
        self._check_axes()
        for name in SETTINGS:  # Equal layers compare equal, however their settings were given.
            values = self.per_axis(name)
            object.__setattr__(self, name, values[0] if len({*values}) == 1 else values)
        if self.c % self.groups or self.k % self.groups:
            raise ValueError(f"groups={self.groups} must divide both c={self.c} and k={self.k}")
        if min(self.output_sizes) < 1:
            taps, sizes = ("x".join(map(str, each)) for each in (self.taps, self.sizes))
            raise ValueError(
                f"pad={self.pad} cuts off the whole result of the transposed layer"
                if self.transposed
                else f"a {taps} filter at dilation={self.dilation} is larger than "
                f"a {sizes} input with pad={self.pad}"
            )

    @property
    def sizes(self) -> Shape:
        return tuple(size for size in (self.d, self.h, self.w) if size is not None)

    @property
    def taps(self) -> Shape:
        return tuple(taps for taps in (self.t, self.r, self.s) if taps is not None)

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def per_axis(self, setting: str) -> tuple[int, ...]:
        """The value of one of `SETTINGS` along each spatial axis."""
        return integers(setting, getattr(self, setting), self.rank, minimum=int(setting != "pad"))

    @property
    def output_sizes(self) -> Shape:
        axes = zip(self.sizes, self.taps, *map(self.per_axis, SETTINGS), strict=True)
        windows = (Window(size, taps, step, gap, (pad, pad)) for size, taps, step, pad, gap in axes)
        if self.transposed:
            return tuple((w.size - 1) * w.stride + w.span - sum(w.padding) for w in windows)
        return tuple(window.outputs for window in windows)

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """The shapes of the input, the filters and the output, as PyTorch has them."""
        filters, channels = (self.c, self.k) if self.transposed else (self.k, self.c)
        return (
            (self.n, self.c, *self.sizes),
            (filters, channels // self.groups, *self.taps),
            (self.n, self.k, *self.output_sizes),
        )

    def shapes_in(self, layout: str) -> list[Shape]:
        axes = [layouts_of(self.rank)[0].index(axis) for axis in self._own(layout)]
        return [tuple(shape[i] for i in axes) for shape in self.shapes]

    @property
    def flops(self) -> int:
        """The operations of the direct algorithm."""
        x, w, y = self.shapes
        return 2 * prod(x if self.transposed else y) * prod(w[1:])

    def call(
        self,
        make_array: ArrayMaker,
        *,
        dtype: str = "float32",
        layout: str = "NCHW",
        precision: str | None = None,
        direction: str = "forward",
    ) -> LayerCall:
        """The layer or a gradient of it, on new arrays whose axes are in the order of `layout`.

        A transposed layer's gradients are those of the convolution that leads back from `y` to `x`.
        """
        keywords = {
            "stride": self.stride,
            "padding": self.pad,
            "dilation": self.dilation,
            "groups": self.groups,
            "layout": self._own(layout),
            "precision": precision,
        }

        def array(shape: Shape) -> Array:
            return make_array(shape, dtype)

        (x, w, y), of_rank = self.shapes_in(layout), functions_of(self.rank)
        arguments: tuple[Any, ...]
        match choice("direction", direction, DIRECTIONS), self.transposed:
            case "forward", False:
                function, arguments = of_rank.conv, (array(x), array(w))
            case "grad-input", False:
                function, arguments = of_rank.grad_input, (x, array(w), array(y))
            case "grad-weight", False:
                function, arguments = of_rank.grad_weight, (array(x), w, array(y))
            case "forward", True:
                function, arguments = of_rank.transpose, (array(x), array(w))
            case "grad-input", True:
                function, arguments = of_rank.conv, (array(y), array(w))
            case _:
                function, arguments = of_rank.grad_weight, (array(y), w, array(x))
        return LayerCall(function, arguments, keywords)

    def _own(self, layout: str) -> str:
        """The name that a layout has at this layer's rank."""
        return layouts_of(self.rank)[LAYOUTS[choice("layout", layout, LAYOUTS)]]

    def _check_axes(self) -> None:
        for size, taps in AXES.items():
            if (getattr(self, size) is None) != (getattr(self, taps) is None):
                raise ValueError(f"{size} and {taps} go together: give both, or neither")
        if self.d is not None and self.h is None:
            raise ValueError("a layer with d and t is 3-D, and needs h and r too")
