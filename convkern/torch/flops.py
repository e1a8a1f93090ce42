"""What `FlopCounterMode` counts for the operators: PyTorch's own formulas, on their shapes."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch.utils.flop_counter import conv_flop_count, flop_registry, register_flop_formula

from convkern.ops.conv.ranks import RANKS
from convkern.torch import operators  # noqa: F401  It defines them.
from convkern.torch.geometry import Geometry

Shape = tuple[int, ...]


def _conv(x: Shape, w: Shape, *_: Any, out_shape: Shape, transposed: bool = False) -> Any:
    return conv_flop_count(x, w, out_shape, transposed)


def _wgrad(x: Shape, dy: Shape, w: Shape, *others: Any, out_shape: Shape) -> Any:
    """PyTorch's count for groups is not that of the forward pass, and `convert` must keep it."""
    stride, padding, dilation, groups, _ = Geometry.of_operator(others[1:])
    geometry = stride, padding, dilation, False, (0,) * len(stride), groups
    formula = flop_registry[torch.ops.aten.convolution_backward]
    return formula(dy, x, w, None, *geometry, (False, True, False), out_val=(None, w, None))


def _matmul(a: Shape, *_: Any, out_shape: Shape) -> int:
    return 2 * a[-1] * prod(out_shape)


_CONVOLUTIONS: dict[str, Callable[..., Any]] = {
    "conv{}d": _conv,
    "conv_transpose{}d": partial(_conv, transposed=True),
    "conv{}d_grad_weight": _wgrad,
}
for _name, _formula in _CONVOLUTIONS.items():
    register_flop_formula([getattr(torch.ops.convkern, _name.format(n)) for n in RANKS])(_formula)
register_flop_formula(torch.ops.convkern.matmul)(_matmul)
