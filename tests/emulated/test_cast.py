"""The cast of a weight, built for the CPU."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from convkern.kernels.cast import cast
from convkern.problems.dtypes import DTYPES
from tests.emulated.emulator import run


@pytest.mark.parametrize(("source", "target"), [(np.float32, bfloat16), (np.float16, np.float32)])
def test_it_rounds_as_numpy_does(source, target):
    x, out = np.random.default_rng(0).standard_normal(1300).astype(source), np.empty(1300, target)
    run(cast(DTYPES[x.dtype.name], DTYPES[out.dtype.name], x.size), {"x": x, "out": out})
    np.testing.assert_array_equal(out, x.astype(target))
