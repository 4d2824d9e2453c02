"""sensor_msgs/CompressedImage, as image_transport's plug-ins fill it.

The format reads `ORIGINAL; CODEC compressed ORDER`. The payload, not ORIGINAL, says how many
channels and bits are left.
"""

import io
import re
import struct
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from seg_fusion_ros.errors import MessageError, brief
from seg_fusion_ros.names import without_transport
from seg_fusion_ros.sensors.decoding.raw import converted, format_problem
from seg_fusion_ros.sensors.image import MAX_SIDE, Size

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_COMPRESSED_PIXELS, MAX_COMPRESSED_DEPTH_PIXELS = 2**25, 2**23

_RVL_MAX_NIBBLES = 11  # Of three bits each, for a 32-bit number.
_RVL_MAX_BYTES_PER_PIXEL = 4  # A lone pixel takes two nibbles for counts and six for its step.
_CODECS = ("JPEG", "PNG", "TIFF")
_DEPTH_ENCODINGS = ("16uc1", "mono16", "32fc1")
_DEPTH_HEADER = struct.Struct("<4xff")
_RVL_HEADER = struct.Struct("<II")
_PNG_MAGIC = b"\x89PNG"
_ZSTD_HEADER = struct.Struct("<IIBII")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_ZSTD_BYTES, _MAX_ENCODING_LENGTH = 8 * MAX_COMPRESSED_PIXELS, 40
_VIDEO_TRANSPORTS = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "ffmpeg",
    "foxglove_msgs/msg/CompressedVideo": "foxglove",
    "theora_image_transport/msg/Packet": "theora",
}


@dataclass
class ZstdImage:
    """The fields of an Image, as the zstd transport carries them."""

    height: int
    width: int
    is_bigendian: int
    step: int
    encoding: str
    data: Any


def compressed_values(form: str, data: Any) -> NDArray[Any]:
    """(H, W, 3) in RGB order, or (H, W). Floats from compressedDepth are metres."""
    original, _, transport = (part.strip() for part in form[:200].lower().partition(";"))
    payload = memoryview(data).cast("B")
    has_depth_header = original in _DEPTH_ENCODINGS and payload[12:16] == _PNG_MAGIC
    if transport.startswith("compresseddepth") or (has_depth_header and not transport):
        return _depth(original, transport.removeprefix("compresseddepth").strip(), payload)

    values = _decode_file(payload, form, MAX_COMPRESSED_PIXELS)
    if values.shape[2] == 1:
        mosaic = re.fullmatch("bayer_(rggb|bggr|gbrg|grbg)(8|16)", original)
        is_mosaic = mosaic and "mono" not in transport and values.dtype.kind == "u"
        return converted(values, original if is_mosaic else "mono8")
    order = "rgb" if transport and original.startswith("rgb") else "bgr"
    if stated := re.search("rgb|bgr", transport):
        order = stated[0]
    return converted(values, f"{order}a8" if values.shape[2] == 4 else f"{order}8")


def is_zstd(message: Any) -> bool:
    return str(getattr(message, "format", "")).strip().lower() == "zstd"


def zstd_header(data: Any) -> ZstdImage:
    """With its data still compressed."""
    payload = memoryview(data).cast("B")
    if len(payload) >= _ZSTD_HEADER.size:
        height, width, is_bigendian, step, length = _ZSTD_HEADER.unpack_from(payload)
        if length <= _MAX_ENCODING_LENGTH:
            encoding = bytes(payload[_ZSTD_HEADER.size :][:length]).decode("ascii", "replace")
            body = payload[_ZSTD_HEADER.size + length :]
            return ZstdImage(height, width, is_bigendian, step, encoding, body)
    raise MessageError("its zstd data lacks the header that image_transport writes")


def unpack_zstd(data: Any) -> ZstdImage:
    """Despite its name, the plug-in wrote gzip until it moved to Zstandard."""
    image = zstd_header(data)
    _checked_size((image.width, image.height), MAX_COMPRESSED_PIXELS)
    limit = min(
        2 * image.step * image.height + 1, _MAX_ZSTD_BYTES
    )  # NV12 has rows beyond its height.
    stream = (
        zstd.ZstdDecompressor() if image.data[:4] == ZSTD_MAGIC else zlib.decompressobj(32 + 15)
    )
    try:
        pixels = stream.decompress(image.data, limit)
    except (zlib.error, zstd.ZstdError) as error:
        raise MessageError(f"its zstd data is damaged ({brief(error)})") from error
    if not stream.eof:
        raise MessageError("its zstd data is cut off, or larger than its header says")
    return replace(image, data=pixels)


