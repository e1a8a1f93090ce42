"""The orders in which the gather GEMM can go through a problem's M, N and K."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from convkern.ir.contraction import Contraction
from convkern.ir.dim import Dim, ceil_div, round_up

DEPTHS = 64, 80, 48, 32, 16
"""The K of a k-tile in 16-bit values. A longer run would show the tensor cores' truncation."""
CHUNK = 8
"""The 16-bit values in 16 bytes, which a wgrad takes as a block of channels."""
STRIPS = 32, 16
"""Either leaves the same 16 pixels to a warp as whole rows do."""
SHALLOW_N = 64
"""Up to this N, half the depth is worth trying, to make room for a large halo."""


class Form(NamedTuple):
    depth: int
    in_blocks: bool = False
    """Whether a window goes by blocks of channels, with all taps of one block before the next.
    If not, it goes as it lies in memory."""
    halo: int = 0
    """Along so many of the last spatial axes, all taps share one copy of the pixels."""
    strip: int = 0
    """If not 0, the pixels go down a strip of this width before the next, for a smaller halo."""
    fold: tuple[int, ...] = ()
    """So many neighbouring taps along each axis count as further channels (space to depth)."""
    swap_ab: bool = False


def forms_of(c: Contraction, is_tf32: bool, is_cramped: bool) -> Iterator[Form]:
    """Those worth weighing. TF32 takes half the depth, and has no MN-major stage for a wgrad.

    `is_cramped` is for FP16x3 on mma.sync, where consumers get no registers from producers.
    """
    depths = [depth // (1 + is_tf32) for depth in (DEPTHS[-2:] if is_cramped else DEPTHS)]
    has_phases, channels = bool(c.b.bounds) or c.count(c.phases) > 1, c.sizes[c.window[-1]]
    if not has_phases:
        yield from (Form(_least_padded(c.k, depths), swap_ab=swap) for swap in (False, True))
    if not (c.slides or has_phases) or (c.is_wgrad and is_tf32):
        return
    if channels <= CHUNK and not has_phases:
        yield from (each for form in _folds(c, depths) for each in _with_halos(c, form))
    if channels >= CHUNK // (1 + has_phases):
        fitting = [DEPTHS[0] if c.is_wgrad else _least_padded(channels, depths)]
        fitting += [depths[0] // 2] * (fitting == depths[:1] and has_phases and c.n <= SHALLOW_N)
        yield from (each for depth in fitting for each in _with_halos(c, Form(depth, True)))


def _least_padded(size: Dim, depths: Sequence[int]) -> int:
    """Any but the first must save something, as it fits fewer tiles."""
    return min(
        depths, key=lambda d: round_up(int(size), d) * (1.08 + 24 / d - (d == depths[0]) / 8)
    )


def _with_halos(c: Contraction, form: Form) -> Iterator[Form]:
    taps = [int(c.sizes[tap]) for tap in c.window[:-1]]
    counts = [*map(ceil_div, taps, form.fold)] or taps
    width = int(c.sizes[c.pixels[-1]])
    strips = [strip for strip in STRIPS if width % strip == 0 and width > 2 * strip - 1][:1]
    if not (c.is_wgrad or form.fold):
        yield form
    for halo in (n for n in range(1, len(counts) + 1) if counts[-n] > 1):
        yield from (form._replace(halo=halo, strip=strip) for strip in [0] + strips * (halo > 1))


def _folds(c: Contraction, depths: Sequence[int]) -> list[Form]:
    """The two that make the shortest windows. Each takes a stride's taps, or 4 or 8 of a row."""
    (*taps, channel), lengths = c.window, dict[Form, float]()
    windows = zip(c.a.bounds, c.pixels[1:], taps, strict=True)
    steps = [(int(b.coordinate[place]), int(b.coordinate[tap])) for b, place, tap in windows]
    choices = [{stride if dilation == 1 else 1} for stride, dilation in steps]
    choices[-1] |= {CHUNK // 2, CHUNK}
    for fold in product(*map(sorted, choices)):
        size, multiple = prod(fold), depths[-1]
        depth = round_up(int(c.sizes[channel]), multiple // gcd(size, multiple)) * size
        folds = prod(ceil_div(int(c.sizes[tap]), n) for tap, n in zip(taps, fold, strict=True))
        if c.is_wgrad and size >= CHUNK // 2 and size.bit_count() == 1:
            lengths[Form(DEPTHS[0], True, fold=fold)] = int(c.sizes[channel]) * size * folds
        elif depth in depths and not c.is_wgrad:
            lengths[Form(depth, True, fold=fold)] = (depth + 24) * folds
    return sorted(lengths, key=lengths.__getitem__)[: 2 + c.is_wgrad]
