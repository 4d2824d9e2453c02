"""From an image to a network's input, as the card describes it. Training runs this code too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Crop, DepthInput, Input, RgbInput, ThermalInput
from seg_fusion_ros.sensors.image import (
    CameraImage,
    Intrinsics,
    resize,
    resize_nearest,
    size_of,
    stretch,
)

_NORMAL_BLUR = (5, 5)  # Depth is quantised, and its raw gradient shows the steps, not the surface.
_FEATURE_GAIN = 2.0  # Brings depth and thermal features near the unit variance of a backbone.


@dataclass(frozen=True)
class NetworkInput:
    features: NDArray[np.float32]
    """(C, H, W)"""
    valid: NDArray[np.bool_] | None = None
    """(H, W), or None where every pixel counts as evidence."""


def seen_by_any(inputs: Sequence[NetworkInput]) -> NDArray[np.bool_] | None:
    """(H, W) at the first input's size: where the expert has evidence. None for everywhere."""
    masks = [entry.valid for entry in inputs if entry.valid is not None]
    if len(masks) < len(inputs):
        return None
    size = size_of(masks[0])
    seen: NDArray[np.bool_] = np.any([resize_nearest(m.view(np.uint8), size) for m in masks], 0)
    return seen


def channels(spec: Input) -> int:
    if spec.mean:
        return len(spec.mean)
    return 1 if isinstance(spec, ThermalInput) else 3


def preprocess(image: CameraImage, spec: Input) -> NetworkInput:
    pixels = cropped(image.pixels, spec.crop)
    if isinstance(spec, RgbInput):
        return _rgb(pixels, spec)
    if isinstance(spec, ThermalInput):
        return _thermal(pixels, spec)
    crop = spec.crop
    whole = image.intrinsics or Intrinsics.centred(spec.focal_ratio, image.size)
    seen = whole.within(crop.left, crop.top, 1 - crop.left - crop.right, 1 - crop.top - crop.bottom)
    return _depth(pixels, seen, spec)


def cropped(pixels: NDArray[Any], crop: Crop) -> NDArray[Any]:
    height, width = pixels.shape[:2]
    rows = slice(int(crop.top * height), height - int(crop.bottom * height))
    return pixels[rows, int(crop.left * width) : width - int(crop.right * width)]


def _rgb(pixels: NDArray[np.uint8], spec: RgbInput) -> NetworkInput:
    planes = resize(pixels, spec.size).transpose(2, 0, 1)
    features = np.ascontiguousarray(planes if spec.order == "rgb" else planes[::-1], np.float32)
    features -= 255 * np.array(spec.mean, np.float32)[:, None, None]
    features /= 255 * np.array(spec.std, np.float32)[:, None, None]
    return NetworkInput(features)


def _thermal(counts: NDArray[Any], spec: ThermalInput) -> NetworkInput:
    small = resize(counts.astype(np.float32), spec.size)
    if spec.window:
        unit = np.clip((small - spec.window[0]) / (spec.window[1] - spec.window[0]), 0, 1)
    else:  # The window follows the image, so 8-bit frames and any raw counts look alike.
        unit = stretch(small, spec.tail_percent)
    return NetworkInput(
        _standardised(unit, spec.mean or (0.5,), spec.std or (0.5 / _FEATURE_GAIN,))
    )


def _standardised(
    plane: NDArray[Any], mean: Sequence[float], std: Sequence[float]
) -> NDArray[np.float32]:
    shift, scale = np.array([mean, std], np.float32)[:, :, None, None]
    return np.asarray((plane - shift) / scale, np.float32)


def _depth(depth_m: NDArray[np.float32], camera: Intrinsics, spec: DepthInput) -> NetworkInput:
    small_m = resize_nearest(depth_m, spec.size)
    valid = (small_m >= spec.min_m) & (small_m <= spec.max_m)
    evidence = valid if spec.abstain else None
    if spec.mean and spec.std:
        return NetworkInput(_standardised(small_m * valid, spec.mean, spec.std), evidence)
    mask = valid.astype(np.float32)
    small_m = np.where(valid, small_m, np.float32(spec.typical_m))

    # Inverse depth is linear in x and y on a plane, and its three coefficients are the normal.
    support = np.maximum(cv2.GaussianBlur(mask, _NORMAL_BLUR, 0), np.float32(1e-6))
    inverse = cv2.GaussianBlur(mask / small_m, _NORMAL_BLUR, 0) / support
    normal_x = cv2.Sobel(inverse, cv2.CV_32F, 1, 0, scale=camera.fx * spec.width / 8)
    normal_y = cv2.Sobel(inverse, cv2.CV_32F, 0, 1, scale=camera.fy * spec.height / 8)
    x = ((np.arange(spec.width, dtype=np.float32) + 0.5) / spec.width - camera.cx) / camera.fx
    y = ((np.arange(spec.height, dtype=np.float32) + 0.5) / spec.height - camera.cy) / camera.fy
    normal_z = inverse - normal_x * x - normal_y * y[:, None]
    scale = mask / np.sqrt(normal_x**2 + normal_y**2 + normal_z**2 + np.float32(1e-12))

    features = np.stack([normal_x * scale, normal_y * scale, np.log(small_m / spec.typical_m)])
    features *= _FEATURE_GAIN
    return NetworkInput(features.astype(np.float32, copy=False), evidence)
