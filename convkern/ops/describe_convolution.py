"""From the arguments of `conv2d` and `conv1d` to a `Convolution`."""

from collections.abc import Sequence
from dataclasses import dataclass

from convkern.ops.arguments import (
    INTEGER_LIMIT,
    check_rank,
    check_same_dtype,
    check_shape,
    choice,
    integer,
    integers,
    result_tensor,
    with_dense_unit_axes,
)
from convkern.ops.description import Description
from convkern.problems.convolution import Convolution, Pair
from convkern.problems.epilogue import ACTIVATIONS, Epilogue
from convkern.problems.sizes import ceil_div
from convkern.problems.tensor import Tensor

CHANNELS_FIRST, CHANNELS_LAST = "NCHW", "NHWC"
"""The memory orders. Filters go by the same letters, with N for K, H for R and W for S."""

LAYOUTS_2D = ("NCHW", "NHWC")
LAYOUTS_1D = ("NCW", "NWC")
NAMED_PADDINGS = ("valid", "same", "full")


@dataclass(frozen=True)
class Window:
    """How a filter slides along one axis of the image. By default, an axis that is not there."""

    size: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: Pair = (0, 0)

    @property
    def span(self) -> int:
        return _span(self.taps, self.dilation)

    @property
    def padded_size(self) -> int:
        return self.size + sum(self.padding)

    @property
    def outputs(self) -> int:
        return (self.padded_size - self.span) // self.stride + 1


def describe_conv2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    layout: object,
    activation: object,
) -> Description:
    axes = choice("layout", layout, LAYOUTS_2D)
    return _describe(x, w, bias, residual, out, stride, padding, dilation, groups, axes, activation)


def describe_conv1d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    layout: object,
    activation: object,
) -> Description:
    """A convolution of images, and with filters, that are one row high."""
    axes = choice("layout", layout, LAYOUTS_1D)
    return _describe(x, w, bias, residual, out, stride, padding, dilation, groups, axes, activation)


def _describe(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    layout: str,
    activation: object,
) -> Description:
    check_same_dtype(x, w, bias, residual, out)
    check_rank(w, len(layout))
    axes = image_axes(x, layout)
    images, filters = as_nchw(x, axes), as_nchw(w, layout)
    group_count = parse_groups(groups, images.shape[1], filters.shape[0], filters.shape[1])
    dimensions = len(layout) - 2
    rows, columns = parse_windows(
        images.shape[-dimensions:], filters.shape[-dimensions:], stride, padding, dilation
    )

    order = memory_order(images, CHANNELS_LAST if layout.endswith("C") else CHANNELS_FIRST)
    sizes = {"N": images.shape[0], "C": filters.shape[0], "H": rows.outputs, "W": columns.outputs}
    result = result_tensor(out, x.dtype, [sizes[axis] for axis in axes], _positions(order, axes))
    problem = Convolution(
        canonical(images, order),
        canonical(filters, order),
        canonical(as_nchw(result, axes), order),
        stride=(rows.stride, columns.stride),
        padding=(rows.padding[0], columns.padding[0]),
        dilation=(rows.dilation, columns.dilation),
        groups=group_count,
        epilogue=_epilogue(bias, residual, activation, result, axes),
    )
    return Description(problem, result)


def _epilogue(
    bias: Tensor | None, residual: Tensor | None, activation: object, result: Tensor, axes: str
) -> Epilogue:
    shape = as_nchw(result, axes).shape
    if bias:
        check_shape(bias, (shape[1],))
    if residual:
        check_shape(residual, result.shape)
    return Epilogue(
        bias and as_nchw(bias, "C").broadcast_to(shape),
        residual and as_nchw(residual, axes).broadcast_to(shape),
        None if activation is None else choice("activation", activation, ACTIVATIONS),
    )


def image_axes(tensor: Tensor, layout: str) -> str:
    """The letters of `layout` that the tensor has axes for: it may lack the batch axis."""
    check_rank(tensor, len(layout) - 1, len(layout))
    return layout[-tensor.ndim :]


def as_nchw(tensor: Tensor, axes: str) -> Tensor:
    """The NCHW view of a tensor whose axes are named by `axes`. Those it lacks get length 1."""
    for axis in "NCHW":
        if axis not in axes:
            tensor, axes = tensor.unsqueeze(0), axis + axes
    return tensor.transpose(*_positions("NCHW", axes))


