"""Splits one axis of a convolution into parts that are convolutions themselves."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from convkern.ir.dim import ceil_div
from convkern.ops.conv.windows import Window


class Strip(NamedTuple):
    outputs: int
    start: int
    stop: int
    """The outputs need the pixels from `start` to `stop`: about one chunk, and its halo."""
    padding: tuple[int, int]
    """The part of the whole image's padding that the outputs' windows cover."""


def strips(window: Window, chunks: Sequence[int]) -> tuple[Strip, ...]:
    """An output goes with the chunk that holds its window's middle, so "same" keeps the chunks.

    A chunk that a stride steps over gets no strip, and no strip lies wholly in the padding.
    """
    before, stride, span = window.padding[0], window.stride, window.span

    def start(output: int) -> int:
        return output * stride - before

    firsts = {ceil_div(edge + before - (span - 1) // 2, stride) for edge in accumulate(chunks[:-1])}
    borders = [
        first
        for first in sorted(firsts)
        if 0 < first < window.outputs and start(first - 1) + span > 0 and start(first) < window.size
    ]
    stops = [*(start(border - 1) + span for border in borders), window.size + window.padding[1]]
    return tuple(
        _clipped(end - first, start(first), stop, window.size)
        for (first, end), stop in zip(pairwise([0, *borders, window.outputs]), stops, strict=True)
    )


def _clipped(outputs: int, start: int, stop: int, size: int) -> Strip:
    return Strip(outputs, max(start, 0), min(stop, size), (max(-start, 0), max(stop - size, 0)))
