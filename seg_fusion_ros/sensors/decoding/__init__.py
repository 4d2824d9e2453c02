"""Converts between camera messages and images, with no ROS import.

Every lossless encoding of a scene gives the same image. `raw` and `compressed` unpack the values,
and this module brings them into the one form of their modality.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.schema import AnyCase, Schema
from seg_fusion_ros.sensors.decoding.compressed import (
    compressed_values,
    is_zstd,
    unpack_zstd,
    zstd_header,
)
from seg_fusion_ros.sensors.decoding.raw import ImageFields, known_encoding, raw_values, unpack
from seg_fusion_ros.sensors.image import (
    MAX_SIDE,
    CameraImage,
    Intrinsics,
    Modality,
    Size,
    is_focal_ratio,
    size_of,
)

__all__ = ["ImageFields", "decode", "encode", "form_of", "unpack"]

_MILLIMETRE = np.float32(0.001)
_FARTHEST_MM = 1e9

ThermalUnit = Literal["celsius", "kelvin", "counts"]
_MAX_COUNT = 2**16 - 1
_GAIN_AND_OFFSET: dict[ThermalUnit, tuple[float, float]] = {
    "celsius": (100, 27315),
    "kelvin": (100, 0),
    "counts": (1, 0),
}
_MEDIANS: dict[ThermalUnit, tuple[float, float]] = {
    "celsius": (-273.15, 150),
    "kelvin": (150, 400),
    "counts": (0, _MAX_COUNT + 1),
}
"""Of the scenes that a robot meets."""
_MAX_TINT = 0.02  # Of the range. JPEG and YUV leave less than this in a grey image.

Pixels = Annotated[int, Field(ge=0, lt=MAX_SIDE)]


class Margins(Schema):
    """Rows and columns of a message that are not image, such as telemetry."""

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
    bits: Annotated[int, Field(ge=8, le=16)] | None = None
    """How many of a 16-bit colour value's low bits are used."""
    depth_unit_m: Annotated[float, Field(ge=1e-6, le=1000)] | None = None
    thermal_unit: Annotated[ThermalUnit, AnyCase] | None = None
    """Of floats."""


AS_SENT = Reading()


@dataclass
class InferredUnits:
    """What a camera's frames so far suggest, where neither they nor the rig state a unit."""

    thermal: ThermalUnit | None = None
    bits: int = 0


def decode(
    message: Any, modality: Modality, reading: Reading = AS_SENT, units: InferredUnits | None = None
) -> CameraImage:
    """From an Image, a CompressedImage or a DisparityImage. Only the last has intrinsics.

    Give all the frames of a camera the same `units`, which this updates.
    """
    units = units or InferredUnits()
    with np.errstate(all="ignore"):  # NaN and overflow are invalid pixels, and are dealt with.
        values = _cropped(_values_of(message, modality, reading.encoding), reading.crop)
        form = form_of(message)
        if modality == "rgb":
            return CameraImage(modality, _as_rgb(values, form, reading.bits, units))
        if modality == "thermal":
            return CameraImage(modality, _as_counts(values, reading.thermal_unit, units))
        depth_m, size = _as_metres(values, form, reading.depth_unit_m), size_of(values)
    focal_ratio = getattr(message, "f", 0) / size[0]
    lens = Intrinsics.centred(focal_ratio, size) if is_focal_ratio(focal_ratio) else None
    return CameraImage(modality, depth_m, lens)


def form_of(message: Any) -> str:
    """Its encoding or format, for people."""
    if hasattr(message, "min_disparity"):
        return f"{message.image.encoding[:40]} disparity"
    if is_zstd(message):
        with suppress(MessageError):
            return f"{zstd_header(message.data).encoding}; zstd"
    return str(message.format if hasattr(message, "format") else message.encoding)[:60].strip()


def encode(image: CameraImage, reading: Reading = AS_SENT) -> tuple[NDArray[Any], str]:
    """The array and encoding of a message that decodes to this image."""
    pixels, crop = image.pixels, reading.crop
    if crop != AS_SENT.crop:
        margins = [(crop.top, crop.bottom), (crop.left, crop.right), (0, 0)]
        pixels = np.pad(pixels, margins[: pixels.ndim])
    if image.modality == "rgb":
        return pixels, "rgb8"
    if image.modality == "thermal":
        return pixels, "mono16" if pixels.dtype == np.uint16 else "mono8"
    if reading.depth_unit_m:
        return pixels / np.float32(reading.depth_unit_m), "32FC1"
    millimetres = np.rint(pixels * 1000)
    return np.where(millimetres < 2**16, millimetres, 0).astype(np.uint16), "16UC1"


