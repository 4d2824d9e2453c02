"""Gives the labels points in space: from a depth camera, or on the ground plane."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Final, Generic, Literal, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.fusion.registration import DepthBuffer
from seg_fusion_ros.fusion.settings import FusionSettings, GroundPlane
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.camera_model import Floats, rays
from seg_fusion_ros.sensors.drawing import Palette
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError
from seg_fusion_ros.sensors.image import Intrinsics, Size, size_of
from seg_fusion_ros.sensors.poses import Pose
from seg_fusion_ros.sensors.timing import Arrivals, longest_silence_s
from seg_fusion_ros.sensors.warping import measured_metres

POINT: Final = np.dtype(
    {
        "names": ["x", "y", "z", "rgb", "label", "confidence"],
        "formats": ["<f4", "<f4", "<f4", "<f4", "u1", "u1"],
        "itemsize": 20,
    }
)
"""`rgb` holds the bytes blue, green, red and 0, as PCL and RViz expect."""

_KEPT = 32  # The labels may come a second after their depth.
_DEPTHS_KEPT = 8
_SAME_MOMENT_NS = 10**7
_LONGEST_PERIOD_S = 3.0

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

Frame = TypeVar("Frame")
Depth = TypeVar("Depth")
Source = Literal["depth", "ground plane", "none"]
Metres = NDArray[np.float32]
"""(H, W) along the optical axis, and 0 where unknown."""


def cloud_of(
    frame: FusedFrame, lens: Intrinsics, metres: Metres, palette: Palette
) -> NDArray[np.void]:
    """(H, W) of POINT. Where the distance is unknown, x, y and z are NaN."""
    ahead = rays(lens, frame.job.view.size)
    z = np.where((metres > 0) & np.isfinite(ahead[0]), metres, np.float32(np.nan))
    tags = (frame.confidence.astype(np.uint32) << 8) | frame.labels
    planes = (ahead[0] * z, ahead[1] * z, z, palette.packed.take(frame.labels), tags)
    points: NDArray[np.void] = cv2.merge([plane.view(np.int32) for plane in planes]).view(POINT)
    return points[:, :, 0]


@lru_cache(2)
def ground_metres(ground: GroundPlane, mount: Pose, lens: Intrinsics, size: Size) -> Metres:
    """`mount` is the pose, in the labels' axes, of the camera that `ground` describes."""
    pitch, roll = np.radians([ground.pitch_deg, ground.roll_deg])
    own_down = (np.cos(pitch) * np.sin(roll), np.cos(pitch) * np.cos(roll), np.sin(pitch))
    down = mount.rotation @ own_down
    height_m = ground.height_m + down @ mount.position_m
    ahead = rays(lens, size)
    descent = np.tensordot(down, ahead, 1)
    within = descent * ground.range_m > abs(height_m) * np.linalg.norm(ahead, axis=0)
    metres = np.divide(max(height_m, 0), descent, out=np.zeros_like(descent), where=within)
    return np.asarray(metres, np.float32)


class _Times(NamedTuple):
    stamp_ns: int
    arrival_s: float


class CloudQueue(Generic[Frame, Depth]):
    """Holds frames back until their depth has come, and chooses the one for the next cloud.

    Depth may come later and less often than the labels, so the newest frame may have none.
    """

    def __init__(self, settings: FusionSettings) -> None:
        self._settings, self._skew_ns = settings, 1e9 * settings.max_skew_s
        self._frames: deque[tuple[_Times, Frame]] = deque(maxlen=_KEPT)
        self._depths: deque[tuple[int, Depth]] = deque(maxlen=_KEPT)
        self._depth_arrivals, self._depth_stamp_ns = Arrivals(), 0
        self._lag_ns = 0
        """How far the last frame came behind the depth. Depth is kept only for about that long."""

    def add_frame(self, frame: Frame, stamp_ns: int, now_s: float) -> None:
        self._frames.append((_Times(stamp_ns, now_s), frame))
        self._lag_ns = max(self._depth_stamp_ns - stamp_ns, 0)

    def add_depth(self, depth: Depth, stamp_ns: int, now_s: float) -> None:
        self._depths.append((stamp_ns, depth))
        self._depth_arrivals.add(now_s)
        self._depth_stamp_ns = stamp_ns
        oldest_ns = stamp_ns - self._lag_ns - 1e9 * self._settings.max_age_s
        while self._depths and self._depths[0][0] < oldest_ns:
            self._depths.popleft()

    @property
    def wake_s(self) -> float:
        """When the next frame is due, unless its depth comes first."""
        return min((self._due_s(times) for times, _ in self._frames), default=math.inf)

    def poll(self, now_s: float) -> tuple[Frame, list[Depth]] | None:
        """A frame, and the new depth near it.

        Of the frames that wait no longer, it is the newest that has depth, or else the newest.
        """
        due = [i for i, (times, _) in enumerate(self._frames) if self._due_s(times) <= now_s]
        if not due:
            return None
        chosen = max(due, key=lambda i: (bool(self._near(self._frames[i][0])), i))
        *_, (times, frame) = [self._frames.popleft() for _ in range(chosen + 1)]
        near = self._near(times)
        ahead = (entry for entry in self._depths if entry[0] - times.stamp_ns > self._skew_ns)
        self._depths = deque(ahead, _KEPT)
        return frame, near

    def _due_s(self, frame: _Times) -> float:
        """A silent camera is not awaited."""
        if self._depth_stamp_ns >= frame.stamp_ns - _SAME_MOMENT_NS:
            return -math.inf
        arrivals, settings = self._depth_arrivals, self._settings
        late_s = arrivals.last_s + _patience_s(arrivals.period_s or 0.0, settings)
        return min(frame.arrival_s + settings.max_wait_s, late_s)

    def _near(self, frame: _Times) -> list[Depth]:
        return [one for at_ns, one in self._depths if abs(at_ns - frame.stamp_ns) <= self._skew_ns]


