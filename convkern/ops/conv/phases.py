"""How the dgrad of a strided convolution comes apart into convolutions at stride 1.

Along one axis, the tap `r` of the output `p` meets the pixel `p * stride + r * dilation - padding`.
Taps that are `period` apart meet the same pixels, one in every `stride`. So each remainder of `r`
by the period has pixels of its own, which see only its taps, and no sum holds an inserted zero.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd

from convkern.ir.contraction import Linear
from convkern.ir.dim import Dim, ceil_div


@dataclass(frozen=True)
class Phase:
    """Along one axis, the remainders that have equally many taps."""

    stride: int
    dilation: int
    padding: Dim
    size: Dim
    """The image's size along the axis."""
    first: Dim
    remainders: int
    taps: Dim

    @property
    def places(self) -> Dim:
        """The number of windows over the gradient. Each yields one pixel for each remainder."""
        last = (self.size - 1 + self.padding - self.first * self.dilation) // self.stride
        return last + 1 - self._first_place

    def pixel(self, place: str, remainder: str) -> Linear:
        start = self._first_place * self.stride + self.first * self.dilation - self.padding
        return Linear({place: self.stride, remainder: self.dilation}, start)

    def output(self, place: str, tap: str) -> Linear:
        """Where the gradient is read. The taps go in reverse, so that this counts up."""
        spacing = self.dilation // gcd(self.stride, self.dilation)
        return Linear({place: 1, tap: spacing}, self._first_place - (self.taps - 1) * spacing)

    def tap(self, tap: str, remainder: str) -> Linear:
        period = _period(self.stride, self.dilation)
        return Linear({tap: -period, remainder: 1}, self.first + (self.taps - 1) * period)

    @property
    def _first_place(self) -> Dim:
        last_remainder = self.first + self.remainders - 1
        return ceil_div(self.padding - last_remainder * self.dilation, self.stride)


@dataclass(frozen=True)
class Interleaving:
    """Along one axis, all remainders at once. Some then have taps that lie outside the filter.

    Either the stride or the dilation is 1.
    """

    size: Dim
    filter_size: int
    stride: int
    dilation: int
    padding: Dim
    in_n: int
    """The pixels of a place that N holds: 1, or a multiple of the stride."""

    @property
    def remainders(self) -> int:
        return max(self.in_n, self.stride)

    @property
    def places(self) -> Dim:
        return ceil_div(self.size + self._shift, self.remainders)

    @property
    def taps(self) -> int:
        return self._taps_with(self._shift)

    def pixel(self, place: str, remainder: str) -> Linear:
        return Linear({place: self.remainders, remainder: 1}, -self._shift)

    def output(self, place: str, tap: str) -> Linear:
        steps = {place: self.remainders // self.stride, tap: self.dilation}
        return Linear(steps, self._first_output(self._shift))

    def tap(self, tap: str, remainder: str) -> Linear:
        first = self.padding - self._shift - self.stride * self._first_output(self._shift)
        return Linear({tap: -self.stride, remainder: 1}, first // self.dilation)

    @property
    def _shift(self) -> int:
        """How far before the image the first place starts. It is 0 unless that costs N a tap."""
        aligned = int(self.padding) % self.stride
        return aligned if self.in_n > 1 and self._taps_with(aligned) < self._taps_with(0) else 0

    def _first_output(self, shift: int) -> Dim:
        reach = (self.filter_size - 1) * self.dilation
        return ceil_div(self.padding - shift - reach, self.stride)

    def _taps_with(self, shift: int) -> int:
        last_output = (self.remainders - 1 + self.padding - shift) // self.stride
        return int(last_output - self._first_output(shift)) // self.dilation + 1


@dataclass(frozen=True)
class Residues:
    """Along one axis, the pixels `place * stride + remainder * dilation + skew - padding`."""

    size: int
    stride: int = 1
    dilation: int = 0
    padding: int = 0
    remainders: tuple[int, int] = 0, 1
    skews: tuple[int, int] = 0, 1
    """The first of each, and their count."""

    @property
    def counts(self) -> tuple[int, int, int]:
        """Those of the places, the remainders and the skews."""
        places = (self.size - 1 - self._lowest) // self.stride + 1 - self._first_place
        return places, self.remainders[1], self.skews[1]

    def pixel(self, place: str, remainder: str, skew: str) -> Linear:
        steps = {place: self.stride, remainder: self.dilation, skew: 1}
        return Linear(steps, self._lowest + self._first_place * self.stride)

    @property
    def _lowest(self) -> int:
        return self.remainders[0] * self.dilation + self.skews[0] - self.padding

    @property
    def _first_place(self) -> int:
        highest = self._lowest + (self.remainders[1] - 1) * self.dilation + self.skews[1] - 1
        return ceil_div(-highest, self.stride)


def gaps(axes: Sequence[tuple[int, int, int, int, int]]) -> Iterator[tuple[Residues, ...]]:
    """Boxes that hold each pixel that no tap meets, once. An axis has the arguments of `phases`."""
    met: list[Residues] = []
    for i, (size, taps, stride, dilation, padding) in enumerate(axes):
        period, each = _period(stride, dilation), partial(Residues, size, stride, dilation % stride)
        taps, later = min(taps, period), [Residues(axis[0]) for axis in axes[i + 1 :]]
        untapped = each(padding, (taps, period - taps))
        between_taps = each(padding, (0, period), (1, stride // period - 1))
        boxes = ((*met, unmet, *later) for unmet in (untapped, between_taps))
        yield from (box for box in boxes if all(n > 0 for side in box for n in side.counts))
        met.append(each(padding, (0, taps)))


def phases(size: Dim, taps: int, stride: int, dilation: int, padding: Dim) -> list[Phase]:
    """At most two phases: the remainders that have one more tap than the rest, and the rest."""
    period = _period(stride, dilation)
    fewer, with_more = divmod(taps, period)
    kinds = (0, with_more, fewer + 1), (with_more, period - with_more, fewer)
    found = (Phase(stride, dilation, padding, size, *kind) for kind in kinds)
    return [phase for phase in found if phase.remainders and phase.taps and phase.places > 0]


def meets_every_pixel(taps: int, stride: int, dilation: int) -> bool:
    return _period(stride, dilation) == stride <= taps


def _period(stride: int, dilation: int) -> int:
    return stride // gcd(stride, dilation)
