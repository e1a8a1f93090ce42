"""Signals and volumes that go a slice of their batch at a time, as large ones do."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from convkern.kernels import in_slices
from tests.gradient_cases import both
from tests.rank_cases import forward

SLICED = {
    "signals": partial(forward, (7, 64, 75), (72, 64, 3), bfloat16, stride=2),
    **both("signals", (7, 64, 75), (72, 64, 3), bfloat16, stride=2),
    "volumes": partial(
        forward, (7, 64, 4, 4, 8), (200, 64, 3, 1, 1), np.float32, padding=(1, 0, 0)
    ),
    **both("volumes", (7, 200, 4, 4, 8), (136, 200, 3, 1, 1), np.float32, padding=(1, 0, 0)),
}


def slice_everything(monkeypatch):
    monkeypatch.setattr(in_slices, "CACHED_BYTES", 0)
    monkeypatch.setattr(in_slices, "LARGEST_SHARE", 0.7)


def sliced(algorithms):
    """One of each family that goes in slices."""
    found = {each.parts[0].name: each for each in algorithms if each.name == "sliced"}
    assert found
    return [*found.values()]
