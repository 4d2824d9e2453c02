"""Random changes of view and of sensor, applied to pictures before preprocessing."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import DepthInput, Input
from seg_fusion_ros.sensors.picture import Intrinsics, Picture

MIN_ZOOM, MAX_ZOOM = 0.85, 1.5
_MAX_ROLL_DEG = 5.0


def augment(
    picture: Picture, labels: NDArray[np.uint8], spec: Input, random: np.random.Generator
) -> tuple[Picture, NDArray[np.uint8]]:
    """A random view of a picture and its labels, both at the network's input size."""
    extent = float(np.exp(-random.uniform(np.log(MIN_ZOOM), np.log(MAX_ZOOM))))
    centre_x, centre_y = (0.5 + random.uniform(-0.5, 0.5, 2) * max(abs(1 - extent), 0.15)).tolist()
    mirror = random.random() < 0.5
    roll = np.radians(random.uniform(-_MAX_ROLL_DEG, _MAX_ROLL_DEG))

    scale = extent * np.array(picture.size) / spec.size * (-1 if mirror else 1, 1)
    linear = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]]) * scale
    centre = np.array([centre_x, centre_y]) * picture.size - 0.5
    to_source = np.column_stack([linear, centre - linear @ ((np.array(spec.size) - 1) / 2)])

    def view(array: NDArray[Any], interpolation: int) -> NDArray[Any]:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            array, to_source, spec.size, flags=flags, borderMode=cv2.BORDER_REFLECT
        )

    if isinstance(spec, DepthInput):
        whole = picture.intrinsics or Intrinsics.centred(spec.focal_ratio, picture.size)
        seen = whole.within(centre_x - extent / 2, centre_y - extent / 2, extent, extent)
        depth_m = _vary_depth(view(picture.pixels, cv2.INTER_NEAREST), random)
        varied = Picture("depth", depth_m, replace(seen, cx=1 - seen.cx) if mirror else seen)
    else:
        vary = _vary_rgb if picture.modality == "rgb" else _vary_thermal
        varied = Picture(picture.modality, vary(view(picture.pixels, cv2.INTER_LINEAR), random))
    return varied, view(labels, cv2.INTER_NEAREST)


def _vary_rgb(pixels: NDArray[np.uint8], random: np.random.Generator) -> NDArray[Any]:
    saturation = random.uniform(0.6, 1.4)
    gains = random.uniform(0.7, 1.3) * random.uniform(0.92, 1.08, (3, 1))
    mixed = cv2.transform(pixels, gains * (saturation * np.eye(3) + (1 - saturation) / 3))
    gamma = 255 * np.linspace(0, 1, 256) ** np.exp(random.uniform(-0.3, 0.3))
    return cv2.LUT(mixed, gamma.round().astype(np.uint8))


def _vary_thermal(counts: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    shifted = counts.astype(np.float32) - float(counts.min())
    unit = shifted / max(float(shifted.max()), 1.0)
    noise = random.standard_normal(unit.shape, np.float32) * random.uniform(0, 0.015)
    varied: NDArray[Any] = 255 * (unit ** float(np.exp(random.uniform(-0.4, 0.4))) + noise)
    return varied


def _vary_depth(depth_m: NDArray[np.float32], random: np.random.Generator) -> NDArray[Any]:
    """Data sets are often in-painted, and real cameras are not: add noise, shadows and holes."""
    depth_m = depth_m * float(np.exp(random.uniform(-0.15, 0.15)))
    if random.random() < 0.5:
        return depth_m
    height, width = depth_m.shape

    def field(cell_px: int) -> NDArray[Any]:
        coarse = random.standard_normal((height // cell_px + 2, width // cell_px + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    holes = field(int(random.integers(4, 32))) > random.uniform(1.0, 2.5)
    edges = np.abs(np.diff(depth_m, axis=1, append=depth_m[:, -1:])) > 0.1 * depth_m
    shadows = cv2.dilate(edges.astype(np.uint8), np.ones((1, int(random.integers(1, 5))), np.uint8))
    noisy_m = depth_m * (1 + field(3) * random.uniform(0, 0.005))
    return np.where(holes | (shadows > 0), np.float32(0), noisy_m)
