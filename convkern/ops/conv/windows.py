"""How filters slide over images, from the arguments that say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add, ge

from convkern.ir.dim import ceil_div
from convkern.ops.arguments import INTEGER_LIMIT, choice, integer, integers, without_arrays
from convkern.ops.conv.layouts import FEWEST_AXES

NAMED_PADDINGS = ("valid", "same", "full")

Pair = tuple[int, int]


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


def parse_windows(
    sizes: Sequence[int], taps: Sequence[int], stride: object, padding: object, dilation: object
) -> list[Window]:
    """One window for each spatial axis of the problem."""
    strides, dilations, spans = _parse_steps(taps, stride, dilation)
    paddings = parse_padding(padding, sizes, spans, strides)
    windows = list(map(Window, sizes, taps, strides, dilations, paddings))
    if any(window.span > window.padded_size for window in windows):
        raise ValueError(
            f"the filters of w, of size {tuple(taps)}, span {spans} at dilation={dilation!r}, "
            f"which is larger than x, of size {tuple(sizes)}, with padding={padding!r}"
        )
    return [Window()] * (FEWEST_AXES - len(windows)) + windows


def transposed_windows(
    outputs: Sequence[int],
    taps: Sequence[int],
    stride: object,
    padding: object,
    dilation: object,
    output_padding: Sequence[int],
) -> list[Window]:
    """The windows over the result of a transposed convolution, whose input has these `outputs`."""
    strides, dilations, spans = _parse_steps(taps, stride, dilation)
    if any(map(ge, output_padding, map(max, strides, dilations))):
        raise ValueError(
            f"output_padding={tuple(output_padding)} must be less than stride={stride!r} "
            f"or dilation={dilation!r} along each axis"
        )
    enlarged = [size * step for size, step in zip(outputs, strides, strict=True)]
    paddings = parse_padding(padding, enlarged, spans, strides)
    cropped = (
        (size - 1) * step + span - sum(pair)
        for size, step, span, pair in zip(outputs, strides, spans, paddings, strict=True)
    )
    is_same = isinstance(padding, str) and padding == "same"
    sizes = [*map(add, enlarged if is_same else cropped, output_padding)]
    if min(*sizes, *outputs) < 1:
        raise ValueError(
            f"x, of size {tuple(outputs)}, with padding={padding!r} leaves a result of size "
            f"{tuple(sizes)}: neither may be empty"
        )
    windows = [*map(Window, sizes, taps, strides, dilations, paddings)]
    return [Window()] * (FEWEST_AXES - len(windows)) + windows


def _parse_steps(
    taps: Sequence[int], stride: object, dilation: object
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """The strides, dilations and spans."""
    if 0 in taps:
        raise ValueError(f"the filters of w must not be empty, but have size {tuple(taps)}")
    strides = integers("stride", stride, len(taps), minimum=1)
    dilations = integers("dilation", dilation, len(taps), minimum=1)
    return strides, dilations, tuple(map(_span, taps, dilations))


def parse_padding(
    padding: object, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]
) -> list[Pair]:
    """The padding before and after each axis of the image."""
    if not isinstance(padding, str):
        return _explicit_padding(without_arrays(padding), len(sizes))
    name = choice("padding", padding, NAMED_PADDINGS)
    pairs = [_named_padding(name, *axis) for axis in zip(sizes, spans, strides, strict=True)]
    if any(max(pair) >= INTEGER_LIMIT for pair in pairs):
        raise ValueError(f"padding={name!r} comes to {pairs} at this dilation: not below 2**31")
    return pairs


def _explicit_padding(padding: object, rank: int) -> list[Pair]:
    if not isinstance(padding, (tuple, list)):
        return [_both_sides(padding)] * rank
    if len(padding) == rank:
        return [_both_sides(entry, padding) for entry in padding]
    if rank == 1 and len(padding) == 2:
        return [_both_sides(padding, padding)]
    raise ValueError(
        f"padding must have one entry for each of the {rank} spatial axes, not {padding!r}"
    )


def _both_sides(value: object, whole: object = None) -> Pair:
    sides = value if isinstance(value, (tuple, list)) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"each axis of padding {whole!r} must be an integer or a pair")
    before, after = (integer("padding", side, 0, whole) for side in sides)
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
