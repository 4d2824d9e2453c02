"""The encodings of sensor_msgs/Image."""

import re
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.image import MAX_SIDE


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
    to_rgb: int | None = None
    """OpenCV's conversion, where the values are not RGB or one plane already."""
    block: tuple[int, int] = (1, 1)
    """The width and height over which pixels share their colour."""


_COLOURS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, None),
    # OpenCV names a mosaic by its second row's second and third pixels, and ROS by its corner.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
_LAYOUTS = {
    **{f"{name}8": _Layout(np.uint8, *form) for name, form in _COLOURS.items()},
    **{f"{name}16": _Layout(np.uint16, *form) for name, form in _COLOURS.items()},
    **dict.fromkeys(("uyvy", "yuv422"), _Layout(np.uint8, 2, cv2.COLOR_YUV2RGB_UYVY, (2, 1))),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), _Layout(np.uint8, 2, cv2.COLOR_YUV2RGB_YUY2, (2, 1))),
    "nv12": _Layout(np.uint8, 1, cv2.COLOR_YUV2RGB_NV12, (2, 2)),
    "nv21": _Layout(np.uint8, 1, cv2.COLOR_YUV2RGB_NV21, (2, 2)),
    "8uc1": _Layout(np.uint8),
    "16uc1": _Layout(np.uint16),
    "32fc1": _Layout(np.float32),
    "64fc1": _Layout(np.float64),
}
_VIDEO_CODECS = {
    r"h\.?264|x264|\bavc": "H.264",
    r"h\.?265|x265|hevc": "H.265",
    r"\bav1|svtav1": "AV1",
    "vp8": "VP8",
    "vp9": "VP9",
    "theora": "Theora",
}


def known_encoding(encoding: str) -> str:
    """Raises ValueError with the fix."""
    if encoding.lower() in ("8uc3", "8uc4", "16uc3", "16uc4"):
        raise ValueError(
            f"the encoding '{encoding}' does not say whether red or blue comes first; "
            "publish rgb8 or bgr8, or give the camera an encoding in the rig"
        )
    if encoding.lower() not in _LAYOUTS:
        raise ValueError(
            format_problem(encoding)
            or f"the encoding {encoding!r:.40} is unknown; use one such as rgb8, bgra8, mono16, "
            "bayer_rggb8, yuyv, nv21, 16UC1 or 32FC1"
        )
    return encoding


def raw_values(image: ImageFields, stand_in: str | None = None) -> NDArray[Any]:
    """(H, W, 3) in RGB order, or (H, W), in the encoding's own number type."""
    encoding, own = image.encoding, _LAYOUTS.get(image.encoding.lower())
    grey = own in (_Layout(np.uint8), _Layout(np.uint16))
    if stand_in and (own is None or (grey and stand_in.lower().startswith("bayer"))):
        encoding = stand_in
    try:
        layout = _LAYOUTS[known_encoding(encoding).lower()]
    except ValueError as error:
        raise MessageError(str(error)) from error
    if image.width % layout.block[0] or image.height % layout.block[1]:
        raise MessageError(f"{encoding} cannot have the odd size {image.width}x{image.height}")
    chroma_rows = image.height // 2 if layout.block[1] == 2 else 0
    return converted(unpack(image, layout.dtype, layout.channels, chroma_rows), encoding)


def format_problem(form: str) -> str:
    """Empty unless this is the format of a video stream."""
    for pattern, codec in _VIDEO_CODECS.items():
        if re.search(pattern, form[:200].lower()):
            return (
                f"it is {codec} video, which is not decoded here; use the driver's raw or "
                "compressed topic, or republish it as an Image with the decoder that belongs to "
                "its encoder, such as isaac_ros_h264_decoder or image_transport's republish"
            )
    return ""


def converted(values: NDArray[Any], encoding: str) -> NDArray[Any]:
    """(H, W, C) values of a known encoding, as RGB or as one plane."""
    if (code := _LAYOUTS[encoding.lower()].to_rgb) is not None:
        return cv2.cvtColor(values, code)
    return values[:, :, 0] if values.shape[2] == 1 else values


def unpack(image: ImageFields, dtype: DTypeLike, channels: int, more_rows: int = 0) -> NDArray[Any]:
    """(H, W, channels) in native byte order, without row padding. It may share the image's data."""
    width, rows, step = image.width, image.height + more_rows, image.step
    if not (0 < width <= MAX_SIDE and 0 < image.height <= MAX_SIDE):
        raise MessageError(
            f"the size {width}x{image.height} is outside 1 to {MAX_SIDE} pixels a side"
        )
    stored = np.dtype(dtype).newbyteorder(">" if image.is_bigendian else "<")
    row_bytes = width * channels * stored.itemsize
    if step < row_bytes:
        raise MessageError(
            f"step is {step}, but {width} {image.encoding[:40]} pixels need {row_bytes}"
        )
    data = np.frombuffer(image.data, np.uint8)
    if data.size != step * rows:
        needed = "1.5 x step x height" if more_rows else "step x height"
        raise MessageError(f"data has {data.size} bytes, but {needed} is {step * rows}")
    packed = np.ascontiguousarray(data.reshape(rows, step)[:, :row_bytes])
    return packed.view(stored).astype(dtype, copy=False).reshape(rows, width, channels)
