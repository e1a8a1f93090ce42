"""The calls that a C program repeats, on the GPU and on the fake driver."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import convkern as ck


class Case(NamedTuple):
    function: object
    arguments: tuple
    keywords: dict

    def on(self, move):
        """The same call, with each array passed through `move`."""

        def moved(values):
            return tuple(move(each) if isinstance(each, np.ndarray) else each for each in values)

        operands = {k: moved(v) for k, v in self.keywords.items() if k == "operands"}
        return Case(self.function, moved(self.arguments), self.keywords | operands)

    def plan(self):
        return ck.plan(self.function, *self.arguments, **self.keywords)

    def run(self, plan):
        """The results of the plan, as a tuple."""
        arrays = (each for each in self.arguments if hasattr(each, "shape"))
        results = plan(*arrays, operands=self.keywords.get("operands"))
        return results if isinstance(results, tuple) else (results,)

    @property
    def inputs(self):
        values = *self.arguments, *self.keywords.get("operands", ())
        return [each for each in values if hasattr(each, "shape")]


def block(y, scale, skip, slope):
    z = y * scale + skip
    return np.maximum(z, z * slope).astype(bfloat16), z.mean((0, 1, 2))


def four_cases():
    rng = np.random.default_rng(0)

    def normal(*shape, dtype=np.float32):
        return rng.standard_normal(shape, np.float32).astype(dtype)

    images = (8, 28, 28, 128)
    x, skip, dy = (normal(*images, dtype=bfloat16) for _ in range(3))
    w, last = normal(128, 3, 3, 128, dtype=bfloat16), dict(padding=1, layout="NHWC")
    return {
        "layer": Case(
            ck.conv2d, (normal(8, 64, 28, 28), normal(64, 64, 3, 3), normal(64)), dict(padding=1)
        ),
        "fused": Case(
            ck.conv2d, (x, w), dict(last, epilogue=block, operands=(normal(128), skip, 0.1))
        ),
        "wgrad": Case(ck.conv2d_grad_weight, (x, w.shape, dy), last),
        "sgemm": Case(
            ck.sgemm,
            (normal(200, 1024), normal(1024, 136), normal(200, 136)),
            dict(alpha=0.3, beta=-1.5),
        ),
    }