def type_problem(topic: str, kind: str) -> str:
    """Empty unless this is the message type of a video stream."""
    transport = _VIDEO_TRANSPORTS.get(kind)
    if not transport:
        return ""
    return (
        f"it is {transport} video, which is not decoded here; republish it with ros2 run "
        f"image_transport republish --ros-args -p in_transport:={transport} -p out_transport:=raw "
        f"-r in/{transport}:={topic} -r out:={without_transport(topic)}_decoded (on Humble, put "
        f"'{transport} raw' after republish), and use that topic"
    )


def video_beside(topic: str, kinds: Mapping[str, str]) -> str:
    """The video stream that carries this topic's images, with the fix. Empty if none does."""
    for other, kind in kinds.items():
        if without_transport(other) == without_transport(topic) and kind in _VIDEO_TRANSPORTS:
            return f"{other}: {type_problem(other, kind)}"
    return ""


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
        size = _checked_size(_RVL_HEADER.unpack_from(body), MAX_COMPRESSED_DEPTH_PIXELS)
        q = _decode_rvl(body[_RVL_HEADER.size :], size)
    else:
        planes = _decode_file(body, "compressedDepth", MAX_COMPRESSED_DEPTH_PIXELS)
        if planes.dtype != np.uint16 or planes.shape[2] != 1:
            raise MessageError("compressedDepth does not hold one 16-bit channel")
        q = planes[:, :, 0]
    if original != "32fc1":
        return q  # The header's two numbers are junk here.
    scale, shift = map(np.float32, _DEPTH_HEADER.unpack_from(payload))
    if not (0 < scale < np.inf and np.isfinite(shift)):
        raise MessageError("compressedDepth's header does not give the scale of its inverse depth")
    return np.where(q > 0, scale / (q - shift), np.float32(0))


def _decode_file(payload: memoryview, form: str, limit: int) -> NDArray[Any]:
    """(H, W, C) in the file's number type. Pillow reads the size before any pixel is unpacked."""
    try:
        with Image.open(io.BytesIO(payload), formats=_CODECS) as header:
            size, codec, tags = header.size, header.format, getattr(header, "tag_v2", {})
            tile = (tags.get(TiffImagePlugin.TILEWIDTH, 1), tags.get(TiffImagePlugin.TILELENGTH, 1))
            _checked_size(size, limit)
            _checked_size(tile, limit)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _too_large("its size", limit) from error
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        raise MessageError(
            format_problem(form)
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


def _decode_rvl(stream: memoryview, size: Size) -> NDArray[np.uint16]:
    """(H, W). The stream holds runs: zeros, non-zeros, and a zigzag step for each non-zero."""
    pixels = size[0] * size[1]
    numbers = _rvl_numbers(
        stream[: min(len(stream) // 4 * 4, _RVL_MAX_BYTES_PER_PIXEL * pixels + 8)]
    )
    counts, runs = numbers.data, []
    at = filled = 0
    while filled < pixels:
        if at + 2 > len(counts) or at + 2 + counts[at + 1] > len(counts):
            raise MessageError(f"the RVL data ends after {filled} of {pixels} pixels")
        zeros, others = counts[at], counts[at + 1]
        if not 0 < zeros + others <= pixels - filled:
            raise MessageError(f"the RVL data does not fit {size[0]}x{size[1]} pixels")
        runs += [zeros, others]
        at, filled = at + 2 + others, filled + zeros + others

    lengths = np.array(runs)
    second = np.arange(len(lengths)) % 2 == 1
    zigzag = numbers[:at][np.repeat(second, np.where(second, lengths, 2))]
    values = np.zeros(pixels, np.uint16)
    values[np.repeat(second, lengths)] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1), dtype=np.uint16)
    return values.reshape(size[::-1])


def _rvl_numbers(stream: memoryview) -> NDArray[np.uint32]:
    """Each nibble gives three bits, lowest first. Its top bit says that another follows."""
    octets = np.frombuffer(stream, "<u4").byteswap().view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], axis=1).ravel()
    lasts = np.flatnonzero(nibbles < 8)
    numbers = nibbles[lasts].astype(np.uint32)
    longer = np.flatnonzero(np.diff(lasts, prepend=-1) > 1)
    for back in range(1, _RVL_MAX_NIBBLES + 1):
        if not longer.size:
            return numbers
        earlier = lasts[longer] - back
        numbers[longer] = numbers[longer] << 3 | nibbles[earlier] & 7
        longer = longer[(earlier > 0) & (nibbles[earlier - 1] >= 8)]
    raise MessageError("the RVL data holds a number of over 32 bits")


def _checked_size(size: Size, limit: int) -> Size:
    if not (min(size) > 0 and max(size) <= MAX_SIDE and size[0] * size[1] <= limit):
        raise _too_large(f"the size {size[0]}x{size[1]}", limit)
    return size


def _too_large(what: str, limit: int) -> MessageError:
    return MessageError(
        f"{what} is outside the limits of a compressed image: "
        f"1 to {MAX_SIDE} pixels a side, and {limit} in all"
    )
