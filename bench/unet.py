"""A small 3-D U-Net, shaped as nnU-Net's are: strided layers lead down, and transposed ones up."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

WIDTHS = (32, 64, 128, 256)


class UNet3d(nn.Module):  # type: ignore[misc]
    """From volumes of `channels` channels to a score for each voxel and class."""

    def __init__(self, channels: int, classes: int, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        self.stem = _stage(channels, widths[0])
        self.down = nn.ModuleList(_stage(*pair, stride=2) for pair in pairwise(widths))
        rising = [*pairwise(reversed(widths))]
        self.up = nn.ModuleList(nn.ConvTranspose3d(*pair, 2, 2) for pair in rising)
        self.merge = nn.ModuleList(_stage(2 * width, width) for _, width in rising)
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


def _stage(channels: int, width: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(*_unit(channels, width, stride), *_unit(width, width, 1))


def _unit(channels: int, width: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv3d(channels, width, 3, stride, 1, bias=False)
    return [convolution, nn.BatchNorm3d(width), nn.ReLU(inplace=True)]
