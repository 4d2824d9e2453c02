"""Between the fields of sensor_msgs and arrays, with no ROS import."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.picture import MAX_SIDE, Intrinsics, Modality, Picture, Size


class ImageFields(Protocol):
    """A sensor_msgs/Image from rclpy or from a bag."""

    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


@dataclass(frozen=True)
class _Layout:
    dtype: DTypeLike
    channels: int = 1


_LAYOUTS: dict[Modality, dict[str, _Layout]] = {
    "rgb": {"rgb8": _Layout(np.uint8, 3), "bgr8": _Layout(np.uint8, 3)},
    "depth": {"16UC1": _Layout(np.uint16), "32FC1": _Layout(np.float32)},
    "thermal": {"mono8": _Layout(np.uint8), "mono16": _Layout(np.uint16)},
}


def unpack(image: ImageFields, dtype: DTypeLike, channels: int) -> NDArray[Any]:
    """(H, W, channels) in native byte order, without row padding. It may share the image's data."""
    width, height, step = image.width, image.height, image.step
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise MessageError(f"the size {width}x{height} is outside 1 to {MAX_SIDE} pixels a side")
    stored = np.dtype(dtype).newbyteorder(">" if image.is_bigendian else "<")
    row_bytes = width * channels * stored.itemsize
    if step < row_bytes:
        raise MessageError(f"step is {step}, but {width} {image.encoding} pixels need {row_bytes}")
    data = np.frombuffer(image.data, np.uint8)
    if data.size != step * height:
        raise MessageError(f"data has {data.size} bytes, but step x height is {step * height}")
    rows = np.ascontiguousarray(data.reshape(height, step)[:, :row_bytes])
    return rows.view(stored).astype(dtype, copy=False).reshape(height, width, channels)


def decode(image: ImageFields, modality: Modality, intrinsics: Intrinsics | None = None) -> Picture:
    layout = _LAYOUTS[modality].get(image.encoding)
    if layout is None:
        raise MessageError(
            f"the encoding '{image.encoding[:40]}' is not {modality}; "
            f"publish {' or '.join(_LAYOUTS[modality])}, or check the topic"
        )
    pixels = unpack(image, layout.dtype, layout.channels)
    if layout.channels == 1:
        pixels = pixels[:, :, 0]
    if image.encoding == "bgr8":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    elif image.encoding == "16UC1":
        pixels = pixels * np.float32(0.001)
    elif image.encoding == "32FC1":
        pixels = np.where((pixels > 0) & (pixels < np.inf), pixels, np.float32(0))
    return Picture(modality, pixels, intrinsics)


def encode(picture: Picture) -> tuple[NDArray[Any], str]:
    """The array and encoding that a camera driver would publish."""
    if picture.modality == "depth":
        millimetres = np.rint(picture.pixels * 1000)
        return np.where(millimetres < 2**16, millimetres, 0).astype(np.uint16), "16UC1"
    if picture.modality == "rgb":
        return picture.pixels, "rgb8"
    return picture.pixels, "mono16" if picture.pixels.dtype == np.uint16 else "mono8"


def intrinsics_from_info(info: Any) -> Intrinsics | None:
    """From a sensor_msgs/CameraInfo of rclpy or of a bag."""
    return intrinsics_from_matrix(info.k, (info.width, info.height))


def intrinsics_from_matrix(k: Sequence[float], size: Size) -> Intrinsics | None:
    """From CameraInfo's row-major K; None for the zeros that an uncalibrated camera sends."""
    width, height = size
    if not (np.isfinite(k).all() and min(k[0], k[4], width, height) > 0):
        return None
    fx, _, cx, _, fy, cy = map(float, k[:6])
    return Intrinsics(fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height)


def intrinsics_to_matrix(camera: Intrinsics, size: Size) -> NDArray[np.float64]:
    """(3, 3) K in pixels."""
    width, height = size
    return np.array(
        [
            [camera.fx * width, 0.0, camera.cx * width - 0.5],
            [0.0, camera.fy * height, camera.cy * height - 0.5],
            [0.0, 0.0, 1.0],
        ]
    )
