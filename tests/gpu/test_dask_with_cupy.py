"""`convkern.dask` with CuPy chunks."""

import ml_dtypes
import numpy as np
import pytest

from tests.dask_cases import check
from tests.gpu.memory import cupy
from tests.unit.test_map_chunks import sample

CASES = {
    "image": (np.float32, 2e-6, (4, 8, 8, -1), dict(stride=2, padding="same", dilation=(2, 1))),
    "float16": (np.float16, 1e-3, (2, -1, -1, -1), dict(padding=1, layout="NHWC")),
    "bfloat16": (ml_dtypes.bfloat16, 8e-3, (2, -1, -1, -1), dict(padding=1)),
}


@pytest.mark.lengthy
@pytest.mark.parametrize("case", CASES)
def test_chunks_stay_on_the_gpu(case):
    dtype, tolerance, chunks, settings = CASES[case]
    w = sample(*(8, 3, 3, 16) if "layout" in settings else (8, 16, 3, 3), dtype=dtype)
    x = sample(4, 16, 16, 16, dtype=dtype)
    check(x, w, chunks, cupy.asarray, cupy.asnumpy, tolerance, **settings)


def test_filters_on_the_host_are_refused():
    import convkern.dask as ckd

    with pytest.raises(TypeError, match="x is on GPU 0, but w is on the host"):
        ckd.conv2d(cupy.asarray(sample(1, 1, 4, 4)), sample(1, 1, 3, 3)).compute()
