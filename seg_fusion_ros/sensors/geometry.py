"""How the cameras' views relate, from the rig, CameraInfo and /tf_static."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import (
    CameraModel,
    cell_centres,
    in_image,
    project,
    rays,
)
from seg_fusion_ros.sensors.image import Intrinsics, Size, same_view
from seg_fusion_ros.sensors.poses import FrameTree, Pose, frame_name

_MIN_BASELINE_M = 0.002
_SAME_VIEW_UV = 0.002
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
        return self.pose.baseline_m > _MIN_BASELINE_M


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
        self._configured = {topic for topic, camera in self.cameras.items() if not camera.is_plain}
        self._models: dict[str, CameraModel | str] = {}
        """A string says why the camera's CameraInfo is of no use."""
        self._views: dict[str, View] = {}
        self._frames = FrameTree()
        self._relations: dict[tuple[View, View], CameraPair | str | None] = {}

    def introduce(self, camera: Camera) -> None:
        """Add a camera that an expert sends. Camera settings in our own rig override it."""
        known = self.cameras.get(camera.topic)
        if camera.topic in self._configured or known == camera:
            return
        if known or len(self.cameras) < _MAX_CAMERAS:
            self.cameras[camera.topic] = camera
            self._relations = {}

    def on_info(self, topic: str, info: Any) -> None:
        """`topic` is the CameraInfo's own."""
        for camera in self.cameras.values():
            view = self._views.get(camera.topic)
            if camera.info_topic != topic or self._is_other_cameras(info, view):
                continue
            try:
                model: CameraModel | str = CameraModel.of(info, camera.is_rectified)
            except ValueError as error:
                model = str(error)
            self.infos[camera.topic] = info
            if self._models.get(camera.topic) != model:
                self._models[camera.topic] = model
                self._relations = {}

    def on_transforms(self, message: Any) -> None:
        if self._frames.add(message.transforms):
            self._relations = {}

    def see(self, view: View) -> None:
        if view.topic in self.cameras and self._views.get(view.topic) != view:
            self._views[view.topic] = view
            self._relations = {}

    def lens(self, view: View) -> Intrinsics:
        """An aligned camera has the other's lens, or failing that its own."""
        if (topic := self._aligned_root(view.topic)) != view.topic:
            with suppress(GeometryError):
                return self.lens(self._views.get(topic) or replace(view, topic=topic))
        if not (camera := self.cameras.get(view.topic)):
            raise GeometryError("an expert names no camera in its heartbeat, so it has no lens")
        if camera.lens:
            return camera.lens.intrinsics(view.size)
        model = self._models.get(view.topic, "has not come")
        if self._is_other_cameras(self.infos.get(view.topic), view):
            model = "is another camera's, going by its frame_id"
        if isinstance(model, CameraModel):
            try:
                return model.lens_for(view.size, camera.crop)
            except ValueError as error:
                model = str(error)
        raise GeometryError(
            f"the CameraInfo on {camera.info_topic} {model}; calibrate that camera, "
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
        known = self._relations  # Another thread may replace it, and then our entry is dropped.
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

    def _is_other_cameras(self, info: Any, view: View | None) -> bool:
        """Cameras whose topics lie in one folder look for their CameraInfo on one topic."""
        if not info or not view or frame_name(info.header.frame_id) == frame_name(view.frame_id):
            return False
        topics = [camera.info_topic for camera in self.cameras.values()]
        return topics.count(self.cameras[view.topic].info_topic) > 1

    def _relate(self, view: View, target: View) -> CameraPair | None:
        if view == target:
            return None
        if view.topic and self._aligned_root(view.topic) == self._aligned_root(target.topic):
            return None
        pose, stated = self._pose(view, target)
        try:
            pair = CameraPair(self.lens(view), self.lens(target), pose)
        except GeometryError as error:
            if stated or pose != Pose():
                raise
            if not view.frame_id and view.size != target.size:
                raise GeometryError(self._missing_transform(view, target)) from error
            if same_view(view.size, target.size):
                return None  # One frame_id and one shape is how drivers mark a registered image.
            raise GeometryError(
                f"its images have another shape than those on {target.topic}, and {error}; "
                f"if they are only stretched, give it aligned_with: {self.name_of(target.topic)}"
            ) from error
        same = _same_from_afar(pair)
        if not same and not _overlaps(pair):
            raise GeometryError(
                f"rotated by {pose.angle_deg:.0f} degrees, it sees nothing of what {target.topic} "
                "shows; if it does, check its mount, and that both frame_ids name optical frames "
                "(x right, y down, z ahead)"
            )
        return None if same and not pair.has_parallax else pair

    def _pose(self, view: View, target: View) -> tuple[Pose, bool]:
        """The pose, and whether a mount or a transform states it, not just a shared frame_id."""
        (root, mounted), (target_root, target_mounted) = map(self._mount_root, (view, target))
        stated = root.topic != self._aligned_root(view.topic)
        stated |= target_root.topic != self._aligned_root(target.topic)
        if root.topic and root.topic == target_root.topic:
            return target_mounted.inverse() @ mounted, True
        frame, target_frame = frame_name(root.frame_id), frame_name(target_root.frame_id)
        own, other = (self._models.get(one.topic) for one in (root, target_root))
        axes, target_axes = (o.axes if isinstance(o, CameraModel) else Pose() for o in (own, other))
        if frame != target_frame:
            if (between := self._frames.between(frame, target_frame)) is None:
                raise GeometryError(self._missing_transform(root, target_root))
            between, stated = target_axes.inverse() @ between @ axes, True
        elif isinstance(own, CameraModel) and isinstance(other, CameraModel):
            shift = Pose.of(np.eye(3), (own.stereo_shift_m - other.stereo_shift_m, 0, 0))
            between = shift if axes == target_axes else target_axes.inverse() @ axes @ shift
        else:
            between = Pose()
        return target_mounted.inverse() @ between @ mounted, stated

    def _aligned_root(self, topic: str) -> str:
        """The camera at the end of its chain of `aligned_with`. Several rigs may form a cycle."""
        chain = [topic]
        while (camera := self.cameras.get(chain[-1])) and camera.aligned_with:
            if camera.aligned_with in chain:
                return min(chain[chain.index(camera.aligned_with) :])
            chain.append(camera.aligned_with)
        return chain[-1]

    def _mount_root(self, view: View) -> tuple[View, Pose]:
        """The camera at the end of its chain of mounts, and its pose in that one's axes."""
        topic, pose = view.topic, Pose()
        for _ in self.cameras:
            camera = self.cameras.get(topic)
            if not camera or not camera.parent:
                break
            topic = camera.parent
            if camera.mount:
                pose = camera.mount.pose @ pose
        root = view if topic == view.topic else self._view_of(topic, view.size)
        return root, pose

    def _view_of(self, topic: str, assumed: Size) -> View:
        """Also of a camera that has sent no image."""
        frame_id = self.infos[topic].header.frame_id if topic in self.infos else f"of {topic}"
        return self._views.get(topic) or View(topic, assumed, frame_id)

    def _missing_transform(self, view: View, target: View) -> str:
        name, other = self.name_of(view.topic), self.name_of(target.topic)
        tf_problem = f" ({self.tf_problem})" if self.tf_problem else ""
        return (
            f"nothing says where its frame {view.frame_id!r:.80} is in {target.frame_id!r:.80}; "
            f"publish that on /tf_static{tf_problem}, or give "
            f"cameras.{name} a mount, as seg-fusion align does; if its images are registered "
            f"already, give it aligned_with: {other}"
        )


def _same_from_afar(pair: CameraPair) -> bool:
    """Whether both cameras show distant things at the same uv."""
    if pair.lens == pair.target_lens and pair.pose == Pose():
        return True
    far = pair.pose.inverse().apply(1e6 * rays(pair.target_lens, _PROBES))
    return bool(np.abs(project(pair.lens, far) - cell_centres(_PROBES)).max() < _SAME_VIEW_UV)


def _overlaps(pair: CameraPair) -> bool:
    """Tries points far off and a few baselines ahead, from both sides, as a view may be narrow."""
    ways = (
        (pair.lens, pair.pose, pair.target_lens),
        (pair.target_lens, pair.pose.inverse(), pair.lens),
    )
    return any(
        in_image(project(other, pose.apply(distance_m * rays(own, _FINE_PROBES)))).any()
        for own, pose, other in ways
        for distance_m in (1e6, pair.pose.baseline_m + 0.01, 4 * pair.pose.baseline_m + 0.01)
    )
