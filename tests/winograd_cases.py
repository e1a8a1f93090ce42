"""Calls that Winograd's algorithm can serve, and inputs that strain it."""

from functools import partial

import numpy as np

from convkern.kernels.winograd.family import Winograd
from tests import promise
from tests.gradient_cases import _non_finite, grad_input
from tests.hard_cases import non_finite
from tests.wide_cases import fused

TRIALS = {
    "fprop": partial(promise.convolution, x=(2, 128, 8, 5), w=(128, 128, 3, 3)),
    "dgrad": partial(promise.input_gradient, dy=(2, 136, 5, 4), channels=128, stride=1),
}

_FILTERS, _LAST = (130, 136, 3, 3), {"layout": "NHWC"}
WINOGRAD = {
    "an even height": partial(fused, (9, 136, 6, 17), _FILTERS, padding=1, activation="relu"),
    "an odd height, NHWC": partial(fused, (2, 7, 9, 128), (192, 3, 3, 128), padding=1, **_LAST),
    "in place, unpadded": partial(fused, (2, 136, 8, 9), _FILTERS, output="residual"),
    "rows of padding alone": partial(fused, (1, 136, 3, 9), _FILTERS, padding=((4, 3), (0, 0))),
    "one column of taps": partial(fused, (3, 128, 9, 12), (128, 128, 3, 1), stride=(1, 2)),
    "non-finite rows": partial(non_finite, (2, 136, 10, 7), _FILTERS, padding=1),
    "non-finite dgrad": partial(grad_input, (2, 136, 9, 6), _FILTERS, spoil=_non_finite, padding=1),
}


def with_and_without_split_k(algorithms):
    offered = [each for each in algorithms if isinstance(each, Winograd)]
    assert offered
    return [*{each.split_k > 1: each for each in offered}.values()]


def _rows_scaled(w, *scales):
    return w * np.reshape(scales, (3, 1))


def _in_row(x, row, values):
    x[:, :, row] = values
    return x


def _lone_outlier(x):
    x[0, 5, 3, 2] = x[1, 9, 4, 2] = 1e8
    return x


def _blind_filters(x, w):
    """Two filters have only the taps that the first or the last row never meets."""
    w[0, :, :2], w[1, :, 1:] = 0, 0
    return _in_row(_in_row(x, 0, 1e8 * x[:, :, 0]), -1, 1e8 * x[:, :, -1]), w


def _stray_terms_of_one_sign(x, w):
    signs = np.sign(w[:, :1, :1, :1])
    return _in_row(x / 1e3, 3, 1), _rows_scaled(w, 0, 1, 0) + _rows_scaled(signs, 1, 0, 1)


BLIND, COHERENT = "filters blind to the edges", "stray terms of one sign"
STRAINS = {
    "outliers, with a faint row of taps": lambda x, w: (
        _lone_outlier(x),
        _rows_scaled(w, 1, 1e-4, 1),
    ),
    "outliers, with a weak middle row": lambda x, w: (
        _lone_outlier(x),
        _rows_scaled(w, 1, 0.35, 1),
    ),
    "outliers, with weak outer rows": lambda x, w: (
        _lone_outlier(x),
        _rows_scaled(w, 0.27, 1, 0.27),
    ),
    "only the centre tap": lambda x, w: (_lone_outlier(x), w * np.pad([[1]], 1)),
    BLIND: _blind_filters,
    COHERENT: _stray_terms_of_one_sign,
    "rows of any scale": lambda x, w: (x * 1e4 ** np.resize([0, 2, -2], (x.shape[2], 1)), w),
    "rows whose sum would overflow": lambda x, w: (0 * x + 3e38, w / 1e6),
    "subnormal weights": lambda x, w: (x * 1e25, w * 1e-42),
}
"""They join `promise.INPUTS`. Each has terms that the transforms would pair wrongly."""
