"""Cases of float64 on tensor cores. Each is made when it is called."""

from functools import partial

import numpy as np

import convkern as ck
from tests.cases import make_case, normal
from tests.gradient_cases import grad_input, grad_weight
from tests.guarded import Placement
from tests.hard_cases import matmul, non_finite
from tests.rank_cases import forward
from tests.wide_cases import TRANSPOSED, fused

F64 = np.float64
FIRST = (2, 18, 7, 9), (20, 18, 3, 3), F64
LAST = (2, 7, 9, 18), (20, 3, 3, 18), F64


def _identity():
    """Every bit must come through, those of denormals too."""
    b = normal(0, F64, b=(40, 24))["b"] * np.logspace(-320, 300, 24)
    return make_case(ck.matmul, {"a": np.eye(40), "b": b}, exact=True)


def ragged_product():
    """It has two tiles or more of most shapes, and ends within one along M, N and K."""
    return matmul((262, 30), (30, 134), F64)


FP64 = {
    "a product, both transposed": partial(
        matmul, (70, 200), (200, 38), F64, dict.fromkeys("ab", TRANSPOSED)
    ),
    "a product with no vectors": partial(
        matmul, (37, 23), (23, 19), F64, {"a": Placement(shift=1), "b": Placement(steps=(-1, 2))}
    ),
    "the identity": _identity,
    "channels first, fused": partial(fused, *FIRST, padding=1, activation="gelu"),
    "channels last, in groups": partial(
        forward, (2, 7, 9, 16), (36, 3, 3, 8), F64, padding=1, groups=2, layout="NHWC"
    ),
    "a stem": partial(forward, (2, 3, 17, 19), (24, 3, 7, 7), F64, stride=2, padding=3),
    "a volume": partial(forward, (1, 6, 4, 5, 7), (21, 6, 2, 3, 3), F64, dilation=(2, 1, 1)),
    "non-finite": partial(non_finite, *FIRST, padding=1),
    "dgrad, channels first": partial(grad_input, *FIRST, padding=1),
    "dgrad, channels last": partial(grad_input, *LAST, padding=1, layout="NHWC"),
    "wgrad, channels first": partial(grad_weight, *FIRST, padding=1, stride=(1, 2)),
    "wgrad, channels last": partial(grad_weight, *LAST, padding=1, layout="NHWC"),
}
