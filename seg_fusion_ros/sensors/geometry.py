"""How the cameras' views relate, from the rig, CameraInfo and /tf_static."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import (
    CameraModel,
    centres,
    inside,
    optics_of,
    project,
    rays,
)
from seg_fusion_ros.sensors.image import Intrinsics, Size, same_view
from seg_fusion_ros.sensors.poses import FrameTree, Pose, frame_name

_SAME_PLACE_M = 0.002
_SAME_IMAGE = 0.002  # Of its side.
_PROBES, _FINE_PROBES = (5, 5), (31, 31)
_MAX_CAMERAS = _MAX_RELATIONS = 256


class GeometryError(ValueError):
    """Two views cannot be related. The message names the fix."""


@dataclass(frozen=True)
class View:
    """What a camera's images are like."""

    topic: str
    """Empty for an expert that names none."""
    size: Size
    frame_id: str


@dataclass(frozen=True)
class CameraPair:
    """How a camera sees the scene of another, the target."""

    lens: Intrinsics
    target_lens: Intrinsics
    pose: Pose
    """Of the camera in the target's axes."""

    @property
    def has_parallax(self) -> bool:
        return self.pose.baseline_m > _SAME_PLACE_M


def any_parallax(pairs: Iterable[CameraPair | None]) -> bool:
    """Whether warping by these needs the scene's depth."""
    return any(pair and pair.has_parallax for pair in pairs)


