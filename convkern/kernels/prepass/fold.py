"""Folds a filter row of few channels into one tap of many, which TMA can load as one box.

The pixels under a filter row lie side by side once the image is channels-last and has its left
and right padding in memory. Seen as the channels of one pixel, they overlap those of the next.
"""

from dataclasses import replace

from convkern.ir.contraction import Bound, Contraction, Linear
from convkern.ir.dim import round_up
from convkern.ir.program import Program
from convkern.ir.tensor import VECTOR_BYTES
from convkern.kernels.load.tma_layout import CHUNK
from convkern.kernels.prepass.pack import copied
from convkern.kernels.prepass.source import Source, window_axes


def can_fold(c: Contraction) -> bool:
    if not c.a.bounds:
        return False
    *_, tap, channel = c.window
    few = c.sizes[channel] * c.a.dtype.itemsize <= VECTOR_BYTES
    return few and c.sizes[tap] > 1 and c.a.bounds[-1].coordinate[tap] == 1


def fold(c: Contraction) -> tuple[Program, Contraction]:
    """Packs the images and any filters, with channels padded until each window is aligned."""
    (*_, tap, channel), place, (*outer, across) = c.window, c.pixels[-1], c.a.bounds
    itemsize, stride = c.a.dtype.itemsize, across.coordinate[place]
    in_pairs = 2 * c.sizes[channel] * itemsize <= VECTOR_BYTES and stride % 2 == 0
    pixels_per_vector = 2 if in_pairs else 1
    channels = VECTOR_BYTES // itemsize // pixels_per_vector

    program, b = Program(), c.b
    if not c.is_wgrad:
        filters = Source.of(c, "b", (channel,), channels, channels)
        program, b = copied(filters.padded(tap, 0, round_up(c.sizes[tap], pixels_per_vector)), b)

    width = round_up((c.sizes[place] - 1) * stride + c.sizes[tap], pixels_per_vector)
    images = Source.of(c, "a", (channel,), channels, channels)
    images = images.padded(window_axes(c.a)[-1], across.coordinate.start, width)
    unpadded = replace(across, coordinate=Linear(across.coordinate.steps))
    prepass, a = copied(images, replace(c.a, bounds=(*outer, unpadded)))

    windows = Bound(Linear({place: 1, tap: 1}), c.sizes[place], stride * channels)
    a = replace(a, bounds=(*a.bounds[:-1], windows))
    sizes = {**c.sizes, tap: 1, channel: c.sizes[tap] * channels}
    return program + prepass, replace(c, sizes=sizes, a=a, b=b)


def unfolded(c: Contraction, folded: Contraction) -> Contraction:
    """The wgrad whose M is the folded one, in whole chunks, as the taps and channels of `c`."""
    *_, tap, channel = c.window
    channels = folded.sizes[channel] // c.sizes[tap]
    taps = round_up(folded.sizes[channel], CHUNK) // channels
    ends = tuple(Bound(Linear({axis: 1}), c.sizes[axis]) for axis in (tap, channel))
    sizes = {**c.sizes, tap: taps, channel: channels}
    return replace(c, sizes=sizes, out=replace(c.out, bounds=ends))
