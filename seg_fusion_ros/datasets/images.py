"""Finds image files in any letter case, and opens them as a viewer shows them."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.sensors.decoding import without_colour
from seg_fusion_ros.sensors.image import MAX_SIDE, CameraImage, Modality, same_view

DEEP_MODES = ("I", "I;16", "I;16B", "I;16L")
JPEG_FORMATS = ("JPEG", "MPO")  # Phones write the second.
_ORIENTATION = 0x0112
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def find_entry(folder: Path, name: str) -> Path | None:
    """The entry of `folder` at the relative path `name`, in any letter case."""
    if (folder / name).exists():
        return folder / name
    first, _, rest = name.partition("/")
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    entry = next((entry for entry in entries if entry.name.casefold() == first.casefold()), None)
    return find_entry(entry, rest) if entry and rest else entry


def images_in(folder: Path, pattern: str = "*", labels: bool = False) -> dict[str, Path]:
    """By stem, in lower case. A JPEG among `labels` in PNG is an image that strayed there."""
    images: dict[str, Path] = {}
    paths = sorted(folder.glob(pattern))
    if labels and any(path.suffix.lower() == ".png" for path in paths):
        paths = [path for path in paths if path.suffix.lower() not in (".jpg", ".jpeg")]
    for path in paths:
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if hidden or path.suffix.lower() not in _IMAGE_SUFFIXES:
            continue
        if (first := images.setdefault(path.stem.casefold(), path)) != path:
            raise FileError(f"{first} and {path.name} name the same frame; remove one")
    return images


def open_image(path: Path, mask: Path | None = None) -> Image.Image:
    """The image in its EXIF orientation, unless the shape of its `mask` shows that the labelling
    tool ignored that orientation.
    """
    try:
        with Image.open(path) as image:
            if max(image.size) > MAX_SIDE:
                raise FileError(f"{path}: is over {MAX_SIDE} pixels on a side; scale it down")
            image.load()
            if image.getexif().get(_ORIENTATION, 1) == 1:
                return image
            upright = ImageOps.exif_transpose(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(f"{path}: is not a readable image ({error}); replace it") from error
    upright.format = image.format
    is_rotated = not same_view(upright.size, image.size)
    if is_rotated and mask and same_view(open_image(mask).size, image.size):
        return image
    return upright


def open_values(path: Path, mask: Path | None = None) -> Image.Image:
    """Ids or measurements. Of a 16-bit grey that was saved as colour, Pillow keeps only 8 bits."""
    image = open_image(path, mask)
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "TIFF"):
        return image
    values = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if values is None or values.dtype != np.uint16 or np.ptp(values, axis=2).any():
        return image
    return Image.fromarray(values[:, :, 0].copy()) if (values % 257).any() else image


def read_rgb(path: Path, mask: Path | None = None) -> NDArray[np.uint8]:
    image = open_image(path, mask)
    if image.mode in (*DEEP_MODES, "F"):
        raise FileError(f"{path}: mode {image.mode} is not rgb; save it with 8 bits")
    return np.asarray(image.convert("RGB"))


def read_ids(path: Path) -> NDArray[Any]:
    image = open_image(path)
    if image.mode not in ("1", "L", "P", *DEEP_MODES) or image.format in JPEG_FORMATS:
        raise FileError(f"{path}: labels must be class ids in a grey or indexed PNG")
    return np.asarray(image)


def read_first_channel(path: Path) -> NDArray[np.uint16]:
    """Reads a 16-bit image. Pillow would keep only the upper byte of a colour one."""
    open_image(path)
    values = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if values is None or values.dtype != np.uint16:
        raise FileError(f"{path}: does not have 16 bits; use the file as it was published")
    return np.asarray(values if values.ndim == 2 else values[:, :, 2], np.uint16)


def read_image(path: Path, modality: Modality, mask: Path | None = None) -> CameraImage:
    if modality == "rgb":
        return CameraImage(modality, read_rgb(path, mask))
    return CameraImage(modality, _depth_or_thermal(open_values(path, mask), modality, path))


def _depth_or_thermal(image: Image.Image, modality: Modality, path: Path) -> NDArray[Any]:
    deep = image.mode in DEEP_MODES
    if modality == "depth":
        if not deep:
            raise FileError(f"{path}: depth must be 16-bit millimetres, not mode {image.mode}")
        return np.asarray(image, np.float32) * np.float32(0.001)
    values = np.asarray(image if deep or image.mode in ("L", "F") else image.convert("RGB"))
    if image.mode == "F" or not 0 <= values.min() <= values.max() < 2**16:
        raise FileError(f"{path}: mode {image.mode} is not {modality}; save it with 8 or 16 bits")
    try:
        return without_colour(values.astype(np.uint16) if deep else values)
    except MessageError as error:
        raise FileError(f"{path}: {error}") from error
