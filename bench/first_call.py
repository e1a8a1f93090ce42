"""`python -m bench.first_call LAYER PRECISION [tuned]`: a first call, timed to its result.

It is a CuPy user's process: the context is up, the arrays are on the GPU, and PyTorch is absent.
"""

import json
import sys
import time

import cupy
import numpy as np

import convkern as ck
from convkern.cli.demo.check import relative_error
from convkern.layers import LayerCall, named_layer


def main(name: str, precision: str, tuned: str = "") -> None:
    ck.set_options(tune=bool(tuned))
    random = np.random.default_rng(0)
    on_host = named_layer(name).call(
        lambda shape, _: random.standard_normal(shape, np.float32), precision=precision
    )
    on_device = on_host.on(*map(cupy.asarray, on_host.arrays))
    cupy.cuda.Device().synchronize()
    began = time.perf_counter()
    result = on_device.run()
    cupy.cuda.Device().synchronize()
    seconds = time.perf_counter() - began
    error = relative_error(result.get(), on_host, LayerCall.run)
    print(json.dumps({"seconds": seconds, "error": error, "compiled": ck.cache_info().compiled}))


if __name__ == "__main__":
    main(*sys.argv[1:])
