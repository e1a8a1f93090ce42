"""Problems of a few tiles, whose pieces a cluster adds up."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from tests.gradient_cases import grad_input, grad_weight
from tests.hard_cases import conv2d, matmul

ONE_IMAGE = {
    "one image": partial(conv2d, (1, 72, 9, 7), (70, 72, 3, 3), padding=1),
    "one image in bfloat16, NHWC": partial(
        conv2d, (1, 9, 7, 72), (40, 3, 3, 72), bfloat16, padding=1, layout="NHWC"
    ),
    "one image in float16, input gradient": partial(
        grad_input, (1, 9, 7, 40), (72, 3, 3, 40), np.float16, padding=1, layout="NHWC"
    ),
    "one image, weight gradient": partial(grad_weight, (1, 16, 21, 22), (24, 16, 2, 2)),
    "a deep product in float64": partial(matmul, (2, 33, 300), (300, 35), np.float64),
}
