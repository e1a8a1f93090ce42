"""The orders in which the gather GEMM can go through a problem's M, N and K."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from convkern.ir.contraction import Axes, Bound, Contraction, Linear, Operand
from convkern.ir.dim import Dim, ceil_div, divides, round_up
from convkern.kernels.gather.panel import CORE_LINES, Window

DEPTHS = 64, 80, 48, 32, 16
"""The K of a k-tile, for 16-bit parts. A longer run would show the tensor cores' truncation."""
STRIPS = 32, 16, 28, 24, 40, 20
MOST_FOLDED_CHANNELS = 8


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


class Arrangement(NamedTuple):
    contraction: Contraction
    """Its flat M, N and K are those of the kernel."""
    halo: tuple[Window, ...] = ()
    has_gaps: bool = False
    """Whether B lacks some taps that A has values for."""


def forms_of(c: Contraction, is_tf32: bool) -> Iterator[Form]:
    """Those worth weighing. TF32 takes half the depth, and has no MN-major stage for a wgrad."""
    depths = [depth // (1 + is_tf32) for depth in DEPTHS]

    def least_padded(size: Dim) -> list[int]:
        return sorted(depths, key=lambda depth: round_up(int(size), depth) * (1 + 24 / depth))[:2]

    has_phases, channels = bool(c.b.bounds) or c.count(c.phases) > 1, c.sizes[c.window[-1]]
    if not has_phases:
        yield from (Form(d, swap_ab=s) for d, s in product(least_padded(c.k), (False, True)))
    if not (c.slides or has_phases) or (c.is_wgrad and is_tf32):
        return
    blocks = []
    if channels >= CORE_LINES or has_phases:
        shallow = [depths[0] // 2] * (channels >= depths[0] and c.n <= 64)  # for a large halo
        fitting = DEPTHS[:1] if c.is_wgrad else dict.fromkeys(least_padded(channels) + shallow)
        blocks = [Form(depth, True) for depth in fitting]
    if channels <= MOST_FOLDED_CHANNELS and not c.phases:
        blocks += _folded(c, depths)
    width = int(c.sizes[c.pixels[-1]])
    strips = [n for n in STRIPS if width % n == 0 and width >= 2 * n][:1]
    for form in blocks:
        taps = [ceil_div(c.sizes[t], n) for t, n in zip(c.window, form.fold or [1] * len(c.window[1:]), strict=False)]
        halos = [n for n in range(1, len(taps) + 1) if taps[-n] > 1]
        yield from (form._replace(halo=n) for n in [0] * (not (c.is_wgrad or form.fold)) + halos)
        yield from (form._replace(halo=n, strip=s) for n in halos if n > 1 for s in strips)


def _folded(c: Contraction, depths: list[int]) -> list[Form]:
    """The folds, of a stride's taps or of eight, that make the shortest windows."""
    (*taps, channel), found = c.window, {}
    windows = zip(c.a.bounds, c.pixels[1:], taps, strict=True)
    steps = [(int(b.coordinate[place]), int(b.coordinate[tap])) for b, place, tap in windows]
    choices = [{stride if dilation == 1 else 1} for stride, dilation in steps]
    choices[-1] |= {4, CORE_LINES}
    for fold in product(*choices):
        size, multiple = prod(fold), depths[-1]
        depth = round_up(int(c.sizes[channel]), multiple // gcd(size, multiple)) * size
        length = depth * prod(ceil_div(int(c.sizes[t]), n) for t, n in zip(taps, fold, strict=True))
        if c.is_wgrad and size % CORE_LINES == 0 and not size & size - 1:
            found[Form(DEPTHS[0], True, fold=fold)] = float(length)
        elif depth in depths and not c.is_wgrad:
            found[Form(depth, True, fold=fold)] = length * (1 + 24 / depth)
    return sorted(found, key=found.__getitem__)[:2]


def arranged(c: Contraction, form: Form) -> Arrangement:
    if not form.in_blocks:
        return Arrangement(c.simplified().transposed() if form.swap_ab else c.simplified())
    c = replace(c, b=c.without_idle_bounds(c.b), out=c.without_idle_bounds(c.out))
    has_gaps = any(b.coordinate[axis] for b in c.b.bounds for axis in c.n_axes)
    (image, *places), (*taps, channel) = pixels, _ = c.pixels, c.window
    channels: Axes = (channel,)
    if form.strip:
        c, pixels = _split(c, places[-1], "strips", form.strip), (image, "strips", *places)
    if form.fold:
        channels, taps = (channel, *taps), [f"folds of {tap}" for tap in taps]
        for tap, folds, size in zip(channels[1:], taps, form.fold, strict=True):
            has_gaps |= not (c.is_wgrad or divides(size, c.sizes[tap]))
            c = _split(c, tap, folds, size, cuts_a=False)
    c, outer, inner = _in_blocks(c, channels, CORE_LINES if c.is_wgrad else form.depth)
    window = *outer, *taps, *inner
    m_axes, k_axes = (window, pixels) if c.is_wgrad else (pixels, window)
    halo = [*map(Window, range(len(taps)), places, taps)][len(taps) - form.halo :]
    return Arrangement(replace(c, m_axes=m_axes, k_axes=k_axes), tuple(halo), has_gaps)


def _in_blocks(c: Contraction, axes: Axes, size: int) -> tuple[Contraction, Axes, Axes]:
    """The axes that count blocks of that many elements, and those within one."""
    whole = next(i for i in range(1, len(axes) + 1) if size % c.fixed(*axes[i:]) == 0)
    *outer, cut = axes[:whole]
    c = _split(c, cut, "blocks", size // c.fixed(*axes[whole:]))
    return c, (*outer, "blocks"), axes[whole - 1 :]


def _split(c: Contraction, axis: str, outer: str, size: int, cuts_a: bool = True) -> Contraction:
    """With an axis in blocks of a size, which `outer` counts. The last may be cut short."""
    end = Bound(Linear({outer: size, axis: 1}), c.sizes[axis])

    def longer(form: Linear) -> Linear:
        steps = {outer: size * form[axis]} if axis in form.steps else {}
        return replace(form, steps={**form.steps, **steps})

    def split(operand: Operand, cuts: bool = True) -> Operand:
        bounds = [replace(each, coordinate=longer(each.coordinate)) for each in operand.bounds]
        is_cut = cuts and axis in operand.offset.steps and not divides(size, end.limit)
        return replace(operand, offset=longer(operand.offset), bounds=(*bounds, *[end] * is_cut))

    sizes = {**c.sizes, outer: ceil_div(end.limit, size), axis: size}
    bias, addend = (operand and split(operand) for operand in (c.bias, c.addend))
    a, b, out = split(c.a, cuts_a), split(c.b), split(c.out)
    return replace(c, sizes=sizes, a=a, b=b, out=out, bias=bias, addend=addend)
