"""Pictures as arrays: reading them, their filters, and saving them without replacing a file."""

import io
import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from convkern.runtime.libraries import Array

if TYPE_CHECKING:
    from PIL.Image import Image

FILTERS = {
    "edges": [[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]],
    "sharpen": [[0, -1, 0], [-1, 5, -1], [0, -1, 0]],
}

_WHITE_16 = 2**16 - 1


@dataclass(frozen=True)
class Picture:
    planes: Array
    """An array of colours by rows by columns: one plane for grey, or three."""
    dtype: type[np.uint8] | type[np.uint16]
    """The type that a value is saved as."""
    alpha: Array | None = None
    """The opacity, which is not filtered."""


def load(path: Path) -> Picture:
    """The picture in a file, turned upright."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise ImportError("reading a picture needs Pillow: install convkern[demo]") from error
    try:
        with Image.open(path) as image:
            return _from_image(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise ValueError(f"{path} is not a picture in a known format, like PNG or JPEG") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def operands(picture: Picture, name: str) -> tuple[Array, Array]:
    """Each colour as an image, its border repeated so as not to look like an edge; and a filter."""
    padded = np.pad(picture.planes, [(0, 0), (1, 1), (1, 1)], mode="edge")
    return padded[:, None].astype(np.float32, order="C"), np.array([[FILTERS[name]]], np.float32)


def unused_name(stem: str) -> Path:
    """A PNG file in the current folder that does not exist yet."""
    names = (f"{stem}.png" if number == 1 else f"{stem}-{number}.png" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def check_output(path: Path, picture: Picture) -> None:
    """Refuses ahead of the work what `save` would refuse after it."""
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists already: give --output a new name")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to save {path.name} in")
    _encoded(_to_image(picture).crop((0, 0, 1, 1)), path)


def save(picture: Picture, path: Path) -> None:
    data = _encoded(_to_image(picture), path)
    with path.open("xb") as file:
        file.write(data)


def _from_image(image: "Image") -> Picture:
    if image.mode.startswith(("I", "F")):  # Grey of 16 or 32 bits, which `convert` would clip.
        values = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0).clip(min=0)
        white = max(values.max(), 1 if image.mode == "F" else _WHITE_16)
        return Picture(np.rint(values * (_WHITE_16 / white))[None], np.uint16)
    colours = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return Picture(_planes(image.convert(colours)), np.uint8)
    planes = _planes(image.convert(colours + "A"))
    return Picture(planes[:-1], np.uint8, alpha=planes[-1:])


def _planes(image: "Image") -> Array:
    return np.stack([np.asarray(band) for band in image.split()])


def _to_image(picture: Picture) -> "Image":
    from PIL import Image

    planes = picture.planes.clip(0, np.iinfo(picture.dtype).max).astype(picture.dtype)
    if picture.alpha is not None:
        planes = np.concatenate([planes, picture.alpha])
    return Image.fromarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1))


def _encoded(image: "Image", path: Path) -> bytes:
    """The bytes of a file in the format that the name asks for."""
    buffer = io.BytesIO()
    buffer.name = path.name
    try:
        image.save(buffer)
    except (KeyError, OSError, ValueError) as error:
        raise ValueError(f"cannot save {path} ({error}): try a name that ends in .png") from None
    return buffer.getvalue()