class DepthSource:
    """Chooses where a cloud's distances come from.

    `status` names a frame's source before its cloud is made, so the source is chosen ahead.
    A frame whose source then fails gets no cloud, rather than one of another kind.
    """

    def __init__(self, geometry: Geometry, reference_topic: str, settings: FusionSettings) -> None:
        self._geometry, self._reference, self._settings = geometry, reference_topic, settings
        self.depths = DepthBuffer(geometry, settings.max_skew_s, _DEPTHS_KEPT)
        self.source: Source = "none"
        """For the next frame."""
        self.problem = ""
        """Why the source is not depth, or depth does not suffice."""
        self._measured = Arrivals()
        """When frames had depth."""
        self._started_s = -math.inf

    def start(self, now_s: float) -> None:
        """A depth camera gets some time to send its first image."""
        has_depth = bool(self._geometry.depth_topics())
        self._started_s = now_s if has_depth else -math.inf
        self.source, self.problem = "depth" if has_depth else "none", ""

    def distances(self, job: Job, source: Source, now_s: float) -> Callable[[], Metres] | None:
        """The work that gives them, which needs no lock. Also chooses the next source."""
        try:
            lens = self._geometry.lens(job.view)
        except GeometryError as error:
            self.source, self.problem = "none", str(error)
            return None
        ways: dict[Source, Callable[[], Metres]] = {}
        if depth := self.depths.at(job.stamp_ns, job.view, job.depth_validity):
            ways["depth"] = partial(measured_metres, depth, lens, job.view.size)
            self._measured.add(now_s)
        remark = ""
        if ground := self._settings.ground_plane:
            try:
                mount = self._geometry.pose_of(self._reference, job.view)
                ways["ground plane"] = partial(ground_metres, ground, mount, lens, job.view.size)
            except GeometryError as error:
                remark = f"; the ground plane is the reference camera's, and {error}"
        # Slow depth meets the labels irregularly, so its period would be too short a wait.
        usual_s = self._measured.long_gap_s(_LONGEST_PERIOD_S)
        silent_s = now_s - max(self._measured.last_s, self._started_s)
        if silent_s <= _patience_s(usual_s, self._settings):
            self.source, self.problem = "depth", ""
            if usual_s > self._settings.silent_s:
                self.problem = (
                    f"depth meets the labels only every {usual_s:.1f} s, so points/blind closes "
                    "in between; use a faster camera, or raise fusion.max_age_s"
                )
        else:
            self.source = "ground plane" if "ground plane" in ways else "none"
            self.problem = self._why_no_depth(job) + remark
        return ways.get(source)

    def _why_no_depth(self, job: Job) -> str:
        if not (topics := self._geometry.depth_topics()):
            return "the rig has no depth camera; add one, or set fusion.ground_plane"
        return self.depths.problem(job.view) or (
            f"no fresh, usable image on {' or '.join(topics)} lies within fusion.max_skew_s "
            "of the labels; check that camera"
        )


def _patience_s(period_s: float, settings: FusionSettings) -> float:
    """How long depth with this period may be silent."""
    silence_s = longest_silence_s(min(period_s, _LONGEST_PERIOD_S), slack_periods=0.5)
    return max(silence_s, settings.max_age_s)


class CostmapPoints(NamedTuple):
    xyz: NDArray[np.void]
    """(N,) of x, y and z: metres in the camera's optical axes."""
    labels: NDArray[np.uint8]
    confidence: NDArray[np.uint8]


class CostmapSampler:
    """Thins a frame's points out to those that a costmap needs.

    A costmap keeps one label for each of its cells, so of the points above one another that share
    a label, one will do. Taking every n-th pixel instead would miss thin and distant things. It
    samples anew for each frame, so the few cells that one frame misses the next will have.
    """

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
