"""Camera messages in every form, written from the formats' descriptions and not by our encoder."""

import gzip
import io
import struct
from types import SimpleNamespace

import cv2
import numpy as np
from PIL import Image

from seg_fusion_ros.recording.bags import zstd
from support.builders import image_fields

INVERSE_DEPTH = (10100.0, -1009.0)


def compressed(form, pixels, codec="png"):
    """The file holds the array's channels as OpenCV reads them back."""
    return SimpleNamespace(format=form, data=cv2.imencode(f".{codec}", pixels)[1].tobytes())


def image_file(form, rgb, codec="PNG"):
    """An ordinary file, written by another library."""
    stream = io.BytesIO()
    Image.fromarray(rgb).save(stream, codec, quality=98, subsampling=0)
    return SimpleNamespace(format=form, data=stream.getvalue())


def zstd_image(pixels, encoding, pack=gzip.compress):
    """The plug-in's first releases write gzip."""
    header = struct.pack("<IIBII", *pixels.shape[:2], 0, pixels[0].nbytes, len(encoding))
    return SimpleNamespace(format="zstd", data=header + encoding.encode() + pack(pixels.tobytes()))


def rvl(values):
    numbers, previous, flat, at = [], 0, [int(value) for value in values.ravel()], 0
    while at < len(flat):
        start = next((i for i in range(at, len(flat)) if flat[i]), len(flat))
        end = next((i for i in range(start, len(flat)) if not flat[i]), len(flat))
        numbers += [start - at, end - start]
        for value in flat[start:end]:
            step, previous = value - previous, value
            numbers.append(2 * step if step >= 0 else -2 * step - 1)
        at = end
    digits = ""
    for number in numbers:
        while number > 7:
            digits, number = digits + f"{8 | number & 7:x}", number >> 3
        digits += f"{number:x}"
    words = [int(digits[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(digits), 8)]
    return struct.pack(f"<II{len(words)}I", *values.shape[::-1], *words)


def compressed_depth(form, q):
    body = rvl(q) if form.endswith("rvl") else cv2.imencode(".png", q)[1].tobytes()
    return SimpleNamespace(format=form, data=struct.pack("<iff", 0, *INVERSE_DEPTH) + body)


def disparity(depth_m, f=64.0, t=0.125, window=(0, 0, 0, 0), invalid=-1.0):
    pixels = np.where(depth_m > 0, f * t / np.maximum(depth_m, 1e-9), invalid).astype(np.float32)
    region = dict(zip(("x_offset", "y_offset", "width", "height"), window, strict=True))
    return SimpleNamespace(
        image=image_fields(pixels, "32FC1"),
        f=f,
        t=t,
        min_disparity=0.0,
        valid_window=SimpleNamespace(**region),
    )


def padded(pixels, encoding, big=False):
    stored = pixels.astype(pixels.dtype.newbyteorder(">" if big else "<"), order="C")
    rows = np.pad(stored.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, 5)), "maximum")
    return image_fields(rows, encoding, width=pixels.shape[1], is_bigendian=big)


def mosaic(rgb, pattern):
    values = np.empty(rgb.shape[:2], rgb.dtype)
    for place, colour in enumerate(pattern):
        row, column = divmod(place, 2)
        values[row::2, column::2] = rgb[row::2, column::2, "rgb".index(colour)]
    return values


def yuv(rgb, encoding):
    """BT.601 with studio range, as V4L2 cameras send it."""
    r, g, b = rgb.astype(float).transpose(2, 0, 1) / 255
    y, u, v = (
        np.rint(plane).astype(np.uint8)
        for plane in (
            16 + 65.481 * r + 128.553 * g + 24.966 * b,
            128 - 37.797 * r - 74.203 * g + 112 * b,
            128 + 112 * r - 93.786 * g - 18.214 * b,
        )
    )
    if encoding.startswith("nv"):
        order = (u, v) if encoding == "nv12" else (v, u)
        chroma = np.stack([plane[::2, ::2] for plane in order], axis=2).reshape(-1, y.shape[1])
        return image_fields(np.vstack([y, chroma]), encoding, height=len(y))
    chroma = np.stack([u[:, ::2], v[:, ::2]], axis=2).reshape(y.shape)
    return image_fields(
        np.dstack([chroma, y] if encoding in ("uyvy", "yuv422") else [y, chroma]), encoding
    )


def lossless_rgb(rgb):
    bgr, alpha = rgb[:, :, ::-1].copy(), np.full((*rgb.shape[:2], 1), 77, np.uint8)
    raw = {"rgb": rgb, "bgr": bgr, "rgba": np.dstack([rgb, alpha]), "bgra": np.dstack([bgr, alpha])}
    deep = {f"{name}16": pixels * np.uint16(257) for name, pixels in raw.items()}
    return [
        *(image_fields(pixels, f"{name}8") for name, pixels in raw.items()),
        *(image_fields(pixels, name) for name, pixels in deep.items()),
        zstd_image(bgr, "bgr8"),
        zstd_image(rgb, "rgb8", zstd.compress),
        padded(rgb, "rgb8"),
        padded(bgr, "bgr8", big=True),
        padded(rgb.astype(np.uint16) << 8, "rgb16", big=True),
        image_file("rgb8; png compressed bgr8", rgb),
        image_file("bgra8; png compressed bgr8", rgb),
        image_file("yuv422_yuy2; png compressed bgr8", rgb),
        image_file("png", rgb),
        image_file("", rgb),
        image_file("PNG", raw["rgba"]),
        compressed("rgb16; png compressed bgr16", deep["bgr16"]),
        compressed("rgb8; png compressed rgb8", rgb),
        compressed("rgb8; tiff compressed ", rgb, "tiff"),
        compressed("bgr8; tiff compressed ", bgr, "tiff"),
    ]


def lossless_depth(millimetres):
    metres = np.where(millimetres, millimetres / 1000, np.nan)
    forms = ("16UC1; compressedDepth png", "16UC1; compressedDepth rvl", "16UC1; compressedDepth")
    return [
        image_fields(millimetres, "16UC1"),
        image_fields(millimetres, "mono16"),
        padded(millimetres, "16UC1", big=True),
        image_fields(metres.astype(np.float32), "32FC1"),
        image_fields(millimetres * np.float32(0.001), "32FC1"),
        padded(np.nan_to_num(metres, nan=np.inf).astype(np.float32), "32FC1", big=True),
        image_fields(metres, "64FC1"),
        zstd_image(millimetres, "16UC1", zstd.compress),
        compressed("16UC1; png compressed ", millimetres),
        compressed("32FC1; tiff compressed ", metres.astype(np.float32), "tiff"),
        *(compressed_depth(form, millimetres) for form in (*forms, "16UC1")),
        disparity(millimetres / 1000),
    ]


def lossless_thermal(centikelvin):
    return [
        image_fields(centikelvin, "mono16"),
        image_fields(centikelvin, "16UC1"),
        padded(centikelvin, "mono16", big=True),
        image_fields(centikelvin.astype(np.float32), "32FC1"),
        image_fields(np.float32(centikelvin / 100), "32FC1"),
        image_fields(np.float32(centikelvin / 100 - 273.15), "32FC1"),
        compressed("mono16; png compressed ", centikelvin),
    ]
