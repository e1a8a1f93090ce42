"""What the dispatch modes that look for a model's convolutions share."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

PYTORCHS_CONVOLUTIONS = torch.ops.aten.convolution.default, torch.ops.aten._convolution.default
"""All six functions come down to one of these, whose first nine arguments are the same."""


@contextmanager
def without_inference_mode() -> Iterator[None]:
    """In that mode, a dispatch mode would see the functions before they have come down."""
    differentiates = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(differentiates):
        yield