class Geometry:
    """Cameras are known by their topics."""

    def __init__(self, cameras: Iterable[Camera] = ()) -> None:
        self.cameras: dict[str, Camera] = {camera.topic: camera for camera in cameras}
        self.infos: dict[str, Any] = {}
        """Each camera's newest CameraInfo."""
        self.tf_problem = ""
        """Why /tf_static cannot be read, if so."""
        self._settled = {topic for topic, camera in self.cameras.items() if not camera.is_plain}
        self._optics: dict[str, CameraModel | str] = {}
        self._views: dict[str, View] = {}
        self._frames = FrameTree()
        self._relations: dict[tuple[View, View], CameraPair | str | None] = {}

    def introduce(self, camera: Camera) -> None:
        """As an expert's own rig has it. Where our rig says more than the topic, that holds."""
        known = self.cameras.get(camera.topic)
        if camera.topic in self._settled or known == camera:
            return
        if known or len(self.cameras) < _MAX_CAMERAS:
            self.cameras[camera.topic] = camera
            self._relations = {}

    def on_info(self, topic: str, info: Any) -> None:
        """`topic` is the CameraInfo's own."""
        for camera in self.cameras.values():
            if camera.info_topic == topic and not self._is_anothers(
                info, self._views.get(camera.topic)
            ):
                try:
                    optics: CameraModel | str = optics_of(info, camera.is_rectified)
                except ValueError as error:
                    optics = str(error)
                self.infos[camera.topic] = info
                if self._optics.get(camera.topic) != optics:
                    self._optics[camera.topic] = optics
                    self._relations = {}

    def on_transforms(self, message: Any) -> None:
        if self._frames.hear(message.transforms):
            self._relations = {}

    def see(self, view: View) -> None:
        if view.topic in self.cameras and self._views.get(view.topic) != view:
            self._views[view.topic] = view
            self._relations = {}

    def lens(self, view: View) -> Intrinsics:
        """An aligned camera has the other's lens, or failing that its own."""
        if (topic := self._shown(view.topic)) != view.topic:
            with suppress(GeometryError):
                return self.lens(self._views.get(topic) or replace(view, topic=topic))
        if not (camera := self.cameras.get(view.topic)):
            raise GeometryError("an expert names no camera in its heartbeat, so it has no lens")
        if camera.lens:
            return camera.lens.intrinsics(view.size)
        optics = self._optics.get(view.topic, "has not come")
        if self._is_anothers(self.infos.get(view.topic), view):
            optics = "is another camera's, going by its frame_id"
        if isinstance(optics, CameraModel):
            try:
                return optics.lens_for(view.size, camera.crop)
            except ValueError as error:
                optics = str(error)
        raise GeometryError(
            f"the CameraInfo on {camera.info_topic} {optics}; calibrate that camera, "
            f"or give cameras.{self.name_of(topic)} a lens, as seg-fusion align does"
        )

    def known_lens(self, view: View) -> Intrinsics | None:
        try:
            return self.lens(view)
        except GeometryError:
            return None

    def relate(self, view: View, target: View) -> CameraPair | None:
        """None if they show the same. Raises GeometryError."""
        if len(self._relations) >= _MAX_RELATIONS:
            self._relations = {}
        known = self._relations  # News on another thread replaces it, so nothing stale is kept.
        if (view, target) not in known:
            try:
                known[view, target] = self._relate(view, target)
            except GeometryError as error:
                known[view, target] = str(error)
        if isinstance(relation := known[view, target], str):
            raise GeometryError(relation)
        return relation

    def depth_topics(self) -> list[str]:
        return [topic for topic, camera in self.cameras.items() if camera.modality == "depth"]

    def pose_of(self, topic: str, target: View) -> Pose:
        """Of a camera in the target's axes. With a mount, it need never have sent an image."""
        view = self._view_of(topic, target.size)
        return Pose() if topic == target.topic else self._pose(view, target)[0]

    def name_of(self, topic: str) -> str:
        camera = self.cameras.get(topic)
        return camera.name if camera else "NAME"

    def _is_anothers(self, info: Any, view: View | None) -> bool:
        """Cameras whose topics lie in one folder look for their CameraInfo on one topic."""
        if not info or not view or frame_name(info.header.frame_id) == frame_name(view.frame_id):
            return False
        topics = [camera.info_topic for camera in self.cameras.values()]
        return topics.count(self.cameras[view.topic].info_topic) > 1

    def _relate(self, view: View, target: View) -> CameraPair | None:
        if view == target:
            return None
        if view.topic and self._shown(view.topic) == self._shown(target.topic):
            return None
        pose, stated = self._pose(view, target)
        try:
            pair = CameraPair(self.lens(view), self.lens(target), pose)
        except GeometryError as error:
            if stated or pose != Pose():
                raise
            if not view.frame_id and view.size != target.size:
                raise GeometryError(self._unjoined(view, target)) from error
            if same_view(view.size, target.size):
                return None  # One frame_id and one shape is how drivers mark a registered image.
            raise GeometryError(
                f"its images have another shape than those on {target.topic}, and {error}; "
                f"if they are only stretched, give it aligned_with: {self.name_of(target.topic)}"
            ) from error
        far = pose.inverse().apply(1e6 * rays(pair.target_lens, _PROBES))
        off = np.abs(project(pair.lens, far) - centres(_PROBES)).max()
        same = off < _SAME_IMAGE or pair == CameraPair(pair.lens, pair.lens, Pose())
        if not same and not _overlaps(pair):
            raise GeometryError(
                f"turned by {pose.angle_deg:.0f} degrees, it sees nothing of what {target.topic} "
                "shows; if it does, check its mount, and that both frame_ids name optical frames "
                "(x right, y down, z ahead)"
            )
        return None if same and not pair.has_parallax else pair

    def _pose(self, view: View, target: View) -> tuple[Pose, bool]:
        """And whether a mount or a transform states it, rather than a shared frame_id."""
        (root, mounted), (target_root, target_mounted) = map(self._root, (view, target))
        stated = root.topic != self._shown(view.topic)
        stated |= target_root.topic != self._shown(target.topic)
        if root.topic and root.topic == target_root.topic:
            return target_mounted.inverse() @ mounted, True
        frame, target_frame = frame_name(root.frame_id), frame_name(target_root.frame_id)
        own, other = (self._optics.get(one.topic) for one in (root, target_root))
        axes, target_axes = (o.axes if isinstance(o, CameraModel) else Pose() for o in (own, other))
        if frame != target_frame:
            if (between := self._frames.between(frame, target_frame)) is None:
                raise GeometryError(self._unjoined(root, target_root))
            between, stated = target_axes.inverse() @ between @ axes, True
        elif isinstance(own, CameraModel) and isinstance(other, CameraModel):
            shift = Pose.of(np.eye(3), (own.stereo_shift_m - other.stereo_shift_m, 0, 0))
            between = shift if axes == target_axes else target_axes.inverse() @ axes @ shift
        else:
            between = Pose()
        return target_mounted.inverse() @ between @ mounted, stated

    def _shown(self, topic: str) -> str:
        """The camera whose view this one shows. Several rigs could make a circle, which ends it."""
        passed = [topic]
        while (camera := self.cameras.get(passed[-1])) and camera.aligned_with:
            if camera.aligned_with in passed:
                return min(passed[passed.index(camera.aligned_with) :])
            passed.append(camera.aligned_with)
        return passed[-1]

    def _root(self, view: View) -> tuple[View, Pose]:
        """The camera at the end of its chain of mounts, and its pose in that one's axes."""
        topic, pose = view.topic, Pose()
        for _ in self.cameras:
            if not ((camera := self.cameras.get(topic)) and camera.parent):
                break
            topic, pose = camera.parent, camera.mount.pose @ pose if camera.mount else pose
        return view if topic == view.topic else self._view_of(topic, view.size), pose

    def _view_of(self, topic: str, assumed: Size) -> View:
        """Also of a camera that has sent no image."""
        frame_id = self.infos[topic].header.frame_id if topic in self.infos else f"of {topic}"
        return self._views.get(topic) or View(topic, assumed, frame_id)

    def _unjoined(self, view: View, target: View) -> str:
        name, other = self.name_of(view.topic), self.name_of(target.topic)
        return (
            f"nothing says where its frame {view.frame_id!r:.80} is in {target.frame_id!r:.80}; "
            f"publish that on /tf_static{self.tf_problem and f' ({self.tf_problem})'}, or give "
            f"cameras.{name} a mount, as seg-fusion align does; if its images are registered "
            f"already, give it aligned_with: {other}"
        )


def _overlaps(pair: CameraPair) -> bool:
    """Far off or a few baselines ahead, and either way round, since one view may be narrow."""
    ways = (
        (pair.lens, pair.pose, pair.target_lens),
        (pair.target_lens, pair.pose.inverse(), pair.lens),
    )
    return any(
        inside(project(other, pose.apply(distance_m * rays(own, _FINE_PROBES)))).any()
        for own, pose, other in ways
        for distance_m in (1e6, pair.pose.baseline_m + 0.01, 4 * pair.pose.baseline_m + 0.01)
    )
