"""A problem's GEMM with its axes in the order of a form."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from convkern.ir.contraction import Axes, Bound, Contraction
from convkern.ir.dim import is_static
from convkern.ir.problem import GemmProblem
from convkern.kernels.gather.forms import CHUNK, Form


class HaloAxis(NamedTuple):
    bound: int
    """Which of A's bounds it is."""
    place: str
    tap: str


@dataclass(frozen=True)
class Arrangement:
    problem: GemmProblem
    phases_in_n: tuple[int, ...]
    """Which of its `whole_gemms`."""
    form: Form

    @cached_property
    def contraction(self) -> Contraction:
        """Its flat M, N and K are those of the kernel."""
        c, form = self._stated, self.form
        if not form.in_blocks:
            return c.simplified().transposed() if form.swap_ab else c.simplified()
        out = c.without_idle_bounds(c.out) if is_static(c.m) else c.out
        c = replace(c, b=c.without_idle_bounds(c.b), out=out)
        pixels, (*taps, channel) = c.pixels, c.window
        if form.strip:
            c = c.split(pixels[-1], "strips", form.strip)
            pixels = *pixels[: -form.halo], "strips", *pixels[-form.halo :]
        for tap, folds, size in zip(taps, self.tap_axes, form.fold, strict=False):
            c = c.split(tap, folds, size, cuts_a=False)
        channels = (channel, *taps) if form.fold else (channel,)
        c, outer, inner = _in_blocks(c, channels, CHUNK if c.is_wgrad else form.depth)
        window = *outer, *self.tap_axes, *inner
        m_axes, k_axes = (window, pixels) if c.is_wgrad else (pixels, window)
        return replace(c, m_axes=m_axes, k_axes=k_axes)

    @cached_property
    def results(self) -> Contraction:
        """The contraction by whose batch, M and N the results are stored."""
        return self.contraction

    @cached_property
    def halo(self) -> tuple[HaloAxis, ...]:
        taps, places = self.tap_axes, self._stated.pixels[1:]
        return (*map(HaloAxis, range(len(taps)), places, taps),)[len(taps) - self.form.halo :]

    @property
    def least_halo(self) -> int:
        """The fewest of its axes that make a halo, which takes more than one tap."""
        counts = (self.contraction.fixed(axis.tap) for axis in reversed(self.halo))
        return next((axes for axes, taps in enumerate(counts, 1) if taps > 1), 0)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some columns of a k-tile lack taps that A has values for."""
        c = self.contraction
        within = c.n_axes + (self._stated.window[:-1] if self.form.fold else ())
        return self.form.in_blocks and any(b.coordinate[a] for b in c.b.bounds for a in within)

    @cached_property
    def skips(self) -> tuple[Bound, ...]:
        """The bounds by which a phase lacks whole k-tiles."""
        c = self.contraction
        phases = [axis for axis in c.batch if axis in c.phases]
        return tuple(
            b for b in c.b.bounds if any(b.coordinate[a] and c.sizes[a] > 1 for a in phases)
        )

    @cached_property
    def live_share(self) -> float:
        """The share of the k-tiles that those leave, over all phases."""
        c = self.contraction
        return prod(int(b.limit) / int(c.count((*b.coordinate.steps,))) for b in self.skips)

    @property
    def taps(self) -> int:
        return self.contraction.fixed(*self.tap_axes)

    @cached_property
    def _stated(self) -> Contraction:
        return self.problem.whole_gemms[self.phases_in_n]

    @property
    def tap_axes(self) -> Axes:
        taps = self._stated.window[:-1]
        return tuple(f"folds of {tap}" for tap in taps) if self.form.fold else taps


def _in_blocks(c: Contraction, axes: Axes, size: int) -> tuple[Contraction, Axes, Axes]:
    """The axes that count blocks of that many elements, and those within one."""
    whole = next(i for i in range(1, len(axes) + 1) if size % c.fixed(*axes[i:]) == 0)
    *outer, cut = axes[:whole]
    c = c.split(cut, "blocks", size // c.fixed(*axes[whole:]))
    return c, (*outer, "blocks"), axes[whole - 1 :]
