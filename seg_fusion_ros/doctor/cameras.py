"""Each camera of a rig: its topic, its timing, its images and its geometry."""

import difflib

from seg_fusion_ros.doctor.drivers import Trouble, with_driver_fix
from seg_fusion_ros.doctor.images import examine_images, has_changed
from seg_fusion_ros.doctor.observation import Observation, discovery_settings
from seg_fusion_ros.doctor.sections import Section
from seg_fusion_ros.doctor.starter import camera_topics
from seg_fusion_ros.doctor.timing import examine_timing
from seg_fusion_ros.names import IMAGE_KINDS, without_transport
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import fov_deg
from seg_fusion_ros.sensors.decoding.compressed import type_problem, video_beside
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.image import CameraImage


class Cameras:
    def __init__(self, rig: Rig, seen: Observation, robot: str = "/") -> None:
        """`robot` is its namespace."""
        self.sections = {name: Section(f"camera {name}") for name in rig.cameras}
        self.images: dict[str, CameraImage] = {}
        self.views: dict[str, View] = {}
        """Both by camera, of those whose messages decode."""
        self.geometry: Geometry = seen.geometry(rig)
        self._rig, self._seen, self._robot = rig, seen, robot
        ordered = dict.fromkeys([*rig.cameras_for(rig.expert_names), *rig.cameras.values()])
        heard = [camera for camera in ordered if self._is_heard(camera)]
        moving = (has_changed(camera, seen.traces[camera.topic].samples) for camera in heard)
        still = "/clock" in seen.kinds or not any(moving)
        for camera in heard:
            section, samples = self.sections[camera.name], seen.traces[camera.topic].samples
            if image := examine_images(section, camera, samples, rig, still):
                view = View(camera.topic, image.size, samples[-1].message.header.frame_id)
                self.images[camera.name], self.views[camera.name] = image, view
                self.geometry.see(view)
            examine_timing(section, camera, heard[0], seen, rig.file.fusion)
        for name in self.views:
            self._place(name, next(iter(self.views)))

    def _is_heard(self, camera: Camera) -> bool:
        section, seen, topic = self.sections[camera.name], self._seen, camera.topic
        section.facts["topic"] = topic
        if topic not in seen.kinds:
            section.errors.append(self._why_missing(topic, camera.modality == "depth"))
            return False
        offers = seen.offers.get(topic, [])
        section.facts["type"] = seen.kinds[topic]
        section.facts["QoS"] = "; ".join(offers) if seen.live else "none: read from a bag"
        if len(offers) > 1:
            section.warnings.append(f"{len(offers)} nodes publish it; stop all but one")
        if seen.kinds[topic] not in IMAGE_KINDS:
            video = type_problem(topic, seen.kinds[topic])
            section.errors.append(video or "that type is no image; set the camera's topic")
        elif not seen.traces[topic].samples:
            text = "no frame came; restart the driver, and check the cable and net.core.rmem_max"
            section.errors.append(seen.obstacles.get(topic) or with_driver_fix(text, "lost", topic))
        return bool(seen.traces[topic].samples)

    def _why_missing(self, topic: str, is_depth: bool) -> str:
        images = [name for name, kind in self._seen.kinds.items() if kind in IMAGE_KINDS]
        near = [name for name in images if without_transport(name) == without_transport(topic)]
        if not near and (video := video_beside(topic, self._seen.kinds)):
            return f"it comes only as {video}"
        others = sorted(camera_topics(self._seen.kinds, self._robot))
        others = [one for one in others if ("depth" in one) == is_depth] or others
        near = near or difflib.get_close_matches(topic, others, cutoff=0.3) or others[:3]
        absence = "nothing publishes it" if self._seen.live else "the bag does not hold it"
        fix = (
            f"start the driver, and check {discovery_settings()}"
            if self._seen.live
            else "record it"
        )
        if near:
            fix += f", or set the topic to {' or '.join(near)}"
        trouble: Trouble = "missing depth" if is_depth else "missing"
        return with_driver_fix(f"{absence}; {fix}", trouble, topic, *near)

    def _place(self, name: str, lead: str) -> None:
        section, view, target = self.sections[name], self.views[name], self.views[lead]
        lens = self.geometry.known_lens(view)
        optics = f"{fov_deg(lens):.0f} degrees wide" if lens else "no lens known"
        if lens and (any(lens.distortion) or lens.fisheye):
            optics += ", distorted"
        where = "the reference"
        try:
            if name != lead:
                where = self._relation(view, target, lead)
        except GeometryError as error:
            where, trouble = "not registered", "CameraInfo" in str(error)
            clues = (view.topic, view.frame_id)
            text = f"cannot be registered into {lead}: {error}"
            section.errors.append(
                with_driver_fix(text, "uncalibrated" if trouble else "unaligned", *clues)
            )
        section.facts["geometry"] = f"frame {view.frame_id!r:.80}, {optics}; {where}"
        entry = self._rig.cameras[name]
        unproven = entry.modality == "thermal" and not lens and view.size != target.size
        if (
            unproven
            and not entry.parent
            and view.frame_id == target.frame_id
            and not section.errors
        ):
            section.warnings.append(
                f"only its frame_id says that it shows what {lead} shows; if it does, give it "
                f"aligned_with: {lead}, and if not, run seg-fusion align"
            )
        if not lens and self._rig.cameras[name].modality == "depth":
            section.warnings.append(
                f"no usable CameraInfo on {self._rig.cameras[name].info_topic}, so its focal "
                f"length is assumed; set cameras.{name}.camera_info or lens"
            )

    def _relation(self, view: View, target: View, lead: str) -> str:
        if (pair := self.geometry.relate(view, target)) is None:
            stated = (
                self.geometry.cameras[view.topic].parent
                or self.geometry.cameras[target.topic].parent
            )
            by_frame = not stated and view.frame_id == target.frame_id
            return f"aligned with {lead}{', by their one frame_id' * by_frame}"
        where = (
            f"{100 * pair.pose.baseline_m:.1f} cm from {lead} and turned "
            f"{pair.pose.angle_deg:.1f} degrees"
        )
        if not pair.has_parallax:
            return where
        depth = any(self._rig.cameras[name].modality == "depth" for name in self.views)
        plane_m = self._rig.file.fusion.plane_distance_m
        return f"{where}, warped by {'depth' if depth else f'a plane at {plane_m:g} m'}"
