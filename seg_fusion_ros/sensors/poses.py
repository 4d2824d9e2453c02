"""Rigid transforms, and the tree of static ones that /tf_static gives.

Rotations come from OpenCV. Importing SciPy's would cost every node 35 MB and 0.3 s.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_FRAMES = 4096


@dataclass(frozen=True)
class Pose:
    """Takes points from a child's axes to its parent's. It can be hashed, so caches can hold it."""

    rows: tuple[float, ...] = (1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0)

    @staticmethod
    def of(rotation: ArrayLike, position_m: ArrayLike = (0, 0, 0)) -> "Pose":
        return Pose(tuple(np.column_stack([rotation, position_m]).ravel().tolist()))

    @staticmethod
    def of_angles(position_m: Sequence[float], rpy_deg: Sequence[float]) -> "Pose":
        x, y, z = (cv2.Rodrigues(vector)[0] for vector in np.diag(np.radians(rpy_deg)))
        return Pose.of(z @ y @ x, position_m)

    @property
    def rotation(self) -> NDArray[np.float64]:
        return np.array(self.rows, np.float64).reshape(3, 4)[:, :3]

    @property
    def position_m(self) -> NDArray[np.float64]:
        return np.array(self.rows[3::4], np.float64)

    @property
    def baseline_m(self) -> float:
        return math.hypot(*self.rows[3::4])

    @property
    def angle_deg(self) -> float:
        cosine = (np.trace(self.rotation) - 1) / 2
        return math.degrees(math.acos(np.clip(cosine, -1, 1)))

    def inverse(self) -> "Pose":
        return Pose.of(self.rotation.T, -self.rotation.T @ self.position_m)

    def apply(self, points: NDArray[Any]) -> NDArray[Any]:
        """(3, ...) in the points' own number type."""
        moved = np.tensordot(self.rotation.astype(points.dtype), points, 1)
        moved += self.position_m.reshape(3, *[1] * (points.ndim - 1))
        return moved

    def __matmul__(self, child: "Pose") -> "Pose":
        return Pose.of(self.rotation @ child.rotation, self.apply(child.position_m))


class FrameTree:
    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, Pose]] = {}

    def add(self, transforms: Iterable[Any]) -> bool:
        """Merge geometry_msgs/TransformStamped, skipping malformed ones. True if any is new."""
        before = dict(self._parents)
        for stamped in transforms:
            child, pose = frame_name(stamped.child_frame_id), _pose_of(stamped.transform)
            if pose and (child in self._parents or len(self._parents) < MAX_FRAMES):
                self._parents[child] = (frame_name(stamped.header.frame_id), pose)
        return self._parents != before

    def between(self, frame: str, onto: str) -> Pose | None:
        """The pose of `frame` in `onto`, if static transforms join them."""
        (root, pose), (other_root, other) = self._in_root(frame), self._in_root(onto)
        return other.inverse() @ pose if root == other_root else None

    def _in_root(self, frame: str) -> tuple[str, Pose]:
        pose, visited = Pose(), set()
        while frame in self._parents and frame not in visited:
            visited.add(frame)
            frame, step = self._parents[frame]
            pose = step @ pose
        return frame, pose


def frame_name(frame_id: str) -> str:
    """ROS 1 allowed a leading slash."""
    return frame_id.removeprefix("/")


def _pose_of(transform: Any) -> Pose | None:
    """Of a geometry_msgs/Transform. None if it is malformed."""
    shift, quaternion = transform.translation, transform.rotation
    position_m = (shift.x, shift.y, shift.z)
    axis = np.array([quaternion.x, quaternion.y, quaternion.z])
    sine = math.hypot(*axis)  # Of half the angle.
    if not (abs(math.hypot(sine, quaternion.w) - 1) < 0.1 and math.hypot(*position_m) < 1e8):
        return None
    vector = axis * 2 * math.atan2(sine, quaternion.w) / max(sine, 1e-12)
    return Pose.of(cv2.Rodrigues(vector)[0], position_m)
