"""Thins a frame's points out to those that a costmap needs.

A costmap keeps one label for each of its cells, so of the points above one another that share a
label, one will do. Taking every n-th pixel instead would miss thin and distant things.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.cloud import Metres
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.lens import Floats, rays
from seg_fusion_ros.sensors.picture import Intrinsics, size_of

MAX_POINTS = 10_000
"""With their labels and confidence they take 140 kB, and a socket holds 208 KiB by default."""
_GROUND_NAMES = ("floor", "ground", "road")
_MAX_PIXELS, _INDEX_BITS = 320 * 240, 17
_FINEST_M, _COARSER, _BIN_HEIGHT_M = 0.01, 1.3, 1.0
_NEAR_M = 5.0
"""Beyond it, bins grow with the distance."""
_ON_GROUND_M, _UNDER_GROUND_M, _FOOT_WIDTHS = 0.04, 0.15, 1 / 50
_DEPTH_JUMP, _OUTLINE_WIDTHS = 0.02, 1 / 160
_TRIED_PLANES, _LEAST_GROUND_POINTS = 48, 20
_XYZ = np.dtype([(axis, "<f4") for axis in "xyz"])
_CAMERA_UP = np.array([0, -1, 0], np.float32)


class CostmapPoints(NamedTuple):
    xyz: NDArray[np.void]
    """(N,) of x, y and z: metres in the camera's optical axes."""
    labels: NDArray[np.uint8]
    confidence: NDArray[np.uint8]


class CostmapSampler:
    """It samples anew for each frame, so the few cells that one frame misses the next will have."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._is_ground = np.zeros(256, bool)
        self._is_ground[: len(classes)] = [name.casefold() in _GROUND_NAMES for name in classes]
        self._random = np.random.default_rng(0)

    def sample(
        self,
        labels: NDArray[np.uint8],
        confidence: NDArray[np.uint8],
        lens: Intrinsics,
        metres: Metres,
    ) -> CostmapPoints:
        """At most MAX_POINTS of these (H, W) pixels, each with a place and a label."""
        step = math.ceil(math.sqrt(metres.size / _MAX_PIXELS))
        row, column = self._random.integers(step, size=2) % metres.shape
        window = np.s_[..., row::step, column::step]
        points, labels = rays(lens, size_of(metres))[window] * metres[window], labels[window]
        usable = (points[2] > 0) & np.isfinite(points[0]) & (labels != UNKNOWN)
        up, ground, few = _CAMERA_UP, self._is_ground.take(labels), np.s_[..., ::6, ::6]
        usable &= ~_flying(points[2], ground)
        seen = points[few][:, usable[few]].T
        if plane := ground_plane(seen[ground[few][usable[few]]], seen, self._random):
            up, height_m = plane
            usable &= ~_at_a_foot(np.tensordot(up, points, 1) + height_m, usable & ~ground)
        points, labels = points.reshape(3, -1), labels.ravel()
        kept = self._one_per_column(points, labels, np.flatnonzero(usable), up)
        xyz = np.ascontiguousarray(points.T[kept], np.float32).view(_XYZ)[:, 0]
        return CostmapPoints(xyz, labels[kept], confidence[window].ravel()[kept])

    def _one_per_column(
        self, points: Floats, labels: NDArray[np.uint8], kept: NDArray[np.intp], up: Floats
    ) -> NDArray[np.intp]:
        """Widens upright bins until one point for each bin and label is few enough."""
        level = np.linalg.svd(up[None])[2][[1, 2, 0]] @ points.take(kept, axis=1)
        nears = np.maximum(np.linalg.norm(level, axis=0) / _NEAR_M, 1)
        level *= (1.5 - 0.5 / nears) / nears  # So all lie within 1.5 times _NEAR_M.
        chosen, width_m = np.arange(len(kept)), _FINEST_M
        while len(chosen) > MAX_POINTS:
            keys = labels.take(kept[chosen]).astype(np.int64)
            for metres, bin_m in zip(level, (width_m, width_m, _BIN_HEIGHT_M), strict=True):
                bins = metres.take(chosen) / bin_m + (1024 + self._random.random())
                keys = keys << 11 | bins.astype(np.int64)
            chosen, width_m = chosen[self._one_per_key(keys)], width_m * _COARSER
        return kept[np.sort(chosen)]

    def _one_per_key(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """Their places. Sorting keys and places as one number is far faster than np.unique."""
        scramble = int(self._random.integers(1 << _INDEX_BITS))
        packed = np.sort(keys << _INDEX_BITS | np.arange(len(keys)) ^ scramble)
        firsts = packed[np.diff(packed >> _INDEX_BITS, prepend=-1) > 0]
        return np.asarray(firsts % (1 << _INDEX_BITS) ^ scramble)


def ground_plane(
    ground: Floats, everything: Floats, random: np.random.Generator
) -> tuple[Floats, float] | None:
    """The upward normal and the camera's height, by RANSAC over the (N, 3) points of `ground`.

    A table top may be labelled as ground too, so whatever lies under a plane votes against it.
    """
    if len(ground) < _LEAST_GROUND_POINTS:
        return None
    a, b, c = ground[random.integers(len(ground), size=(3, _TRIED_PLANES))]
    normals = np.cross(b - a, c - a)
    normals *= -np.sign((normals * a).sum(axis=1, keepdims=True))
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)
    heights_m = -(normals * a).sum(axis=1)
    inliers = (np.abs(ground @ normals.T + heights_m) < _ON_GROUND_M) & (heights_m > 0)
    under = everything @ normals.T + heights_m < -_UNDER_GROUND_M
    votes = inliers.sum(axis=0) - under.sum(axis=0)
    if votes.max() < _LEAST_GROUND_POINTS:
        return None
    best = ground[inliers[:, votes.argmax()]]
    normal = np.linalg.eigh(np.cov(best.T))[1][:, 0].astype(np.float32)
    height_m = -float(best.mean(axis=0) @ normal)
    return normal * np.float32(math.copysign(1, height_m)), abs(height_m)


def _at_a_foot(height_m: Floats, things: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Ground that has taken the label of something upright beside it in the image.

    Labels are coarser than depth, and each such pixel would block a cell of open ground.
    Something flat, such as a spill, has nothing upright in it, and keeps its points.
    """
    beside = _near(things & (height_m > _ON_GROUND_M), _FOOT_WIDTHS)
    return np.asarray(things & beside & (np.abs(height_m) < _ON_GROUND_M))


def _flying(metres: Floats, ground: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Depth cameras blend a thing's outline with the ground behind it, into points in mid-air.

    Such a pixel has both a nearer and a farther neighbour. A thin thing has no nearer one.
    """
    known, around = np.where(metres > 0, metres, np.inf), np.ones((3, 3), np.uint8)
    nearer = cv2.erode(known, around) < (1 - _DEPTH_JUMP) * metres
    farther = cv2.dilate(np.fmax(metres, 0), around) > (1 + _DEPTH_JUMP) * metres
    return np.asarray(nearer & farther & ~ground & _near(ground, _OUTLINE_WIDTHS))


def _near(pixels: NDArray[np.bool_], widths: float) -> NDArray[np.bool_]:
    """Within this share of the image's width."""
    side = 2 * round(widths * pixels.shape[1]) + 1
    return cv2.dilate(pixels.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)
