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
    import torchvision

    return torchvision.models.get_model(name)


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
