"""The models whose training steps are timed, each with the shape of its batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from convkern.runtime.libraries import Shape


class Model(NamedTuple):
    make: Callable[[], Any]
    inputs: Shape
    labels: Shape
    classes: int


def _of_torchvision(name: str, inputs: Shape, classes: int) -> Model:
    return Model(partial(_get_model, name), inputs, inputs[:1], classes)


def _get_model(name: str) -> Any:
    """`convert` leaves subclasses alone, and that of `r3d_18` only fills in arguments."""
    import torch
    import torchvision

    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torchvision.models.video.resnet.Conv3DSimple):
            module.__class__ = torch.nn.Conv3d
    return model


def _unet3d(n: int, channels: int, sizes: Shape, classes: int) -> Model:
    def make() -> Any:
        from bench.unet import UNet3d

        return UNet3d(channels, classes)

    return Model(make, (n, channels, *sizes), (n, *sizes), classes)


MODELS = {
    **{
        name: _of_torchvision(name, (128, 3, 224, 224), 1000)
        for name in ("resnet50", "vgg16", "convnext_tiny", "mobilenet_v2")
    },
    "r3d_18": _of_torchvision("r3d_18", (24, 3, 16, 112, 112), 400),
    "unet3d": _unet3d(n=2, channels=1, sizes=(128, 128, 128), classes=4),
}
