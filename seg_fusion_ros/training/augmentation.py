"""Random changes of view and of sensor, applied to images before preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import DepthInput, Input
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Size, size_of
from seg_fusion_ros.training.recipe import Augmentation


@dataclass(frozen=True)
class _RandomView:
    """In fractions of the image, so that it shows the same of cameras of any size."""

    extent: float
    centre: tuple[float, float]
    mirror: bool
    roll_rad: float

    @staticmethod
    def draw(settings: Augmentation, random: np.random.Generator) -> "_RandomView":
        extent = float(np.exp(-random.uniform(*np.log(settings.zoom))))
        x, y = 0.5 + random.uniform(-0.5, 0.5, 2) * max(abs(1 - extent), settings.shift)
        roll_rad = float(np.radians(random.uniform(-settings.roll_deg, settings.roll_deg)))
        return _RandomView(extent, (x, y), random.random() < settings.mirror, roll_rad)

    def warp(self, array: NDArray[Any], size: Size, interpolation: int) -> NDArray[Any]:
        cos, sin = np.cos(self.roll_rad), np.sin(self.roll_rad)
        rotation = np.array([[cos, -sin], [sin, cos]]) * (-1 if self.mirror else 1, 1)
        linear = (self.extent * np.array(size_of(array)) / size)[:, None] * rotation
        centre = np.array(self.centre) * size_of(array) - 0.5
        to_source = np.column_stack([linear, centre - linear @ ((np.array(size) - 1) / 2)])
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(array, to_source, size, flags=flags, borderMode=cv2.BORDER_REFLECT)

    def intrinsics(self, whole: Intrinsics) -> Intrinsics:
        left, top = (middle - self.extent / 2 for middle in self.centre)
        seen = whole.within(left, top, self.extent, self.extent)
        return replace(seen, cx=1 - seen.cx) if self.mirror else seen


def augment(
    images: Sequence[CameraImage],
    labels: NDArray[np.uint8],
    specs: Sequence[Input],
    settings: Augmentation,
    random: np.random.Generator,
) -> tuple[list[CameraImage], NDArray[np.uint8]]:
    """One random view of a frame's images and labels, all at the network's input size."""
    view, varied = _RandomView.draw(settings, random), []
    for image, spec in zip(images, specs, strict=True):
        if isinstance(spec, DepthInput):
            depth_m = view.warp(image.pixels, spec.size, cv2.INTER_NEAREST)
            if settings.sensor:
                depth_m = depth_m * float(np.exp(random.uniform(-0.15, 0.15)))
            if random.random() < settings.holes:
                depth_m = _with_holes(depth_m, random)
            whole = image.intrinsics or Intrinsics.centred(spec.focal_ratio, image.size)
            varied.append(CameraImage("depth", depth_m, view.intrinsics(whole)))
        else:
            pixels = view.warp(image.pixels, spec.size, cv2.INTER_LINEAR)
            vary = _vary_rgb if image.modality == "rgb" else _vary_thermal
            varied.append(
                CameraImage(image.modality, vary(pixels, random) if settings.sensor else pixels)
            )
    return varied, view.warp(labels, specs[0].size, cv2.INTER_NEAREST)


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


def _with_holes(depth_m: NDArray[np.float32], random: np.random.Generator) -> NDArray[Any]:
    """Data sets are often in-painted, and real cameras are not: add noise, shadows and holes."""
    height, width = depth_m.shape

    def field(cell_px: int) -> NDArray[Any]:
        coarse = random.standard_normal((height // cell_px + 2, width // cell_px + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    holes = field(int(random.integers(4, 32))) > random.uniform(1.0, 2.5)
    edges = np.abs(np.diff(depth_m, axis=1, append=depth_m[:, -1:])) > 0.1 * depth_m
    shadows = cv2.dilate(edges.astype(np.uint8), np.ones((1, int(random.integers(1, 5))), np.uint8))
    noisy_m = depth_m * (1 + field(3) * random.uniform(0, 0.005))
    return np.where(holes | (shadows > 0), np.float32(0), noisy_m)
