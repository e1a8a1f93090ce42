"""Layers that go a slice of their batch at a time, on the emulated GPU."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import convkern as ck
from tests.candidates import candidates_for
from tests.emulated.emulator import SMALL, check, emulate
from tests.epilogue_cases import assert_close, dyadic
from tests.slice_cases import SLICED, slice_everything, sliced


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch):
    slice_everything(monkeypatch)


@pytest.mark.parametrize("name", SLICED)
def test_case(name):
    case = SLICED[name]()
    first, *_ = sliced(candidates_for(SMALL, case.function, **case.arguments()))
    check(case, target=SMALL, pick=first, size_class=0 if "signals" in name else None)


def test_an_epilogue_sees_each_slice_in_its_place():
    rng = np.random.default_rng(0)
    x, w, skip = (dyadic(rng, s, bfloat16) for s in ((7, 64, 75), (72, 64, 3), (7, 72, 73)))

    def epilogue(y, skip, of_an_image):
        return (y + skip) * of_an_image, (y + skip).var((0, 2))

    settings = dict(epilogue=epilogue, operands=(skip, dyadic(rng, (7, 1, 1), np.float32)))
    first, *_ = sliced(candidates_for(SMALL, ck.conv1d, x, w, **settings))
    results = emulate(ck.conv1d, x, w, **settings, target=SMALL, pick=first)
    for result, expected in zip(results, ck.conv1d(x, w, **settings), strict=True):
        assert_close(result, expected)
