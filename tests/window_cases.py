"""Calls that bring out what kernels do for a third axis, for long rows and for taps in the padding.

Each has a test that tells the algorithms which do that, given one and its mainloop's launch.
"""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from convkern.ops.public import call_of
from tests import promise
from tests.candidates import candidates_for
from tests.gradient_cases import _non_finite, grad_input, grad_weight
from tests.rank_cases import forward

DIRECTIONS = {"forward": forward, "input": grad_input, "weight": grad_weight}
_LAST = {"layout": "NDHWC"}


def those_that(wanted, function, arguments, target):
    """The first and the last candidate that is wanted."""
    problem, found = call_of(function, **arguments).describe().problem, []
    for each in candidates_for(target, function, **arguments):
        *_, mainloop = (launch for launch in each.build(problem, target).launches if launch.work)
        found += [each] * bool(wanted(each, mainloop))
    assert found
    return [*dict.fromkeys([found[0], found[-1]])]


def _named(*names):
    return lambda algorithm, _: algorithm.name in names


def _has(algorithm, fields):
    return all(getattr(algorithm, name) == value for name, value in fields.items())


def _im2col(rank, **fields):
    def wanted(algorithm, launch):
        ranks = [len(each.shape) for each in launch.maps.values() if each.im2col]
        return ranks == [rank] and _has(algorithm, fields)

    return wanted


def _skips(name):
    return lambda algorithm, launch: algorithm.name == name and launch.constants["live_taps"]


def _pairs_planes(algorithm, _):
    return getattr(algorithm, "phases_in_n", ()) == (2, 1, 1)


def takes_turns(name, **fields):
    def wanted(algorithm, launch):
        is_named = algorithm.name == name and _has(algorithm, fields)
        return is_named and launch.constants["schedule"].spacing.jump

    return wanted


def _case(name, wanted, x, w, dtype=np.float32, directions=DIRECTIONS, **settings):
    makers = {each: partial(DIRECTIONS[each], x, w, dtype, **settings) for each in directions}
    return {f"{name}, {direction}": (make, wanted) for direction, make in makers.items()}


_BOTH = "forward", "input"
_DIRECT, _STAGED = _named("direct", "direct_wgrad"), _named("staged", "staged_wgrad")
_VOLUME = (2, 4, 5, 30, 64), (64, 3, 2, 3, 64), bfloat16
_CLIP = (2, 32, 2, 16, 32), (40, 32, 3, 3, 3)
_FEW_FILTERS = (2, 16, 5, 6, 9), (16, 16, 3, 3, 3)
WINDOWS = {
    **_case("5-D im2col", _im2col(5), *_VOLUME, padding=((2, 0), 1, 1), **_LAST),
    **_case("5-D strips", _im2col(5, strips=True), *_VOLUME, _BOTH, padding=(0, 1, 1), **_LAST),
    **_case("5-D, strided", _im2col(5), *_VOLUME, ["forward", "weight"], stride=2, **_LAST),
    **_case(
        "3-D im2col, far apart",
        _im2col(3),
        (2, 300, 64),
        (64, 3, 64),
        np.float16,
        padding=200,
        dilation=200,
        layout="NWC",
    ),
    **_case("mma.sync", _named("sm80_mma"), *_VOLUME, ["weight"], padding=1, **_LAST),
    **_case(
        "a folded stem",
        _im2col(5),
        (2, 3, 4, 9, 20),
        (24, 3, 2, 3, 7),
        bfloat16,
        ["forward", "weight"],
        stride=(1, 2, 2),
        padding=(1, 1, 3),
    ),
    **_case("skipped by TMA", _skips("sm90_wgmma"), *_CLIP, np.float16, _BOTH, padding=1),
    **_case("skipped by the gather", _skips("gather"), *_CLIP, directions=_BOTH, padding=1),
    **_case(
        "skipped, with the phases",
        _skips("gather"),
        (1, 24, 2, 32, 32),
        (32, 24, 3, 3, 3),
        bfloat16,
        ["input"],
        stride=(1, 2, 2),
        padding=1,
    ),
    **_case(
        "tiles that are all padding",
        _skips("sm90_wgmma"),
        (1, 2, 40, 32),
        (16, 2, 2, 32),
        bfloat16,
        ["forward"],
        padding=(30, 0),
        layout="NHWC",
    ),
    **_case("planes in pairs", _pairs_planes, *_FEW_FILTERS, directions=_BOTH, padding=1),
    **_case("planes in pairs, unpadded", _pairs_planes, *_FEW_FILTERS, bfloat16, _BOTH),
    **_case(
        "planes in pairs, non-finite",
        _pairs_planes,
        *_FEW_FILTERS,
        bfloat16,
        ["input"],
        spoil=_non_finite,
    ),
    **_case(
        "direct, strided",
        _DIRECT,
        (2, 6, 5, 7, 12),
        (6, 2, 3, 3, 3),
        stride=2,
        padding=1,
        groups=3,
    ),
    **_case(
        "staged",
        _STAGED,
        (2, 4, 7, 9, 32),
        (32, 3, 3, 3, 1),
        bfloat16,
        padding=(2, 1, 1),
        dilation=(2, 1, 1),
        groups=32,
        **_LAST,
    ),
    **_case("a long row", _DIRECT, (2, 3, 200), (3, 1, 101), padding=50, groups=3),
    **_case(
        "a long row, strided",
        _DIRECT,
        (2, 260, 4),
        (4, 170, 1),
        np.float16,
        stride=2,
        padding=8,
        groups=4,
        layout="NWC",
    ),
    **_case("far taps", _DIRECT, (2, 3, 400), (3, 1, 3), padding=128, dilation=128, groups=3),
}

_LONG = (1, 8, 11, 33, 35), (16, 8, 3, 3, 3)
_TWO_TAPS = (2, 5, 9, 11, 64), (32, 2, 1, 1, 64), bfloat16
TURNS = {
    "a halo": (partial(grad_weight, *_LONG, bfloat16), takes_turns("gather", halo=1)),
    "a halo that falls back": (
        partial(grad_weight, *_LONG, spoil=_non_finite),
        takes_turns("gather", halo=1),
    ),
    "no halo": (partial(grad_weight, *_LONG), takes_turns("gather", halo=0)),
    "3xTF32": (
        partial(grad_weight, (2, 5, 9, 11, 8), (16, 2, 2, 2, 8), padding=1, **_LAST),
        takes_turns("sm80_mma"),
    ),
    **{
        name: (partial(grad_weight, *_TWO_TAPS, padding=(1, 0, 0), **_LAST), takes_turns(name))
        for name in ("sm80_mma", "sm90_wgmma")
    },
}
"""Weight gradients whose splits take turns, on a GPU of four multiprocessors."""

WINDOW_TRIALS = {
    "planes in pairs": (
        partial(promise.convolution, x=(4, 16, 3, 4, 5), w=(16, 16, 3, 3, 3)),
        _pairs_planes,
    ),
    "skipped taps": (
        partial(promise.convolution, x=(2, 16, 2, 8, 16), w=(40, 16, 3, 3, 3)),
        _skips("gather"),
    ),
    "ten taps of one channel": (
        partial(promise.convolution, x=(4, 1, 300), w=(48, 1, 10), stride=5, padding=0),
        _named("gather"),
    ),
}
"""Each takes the name of one of `promise.INPUTS`."""