def without_colour(values: NDArray[Any]) -> NDArray[Any]:
    """(H, W), also from a grey image in RGB."""
    if values.ndim == 2:
        return values
    sample = values[::4, ::4].astype(np.float32)
    if np.abs(np.diff(sample, axis=2)).mean() > _MAX_TINT * np.iinfo(values.dtype).max:
        raise MessageError(
            "the image is in colour, which hides the temperature; use the palette white hot or "
            "16-bit counts, or check that this is the thermal camera"
        )
    return cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)


def _values_of(message: Any, modality: Modality, encoding: str | None) -> NDArray[Any]:
    if hasattr(message, "min_disparity"):
        return _from_disparity(message, modality)
    if is_zstd(message):
        return raw_values(unpack_zstd(message.data), encoding)
    if hasattr(message, "format"):
        return compressed_values(message.format, message.data)
    return raw_values(message, encoding)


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


def _as_rgb(
    values: NDArray[Any], form: str, bits: int | None, units: InferredUnits
) -> NDArray[Any]:
    if values.dtype.kind == "f" or form.upper().startswith("16UC1"):
        raise MessageError(f"the encoding '{form}' is not rgb; check the topic and the modality")
    if values.dtype == np.uint16:
        units.bits = bits or max(units.bits, _bits_used(values))
        values = np.minimum(values >> max(units.bits - 8, 0), 255).astype(np.uint8)
    return cv2.cvtColor(values, cv2.COLOR_GRAY2RGB) if values.ndim == 2 else values


def _bits_used(values: NDArray[np.uint16]) -> int:
    """Sensors of 10 and 12 bits leave the upper ones empty. 0 for a black image."""
    top = int(values.max())
    if not top:
        return 0
    if top >= 2**12 or not (values & 255).any() or not (values % 257).any():
        return 16  # The last two tests find a dark image that was widened from 8 bits.
    return 12 if top >= 2**10 else 10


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


def _as_counts(
    values: NDArray[Any], stated: ThermalUnit | None, units: InferredUnits
) -> NDArray[Any]:
    """Temperatures become hundredths of a kelvin."""
    if values.dtype.kind == "u":
        return without_colour(values)
    measured = np.isfinite(values)
    known = values[measured]
    if not known.size:
        return np.zeros(values.shape, np.uint16)
    median = float(np.median(known[:: max(known.size // 1024, 1)]))
    if stated:
        unit = stated if _fits(stated, median) else None
    else:
        unit = _likely_unit(known, median, units.thermal)
    if unit is None:
        raise MessageError(
            f"its median of {median:.6g} is outside 16 bits as {stated or 'any thermal unit'}; "
            f"publish counts up to {_MAX_COUNT} or temperatures, "
            "and check the camera's thermal_unit"
        )
    if known.min() < known.max():  # A blank frame, as behind the shutter, does not show the unit.
        units.thermal = unit
    gain, offset = _GAIN_AND_OFFSET[unit]
    counts = np.rint(gain * np.where(measured, values, median) + offset)
    return np.clip(counts, 0, _MAX_COUNT).astype(np.uint16)


def _likely_unit(
    values: NDArray[Any], median: float, previous: ThermalUnit | None
) -> ThermalUnit | None:
    """A camera keeps its unit while its frames fit, so a scene that warms up does not change it."""
    candidates = [previous] if previous else []
    candidates += [unit for unit, (low, high) in _MEDIANS.items() if low <= median < high]
    for unit in candidates:
        if not _fits(unit, median):
            continue
        # A fire may clip a temperature, but whole numbers that would clip are counts.
        if unit == "counts" or _fits(unit, float(values.max())) or (values % 1).any():
            return unit
    return None


def _fits(unit: ThermalUnit, value: float) -> bool:
    gain, offset = _GAIN_AND_OFFSET[unit]
    return 0 <= gain * value + offset <= _MAX_COUNT
