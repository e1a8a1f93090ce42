"""A filter row of few channels as one tap of many, which the copy engine can bring in one piece.

The pixels under a filter row lie side by side once the image is channels-last and has its left
and right padding in memory. Seen as the channels of one pixel, they overlap those of the next.
"""

from dataclasses import replace

from convkern.kernels.pack import copied
from convkern.kernels.program import Program
from convkern.kernels.source import WINDOW_AXES, Source
from convkern.problems.contraction import Bound, Contraction, Linear
from convkern.problems.sizes import round_up
from convkern.problems.tensor import VECTOR_BYTES


def can_fold(c: Contraction) -> bool:
    if not c.a.bounds:
        return False
    _, tap, channel = c.depth
    few = c.sizes[channel] * c.a.dtype.itemsize <= VECTOR_BYTES
    return few and c.sizes[tap] > 1 and c.a.bounds[-1].coordinate[tap] == 1


def fold(c: Contraction) -> tuple[Program, Contraction]:
    """Packs both operands, with channels padded until each window's address is aligned."""
    (_, tap, channel), place, (down, across) = c.depth, c.rows[-1], c.a.bounds
    itemsize, stride = c.a.dtype.itemsize, across.coordinate[place]
    pixels_a_vector = (
        2 if 2 * c.sizes[channel] * itemsize <= VECTOR_BYTES and stride % 2 == 0 else 1
    )
    channels = VECTOR_BYTES // itemsize // pixels_a_vector
    width = round_up((c.sizes[place] - 1) * stride + c.sizes[tap], pixels_a_vector)

    images, filters = (Source.of(c, role, (channel,), channels, channels) for role in "ab")
    images = images.padded(WINDOW_AXES[-1], across.coordinate.start, width)
    filters = filters.padded(tap, 0, round_up(c.sizes[tap], pixels_a_vector))
    unpadded = replace(across, coordinate=Linear(across.coordinate.steps))
    first, b = copied(filters, c.b)
    second, a = copied(images, replace(c.a, bounds=(down, unpadded)))

    windows = Bound(Linear({place: 1, tap: 1}), c.sizes[place], stride * channels)
    sizes = {**c.sizes, tap: 1, channel: c.sizes[tap] * channels}
    return first + second, replace(c, sizes=sizes, a=replace(a, bounds=(a.bounds[0], windows)), b=b)
