"""Between camera messages and pictures, with no ROS import.

Every lossless form of a scene gives the same picture.
"""

from typing import Annotated, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.schema import Schema
from seg_fusion_ros.sensors.decoding.compressed import compressed_values
from seg_fusion_ros.sensors.decoding.raw import ImageFields, known_encoding, raw_values, unpack
from seg_fusion_ros.sensors.picture import (
    MAX_SIDE,
    Intrinsics,
    Modality,
    Picture,
    Size,
    is_focal_ratio,
    size_of,
)

__all__ = ["ImageFields", "Reading", "decode", "encode", "form_of", "unpack"]

_MILLIMETRE = np.float32(0.001)
_FARTHEST_MM = 1e9
_ZERO_CELSIUS_K = 273.15
_COLDEST_K, _HOTTEST_K = 150.0, 1000.0  # For the median of a scene.
_MAX_TINT = 0.02  # Of the range. JPEG and YUV leave less than this in a grey picture.

Pixels = Annotated[int, Field(ge=0, lt=MAX_SIDE)]


class Margins(Schema):
    """Rows and columns of a message that are not picture, such as telemetry."""

    left: Pixels = 0
    top: Pixels = 0
    right: Pixels = 0
    bottom: Pixels = 0

    def around(self, size: Size) -> Size:
        return size[0] + self.left + self.right, size[1] + self.top + self.bottom


class Reading(Schema):
    """What a camera's messages do not say for themselves, or say wrongly."""

    crop: Margins = Margins()
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = None
    """Stands in for one that is unknown or ambiguous, such as 8UC3, or grey for a mosaic."""
    bits: Annotated[int, Field(ge=8, le=16)] = 16
    """How many of a 16-bit colour value's low bits are used."""
    depth_unit_m: Annotated[float, Field(ge=1e-6, le=1000)] | None = None


AS_SENT = Reading()


def decode(message: Any, modality: Modality, reading: Reading = AS_SENT) -> Picture:
    """From an Image, a CompressedImage or a DisparityImage. Only the last has intrinsics."""
    with np.errstate(all="ignore"):  # NaN and overflow are invalid pixels, and are dealt with.
        if hasattr(message, "min_disparity"):
            values = _from_disparity(message, modality)
        elif hasattr(message, "format"):
            values = compressed_values(message.format, message.data)
        else:
            values = raw_values(message, reading.encoding)
        values = _cropped(values, reading.crop)
        form = form_of(message)
        if modality == "rgb":
            return Picture(modality, _as_rgb(values, form, reading.bits))
        if modality == "thermal":
            return Picture(modality, _as_counts(values))
        depth_m, size = _as_metres(values, form, reading.depth_unit_m), size_of(values)
    focal_ratio = getattr(message, "f", 0) / size[0]
    lens = Intrinsics.centred(focal_ratio, size) if is_focal_ratio(focal_ratio) else None
    return Picture(modality, depth_m, lens)


def form_of(message: Any) -> str:
    """Its encoding or format, for people."""
    if hasattr(message, "min_disparity"):
        return f"{message.image.encoding[:40]} disparity"
    return str(message.format if hasattr(message, "format") else message.encoding)[:60].strip()


def encode(picture: Picture, reading: Reading = AS_SENT) -> tuple[NDArray[Any], str]:
    """The array and encoding of an Image that decodes to this picture."""
    pixels, crop = picture.pixels, reading.crop
    if crop != AS_SENT.crop:
        margins = [(crop.top, crop.bottom), (crop.left, crop.right), (0, 0)]
        pixels = np.pad(pixels, margins[: pixels.ndim])
    if picture.modality == "rgb":
        return pixels, "rgb8"
    if picture.modality == "thermal":
        return pixels, "mono16" if pixels.dtype == np.uint16 else "mono8"
    if reading.depth_unit_m:
        return pixels / np.float32(reading.depth_unit_m), "32FC1"
    millimetres = np.rint(pixels * 1000)
    return np.where(millimetres < 2**16, millimetres, 0).astype(np.uint16), "16UC1"