def memory_order(nchw: Tensor, default: str) -> str:
    """Whether channels lie inside or outside pixels, or `default` if the strides do not tell."""
    _, channel, *pixel = (
        abs(stride) if size > 1 else 0
        for size, stride in zip(nchw.shape, nchw.strides, strict=True)
    )
    pixel = [stride for stride in pixel if stride]
    if not (channel and pixel):
        return default
    if channel < min(pixel):
        return CHANNELS_LAST
    return CHANNELS_FIRST if channel > max(pixel) else default


def canonical(nchw: Tensor, default_order: str) -> Tensor:
    """The same view, with strides for its axes of length 1 that follow from its memory order."""
    return with_dense_unit_axes(nchw, _positions(memory_order(nchw, default_order), "NCHW"))


def _positions(order: str, axes: str) -> list[int]:
    """Where each letter of `order` is among `axes`, for those that are."""
    return [axes.index(axis) for axis in order if axis in axes]


def parse_groups(groups: object, channels: int, filters: int, channels_per_filter: int) -> int:
    count = integer("groups", groups, minimum=1)
    if channels % count:
        raise ValueError(f"groups={count} does not divide the {channels} channels of x")
    if filters % count:
        raise ValueError(f"groups={count} does not divide the {filters} filters of w")
    if channels_per_filter * count != channels:
        raise ValueError(
            f"w has {channels_per_filter} channels, but the {channels} channels of x "
            f"with groups={count} call for {channels // count}"
        )
    return count


def parse_windows(
    sizes: Sequence[int], taps: Sequence[int], stride: object, padding: object, dilation: object
) -> tuple[Window, Window]:
    """The windows down and across an image of one or two axes."""
    if 0 in taps:
        raise ValueError(f"the filters of w must not be empty, but have size {tuple(taps)}")
    strides = integers("stride", stride, len(sizes), minimum=1)
    dilations = integers("dilation", dilation, len(sizes), minimum=1)
    spans = tuple(map(_span, taps, dilations))
    paddings = parse_padding(padding, sizes, spans, strides)
    windows = list(map(Window, sizes, taps, strides, dilations, paddings))
    if any(window.span > window.padded_size for window in windows):
        raise ValueError(
            f"the filters of w, of size {tuple(taps)}, span {spans} at dilation={dilation!r}, "
            f"which is larger than x, of size {tuple(sizes)}, with padding={padding!r}"
        )
    return (windows[0] if len(windows) == 2 else Window()), windows[-1]


def parse_padding(
    padding: object, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]
) -> list[Pair]:
    """The padding before and after each axis of the image."""
    if not isinstance(padding, str):
        return _explicit_padding(padding, len(sizes))
    name = choice("padding", padding, NAMED_PADDINGS)
    pairs = [_named_padding(name, *axis) for axis in zip(sizes, spans, strides, strict=True)]
    if any(max(pair) >= INTEGER_LIMIT for pair in pairs):
        raise ValueError(f"padding={name!r} comes to {pairs} at this dilation: not below 2**31")
    return pairs


def _explicit_padding(padding: object, dimensions: int) -> list[Pair]:
    if not isinstance(padding, tuple | list):
        return [_both_sides("padding", padding)] * dimensions
    if len(padding) == dimensions:
        return [_both_sides(f"each axis of padding {padding!r}", entry) for entry in padding]
    if dimensions == 1 and len(padding) == 2:
        return [_both_sides("padding", padding)]
    raise ValueError(
        f"padding must have one entry for each of the {dimensions} spatial axes, not {padding!r}"
    )


def _both_sides(name: str, value: object) -> Pair:
    before, after = integers(name, value, 2, minimum=0)
    return before, after


def _named_padding(name: str, size: int, span: int, stride: int) -> Pair:
    if name == "valid":
        return 0, 0
    if name == "full":
        return span - 1, span - 1
    total = max((ceil_div(size, stride) - 1) * stride + span - size, 0)
    return total // 2, total - total // 2


def _span(taps: int, dilation: int) -> int:
    """The pixels from a filter's first tap to its last."""
    return (taps - 1) * dilation + 1
