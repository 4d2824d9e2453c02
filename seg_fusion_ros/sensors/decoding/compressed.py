"""sensor_msgs/CompressedImage, as the compressed and compressedDepth transports write it.

The format reads `ORIGINAL; CODEC compressed ORDER`. The payload, not ORIGINAL, says how many
channels and bits are left.
"""

import io
import re
import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.decoding.raw import converted
from seg_fusion_ros.sensors.decoding.rvl import decode_rvl
from seg_fusion_ros.sensors.decoding.video import format_problem
from seg_fusion_ros.sensors.picture import MAX_SIDE, Size

MAX_COMPRESSED_PIXELS, MAX_COMPRESSED_DEPTH_PIXELS = 2**25, 2**23
_CODECS = ("JPEG", "PNG", "TIFF")
_DEPTH_ENCODINGS = ("16uc1", "mono16", "32fc1")
_DEPTH_HEADER = struct.Struct("<4xff")
_RVL_HEADER = struct.Struct("<II")
_PNG_MAGIC = b"\x89PNG"


def compressed_values(form: str, data: Any) -> NDArray[Any]:
    """(H, W, 3) in RGB order, or (H, W). Floats from compressedDepth are metres."""
    original, _, transport = (part.strip() for part in form[:200].lower().partition(";"))
    payload = memoryview(data).cast("B")
    headed = original in _DEPTH_ENCODINGS and payload[12:16] == _PNG_MAGIC
    if transport.startswith("compresseddepth") or (headed and not transport):
        return _depth(original, transport.removeprefix("compresseddepth").strip(), payload)

    values = _picture(payload, form, MAX_COMPRESSED_PIXELS)
    if values.shape[2] == 1:
        mosaic = re.fullmatch("bayer_(rggb|bggr|gbrg|grbg)(8|16)", original)
        is_mosaic = mosaic and "mono" not in transport and values.dtype.kind == "u"
        return converted(values, original if is_mosaic else "mono8")
    stated = re.search("rgb|bgr", transport) or (transport and re.match("rgb", original))
    order = stated[0] if stated else "bgr"
    return converted(values, f"{order}{'a' * (values.shape[2] == 4)}8")


def _depth(original: str, codec: str, payload: memoryview) -> NDArray[Any]:
    if codec not in ("", "png", "rvl") or original not in _DEPTH_ENCODINGS:
        raise MessageError(
            f"compressedDepth must be 16UC1 or 32FC1, as png or rvl, not {original!r:.40} "
            f"as {codec or 'png'!r:.40}"
        )
    if len(payload) < _DEPTH_HEADER.size + _RVL_HEADER.size:
        raise MessageError(f"compressedDepth has {len(payload)} bytes, too few for its header")
    body = payload[_DEPTH_HEADER.size :]
    if codec == "rvl":
        size = checked_size(_RVL_HEADER.unpack_from(body), MAX_COMPRESSED_DEPTH_PIXELS)
        q = decode_rvl(body[_RVL_HEADER.size :], size)
    else:
        planes = _picture(body, "compressedDepth", MAX_COMPRESSED_DEPTH_PIXELS)
        if planes.dtype != np.uint16 or planes.shape[2] != 1:
            raise MessageError("compressedDepth does not hold one 16-bit channel")
        q = planes[:, :, 0]
    if original != "32fc1":
        return q  # The header's two numbers are junk here.
    scale, shift = map(np.float32, _DEPTH_HEADER.unpack_from(payload))
    if not (0 < scale < np.inf and np.isfinite(shift)):
        raise MessageError("compressedDepth's header does not give the scale of its inverse depth")
    return np.where(q > 0, scale / (q - shift), np.float32(0))


def _picture(payload: memoryview, form: str, limit: int) -> NDArray[Any]:
    """(H, W, C) in the file's number type. Pillow reads the size before any pixel is unpacked."""
    try:
        with Image.open(io.BytesIO(payload), formats=_CODECS) as header:
            size, codec, tags = header.size, header.format, getattr(header, "tag_v2", {})
            tile = (tags.get(TiffImagePlugin.TILEWIDTH, 1), tags.get(TiffImagePlugin.TILELENGTH, 1))
            checked_size(size, limit)
            checked_size(tile, limit)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _too_large("its size", limit) from error
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        raise MessageError(
            format_problem(form[:200])
            or f"the data of format {form!r:.60} is not a JPEG, PNG or TIFF; "
            "use the compressed, compressedDepth or zstd transport, or the raw topic"
        ) from error
    try:
        values = cv2.imdecode(np.frombuffer(payload, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        values = None
    if values is None:
        raise MessageError(f"its {codec} data is cut off or damaged")
    planes = values.reshape(*values.shape[:2], -1)
    forms = {"uint8": (1, 3, 4), "uint16": (1, 3, 4), "float32": (1,), "float64": (1,)}
    if planes.shape[2] not in forms.get(planes.dtype.name, ()):
        raise MessageError(f"its {codec} has {planes.shape[2]} channels of {planes.dtype}")
    return planes


def checked_size(size: Size, limit: int) -> Size:
    if not (min(size) > 0 and max(size) <= MAX_SIDE and size[0] * size[1] <= limit):
        raise _too_large(f"the size {size[0]}x{size[1]}", limit)
    return size


def _too_large(what: str, limit: int) -> MessageError:
    return MessageError(
        f"{what} is outside the limits of a compressed picture: "
        f"1 to {MAX_SIDE} pixels a side, and {limit} in all"
    )