def _from_disparity(message: Any, modality: Modality) -> NDArray[np.float32]:
    """Metres, and 0 where invalid. A valid window without area counts as not given."""
    if modality != "depth":
        raise MessageError(f"a DisparityImage is not {modality}; check the topic")
    if message.image.encoding.upper() != "32FC1":
        raise MessageError(f"its disparity is {message.image.encoding!r:.40}, not 32FC1")
    if not 0 < (product := abs(message.f * message.t)) < 1e30:
        raise MessageError("its focal length f or baseline t is not set; calibrate the stereo pair")
    pixels = unpack(message.image, np.float32, 1)[:, :, 0]
    valid = (pixels > 0) & ~(pixels < message.min_disparity)
    if (window := message.valid_window).width and window.height:
        valid[: window.y_offset] = valid[window.y_offset + window.height :] = False
        valid[:, : window.x_offset] = valid[:, window.x_offset + window.width :] = False
    return np.where(valid, np.float32(product) / pixels, np.float32(0))


def _cropped(values: NDArray[Any], crop: Margins) -> NDArray[Any]:
    width, height = size_of(values)
    if crop.left + crop.right >= width or crop.top + crop.bottom >= height:
        raise MessageError(f"the rig's crop leaves nothing of {width}x{height} pixels")
    kept = values[crop.top : height - crop.bottom, crop.left : width - crop.right]
    return np.ascontiguousarray(kept)


def _as_rgb(values: NDArray[Any], form: str, bits: int) -> NDArray[Any]:
    if values.dtype.kind == "f" or form.upper().startswith("16UC1"):
        raise MessageError(f"the encoding '{form}' is not rgb; check the topic and the modality")
    if values.dtype == np.uint16:
        values = np.minimum(values >> (bits - 8), 255).astype(np.uint8)
    return cv2.cvtColor(values, cv2.COLOR_GRAY2RGB) if values.ndim == 2 else values


def _as_metres(values: NDArray[Any], form: str, unit_m: float | None) -> NDArray[Any]:
    """In whole millimetres, so that rounding in a driver cannot change the tensor."""
    if values.ndim == 3 or values.dtype == np.uint8:
        raise MessageError(
            f"the encoding '{form}' is not depth; publish 16UC1 or 32FC1, raw or as "
            "compressedDepth, or check the topic"
        )
    if values.dtype != np.uint16 or unit_m:
        millimetres = np.rint(values.astype(np.float32) * np.float32(1000 * (unit_m or 1)))
        values = np.where((millimetres > 0) & (millimetres < _FARTHEST_MM), millimetres, 0)
    return np.asarray(values * _MILLIMETRE)


def _as_counts(values: NDArray[Any]) -> NDArray[Any]:
    """Temperatures become hundredths of a kelvin, as radiometric cores count."""
    if values.ndim == 3:
        sample = values[::4, ::4].astype(np.float32)
        if np.abs(np.diff(sample, axis=2)).mean() > _MAX_TINT * np.iinfo(values.dtype).max:
            raise MessageError(
                "the picture is in colour, which hides the temperature; set the driver's palette "
                "to white hot, publish mono16, or check the topic"
            )
        return cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)
    if values.dtype.kind == "u":
        return values
    measured = np.isfinite(values)
    known = values[measured]
    typical = float(np.median(known[:: max(known.size // 1024, 1)])) if known.size else 0.0
    values = np.where(measured, values, typical)
    if typical < _HOTTEST_K:  # Above it, the floats are raw counts.
        values = 100 * (values + _ZERO_CELSIUS_K * (typical < _COLDEST_K))
    return np.asarray(np.clip(np.rint(np.nan_to_num(values)), 0, 2**16 - 1), np.uint16)
