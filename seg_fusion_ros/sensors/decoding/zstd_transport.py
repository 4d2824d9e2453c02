"""image_transport's zstd: the fields of an Image, then its data, compressed."""

import struct
import sys
import zlib
from dataclasses import dataclass, replace
from typing import Any

from seg_fusion_ros.errors import MessageError, brief
from seg_fusion_ros.sensors.decoding.compressed import MAX_COMPRESSED_PIXELS, checked_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_HEADER = struct.Struct("<IIBII")
_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_BYTES, _MAX_ENCODING = 8 * MAX_COMPRESSED_PIXELS, 40


@dataclass
class PackedImage:
    height: int
    width: int
    is_bigendian: int
    step: int
    encoding: str
    data: Any


def is_zstd(message: Any) -> bool:
    return str(getattr(message, "format", "")).strip().lower() == "zstd"


def packed_image(data: Any) -> PackedImage:
    """With its data still compressed."""
    payload = memoryview(data).cast("B")
    if len(payload) >= _HEADER.size:
        height, width, is_bigendian, step, length = _HEADER.unpack_from(payload)
        if length <= _MAX_ENCODING:
            encoding = bytes(payload[_HEADER.size :][:length]).decode("ascii", "replace")
            body = payload[_HEADER.size + length :]
            return PackedImage(height, width, is_bigendian, step, encoding, body)
    raise MessageError("its zstd data lacks the header that image_transport writes")


def unpacked_image(data: Any) -> PackedImage:
    """Despite its name, the plug-in wrote gzip until it moved to Zstandard."""
    image = packed_image(data)
    checked_size((image.width, image.height), MAX_COMPRESSED_PIXELS)
    limit = min(2 * image.step * image.height + 1, _MAX_BYTES)  # NV12 has rows beyond its height.
    stream = zstd.ZstdDecompressor() if image.data[:4] == _MAGIC else zlib.decompressobj(32 + 15)
    try:
        pixels = stream.decompress(image.data, limit)
    except (zlib.error, zstd.ZstdError) as error:
        raise MessageError(f"its zstd data is damaged ({brief(error)})") from error
    if not stream.eof:
        raise MessageError("its zstd data is cut off, or larger than its header says")
    return replace(image, data=pixels)
