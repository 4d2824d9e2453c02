"""Examines each camera of a rig: its topic, its timing, its images and its geometry."""

import difflib
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from seg_fusion_ros.doctor import Section
from seg_fusion_ros.doctor.observation import Observation, discovery_settings
from seg_fusion_ros.doctor.starter import NO_FRAME, camera_topics, telemetry_in
from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.card import DepthInput, RgbInput, ThermalInput
from seg_fusion_ros.experts.health_check import CameraCheck, Clock, ImageHealth, camera_checks
from seg_fusion_ros.names import IMAGE_KINDS, without_transport
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import fov_deg
from seg_fusion_ros.sensors.decoding import Margins, form_of
from seg_fusion_ros.sensors.decoding.compressed import type_problem, video_beside
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.health import ImageLimits, without_border
from seg_fusion_ros.sensors.image import CameraImage
from seg_fusion_ros.sensors.timing import compare_clocks

_Trouble = Literal[
    "missing", "missing depth", "unaligned", "clock", "lost", "uncalibrated", "unit", "palette"
]
_DRIVER_FIXES: dict[str, dict[_Trouble, str]] = {
    "aligned_depth_to|/camera/(color|depth)/|camera_(color|depth)_optical_frame": {
        "missing depth": "RealSense: aligned depth needs align_depth.enable:=true",
        "unaligned": "RealSense: align_depth.enable:=true gives aligned_depth_to_color/image_raw",
        "clock": "RealSense: enable_sync:=true, and global_time_enabled for each sensor",
        "lost": "RealSense: use a USB 3 port, and set color_qos and depth_qos to DEFAULT",
    },
    "zed": {
        "missing": "ZED: from 5.1 on, rgb/image_rect_color is rgb/color/rect/image",
        "unaligned": "ZED: depth/depth_registered is aligned with the left and rgb images",
        "unit": "ZED: depth.openni_depth_mode switches between 32FC1 metres and 16UC1 millimetres",
    },
    "boson": {
        "uncalibrated": "Boson: its CameraInfo is uncalibrated until camera_info_url is set",
        "palette": "Boson: video_mode RAW16 gives counts",
    },
    "usb_cam|default_cam": {
        "clock": "usb_cam: its offset can change with each start, so use stamps: arrival",
        "uncalibrated": "usb_cam: set camera_info_url",
        "lost": "usb_cam: pixel_format mjpeg2rgb needs less USB bandwidth",
    },
}
"""By a pattern in the topics and frames of a common driver, fixes in that driver's own terms."""
_LOW_WEIGHT = 0.6
_MIN_DELIVERED_SHARE, _MIN_CAMERA_INFOS = 0.7, 10


class CameraChecks:
    """Examines every camera when it is built, and writes a section for each."""

    def __init__(self, rig: Rig, seen: Observation, robot_namespace: str = "/") -> None:
        self.sections = {name: Section(f"camera {name}") for name in rig.cameras}
        self.images: dict[str, CameraImage] = {}
        self.views: dict[str, View] = {}
        """Like `images`, it holds the cameras whose messages decode."""
        self.geometry: Geometry = seen.geometry(rig)
        self._rig, self._seen, self._robot_namespace = rig, seen, robot_namespace
        self._settings = rig.file.fusion

        # The reference comes first, since the others are measured against the first that works.
        cameras = dict.fromkeys([*rig.cameras_for(rig.expert_names), *rig.cameras.values()])
        received = [camera for camera in cameras if self._check_topic(camera)]
        is_still = "/clock" in seen.kinds or not any(map(self._has_changed, received))
        for camera in received:
            self._check_images(camera, is_still)
            self._check_rate(camera)
            self._check_stamps(camera)
            self._check_clock(camera, received[0])
        for name in self.views:
            self._check_geometry(name, next(iter(self.views)))

    def _check_topic(self, camera: Camera) -> bool:
        """Returns whether frames came."""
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
            text = _with_driver_fix(NO_FRAME, "lost", topic)
            section.errors.append(seen.problems.get(topic) or text)
        return bool(seen.traces[topic].samples)

    def _why_missing(self, topic: str, is_depth: bool) -> str:
        images = [name for name, kind in self._seen.kinds.items() if kind in IMAGE_KINDS]
        near = [name for name in images if without_transport(name) == without_transport(topic)]
        if not near and (video := video_beside(topic, self._seen.kinds)):
            return f"it comes only as {video}"
        others = sorted(camera_topics(self._seen.kinds, self._robot_namespace))
        others = [one for one in others if ("depth" in one) == is_depth] or others
        near = near or difflib.get_close_matches(topic, others, cutoff=0.3) or others[:3]
        text = "the bag does not hold it; record it"
        if self._seen.live:
            text = f"nothing publishes it; start the driver, and check {discovery_settings()}"
        if near:
            text += f", or set the topic to {' or '.join(near)}"
        return _with_driver_fix(text, "missing depth" if is_depth else "missing", topic, *near)

    def _has_changed(self, camera: Camera) -> bool:
        samples = self._seen.traces[camera.topic].samples
        try:
            first, last = camera.decode(samples[0].message), camera.decode(samples[-1].message)
        except MessageError:
            return False
        return not np.array_equal(without_border(first.pixels), without_border(last.pixels))

    def _check_images(self, camera: Camera, is_still: bool) -> None:
        """In a still scene, no camera counts as frozen."""
        section, samples = self.sections[camera.name], self._seen.traces[camera.topic].samples
        watch = _watch_of(camera, self._rig, "real" if is_still else None)
        image, healths, failures = None, [], []
        section.facts["encoding"] = form = form_of(samples[-1].message)
        for sample in samples:
            try:
                image = camera.decode(sample.message)
                healths.append(watch.check(image, sample.time_ns))
            except MessageError as error:
                failures.append(str(error))
        if failures:
            text = f"{len(failures)} of {len(samples)} sampled frames are dropped: {failures[-1]}"
            section.errors.append(_with_driver_fix(text, "palette", camera.topic))
        if image is None:
            return
        section.facts["encoding"] += f", {image.size[0]}x{image.size[1]}"
        if unit := camera.units.thermal or (camera.units.bits and f"{camera.units.bits} bits"):
            section.facts["encoding"] += f", read as {unit}"
        _report_health(section, camera, healths)
        _report_thermal_range(section, camera, form, image)
        view = View(camera.topic, image.size, samples[-1].message.header.frame_id)
        self.images[camera.name], self.views[camera.name] = image, view
        self.geometry.see(view)

    def _check_rate(self, camera: Camera) -> None:
        section, seen = self.sections[camera.name], self._seen
        rate_hz, infos = seen.traces[camera.topic].rate_hz, seen.traces[camera.info_topic]
        section.facts["rate"] = f"{rate_hz:.1f} Hz" if rate_hz else "one frame only"
        if rate_hz and rate_hz * self._settings.max_age_s < 1:
            section.warnings.append(
                "it is too slow to serve every frame of a faster camera; "
                f"raise fusion.max_age_s to {min(1.2 / rate_hz, 10):.2g}"
            )
        sent_hz = infos.rate_hz if seen.live and len(infos.times) >= _MIN_CAMERA_INFOS else None
        if sent_hz and (rate_hz or 0) < _MIN_DELIVERED_SHARE * sent_hz:
            text = (
                f"its CameraInfo comes at {sent_hz:.0f} Hz, so images get lost on the way; "
                "make the driver reliable, or raise net.core.rmem_max and wmem_max to 4194304"
            )
            section.warnings.append(_with_driver_fix(text, "lost", camera.topic))

    def _check_stamps(self, camera: Camera) -> None:
        if camera.stamps == "arrival":
            return
        section, seen = self.sections[camera.name], self._seen
        stamps_ns = [stamp_ns for _, stamp_ns in seen.traces[camera.topic].times]
        fix = f"set cameras.{camera.name}.stamps: arrival"
        if not all(stamps_ns):
            section.warnings.append(
                "its frames have no stamps, so their arrival times are used; "
                f"fix the driver, or {fix}"
            )
        elif len(stamps_ns) > 1 and len(set(stamps_ns)) == 1:
            section.errors.append(f"its stamp stands still; fix the driver, or {fix}")
        elif back := sum(later <= earlier for earlier, later in pairwise(stamps_ns)):
            section.warnings.append(
                f"its stamps go back {back} times, and late frames are dropped; unless a bag "
                f"loops, check for a second publisher, or {fix}"
            )
        age_s = np.median([arrival - stamp for arrival, stamp in self._times_ns(camera)]) / 1e9
        if seen.live and abs(age_s) > self._settings.stale_s and "/clock" not in seen.kinds:
            section.warnings.append(
                f"its stamps are {-age_s:+.1f} s from this host's clock, so its labels count as "
                f"stale and `blind` stays true; synchronise the hosts, or {fix}, or "
                "play a bag with --clock and launch with use_sim_time:=true"
            )

    def _check_clock(self, camera: Camera, reference: Camera) -> None:
        section = self.sections[camera.name]
        if camera == reference:
            section.facts["skew"] = "none: the others are measured against it"
            return
        own, theirs = self._times_ns(camera), self._times_ns(reference)
        stamps_ns = np.array([stamp_ns for _, stamp_ns in theirs], float)
        skew_ms = np.median([np.abs(stamps_ns - stamp_ns).min() for _, stamp_ns in own]) / 1e6
        section.facts["skew"] = f"{skew_ms:.0f} ms from the nearest frame of {reference.name}"
        clocks = compare_clocks(own, theirs, camera.delay_s - reference.delay_s)
        if clocks.offset_s is not None:
            section.facts["skew"] += f"; clock offset {round(-1000 * clocks.offset_s):+d} ms"
        if warning := clocks.warning(camera, reference, self._settings.max_skew_s):
            at_fault = reference if clocks.blames_other else camera
            is_never_fused = abs(clocks.offset_s or 0) > self._settings.max_wait_s
            findings = section.errors if is_never_fused else section.warnings
            findings.append(_with_driver_fix(warning, "clock", at_fault.topic))

    def _times_ns(self, camera: Camera) -> list[tuple[int, int]]:
        """Each frame's time of arrival, and its stamp after the rig's corrections."""
        times = self._seen.traces[camera.topic].times
        return [(arrival, camera.corrected_ns(stamp, arrival)) for arrival, stamp in times]

    def _check_geometry(self, name: str, reference: str) -> None:
        section, camera = self.sections[name], self._rig.cameras[name]
        view, target = self.views[name], self.views[reference]
        lens = self.geometry.known_lens(view)
        optics = f"{fov_deg(lens):.0f} degrees wide" if lens else "no lens known"
        if lens and (any(lens.distortion) or lens.fisheye):
            optics += ", distorted"
        try:
            pose = "the reference" if name == reference else self._describe_pose(name, reference)
        except GeometryError as error:
            pose, text = "not registered", f"cannot be registered into {reference}: {error}"
            trouble: _Trouble = "uncalibrated" if "CameraInfo" in str(error) else "unaligned"
            section.errors.append(_with_driver_fix(text, trouble, view.topic, view.frame_id))
        section.facts["geometry"] = f"frame {view.frame_id!r:.80}, {optics}; {pose}"
        if lens:
            return
        if camera.modality == "depth":
            section.warnings.append(
                f"no usable CameraInfo on {camera.info_topic}, so its focal length is assumed; "
                f"set cameras.{name}.camera_info or lens"
            )
        is_aligned_by_frame = not camera.parent and view.frame_id == target.frame_id
        is_doubtful = camera.modality == "thermal" and view.size != target.size
        if is_aligned_by_frame and is_doubtful and not section.errors:
            section.warnings.append(
                f"only its frame_id says that it shows what {reference} shows; if it does, give it "
                f"aligned_with: {reference}, and if not, run seg-fusion align"
            )

    def _describe_pose(self, name: str, reference: str) -> str:
        view, target, cameras = self.views[name], self.views[reference], self._rig.cameras
        if (pair := self.geometry.relate(view, target)) is None:
            is_stated = cameras[name].parent or cameras[reference].parent
            if not is_stated and view.frame_id == target.frame_id:
                return f"aligned with {reference}, since they share a frame_id"
            return f"aligned with {reference}"
        distance_cm, angle_deg = 100 * pair.pose.baseline_m, pair.pose.angle_deg
        pose = f"{distance_cm:.1f} cm from {reference} and rotated {angle_deg:.1f} degrees"
        if not pair.has_parallax:
            return pose
        if any(cameras[other].modality == "depth" for other in self.views):
            return f"{pose}, warped by depth"
        return f"{pose}, warped by a plane at {self._settings.plane_distance_m:g} m"


def _report_health(section: Section, camera: Camera, healths: Sequence[ImageHealth]) -> None:
    if causes := [health.blind_cause for health in healths if health.blind_cause]:
        section.facts["image"] = causes[-1].partition(":")[0]
        text = f"blind in {len(causes)} of {len(healths)} sampled frames: {causes[-1]}"
        findings = section.errors if len(causes) > len(healths) / 2 else section.warnings
        findings.append(_with_driver_fix(text, "unit", camera.topic) if "unit" in text else text)
        return
    weight = float(np.mean([health.weight.mean() for health in healths]))
    section.facts["image"] = f"healthy, weight {weight:.2f}"
    if healths[-1].still_since_ns is not None:
        section.warnings.append("no pixel changes; unless it is a simulator, restart the driver")
    elif weight < _LOW_WEIGHT:
        section.warnings.append("its images get a low weight; check focus, exposure and the lens")


def _report_thermal_range(section: Section, camera: Camera, form: str, image: CameraImage) -> None:
    """Telemetry rows and JPEG both leave a thermal image with little of its range."""
    if (rows := telemetry_in(image)) != Margins():
        top, bottom = rows.top + camera.crop.top, rows.bottom + camera.crop.bottom
        section.warnings.append(
            "some rows look like telemetry; "
            f"set cameras.{camera.name}.crop: {{top: {top}, bottom: {bottom}}}"
        )
    had_16_bits = "16" in form.partition(";")[0]
    if had_16_bits and camera.modality == "thermal" and image.pixels.dtype == np.uint8:
        section.warnings.append(
            "JPEG leaves 8 of its 16 bits, too few for thermal counts; use PNG or raw"
        )


def _watch_of(camera: Camera, rig: Rig, clock: Clock | None) -> CameraCheck:
    """As the first expert that reads it would judge, or by the default limits."""
    for name in rig.expert_names:
        if camera in (cameras := rig.cameras_of(name)):
            try:
                watches = camera_checks(
                    rig.card_of(name), rig.file.experts[name].tolerate, clock=clock
                )
            except FileError:
                continue  # The expert's own section says so.
            return watches[cameras.index(camera)]
    spec = {"rgb": RgbInput, "depth": DepthInput, "thermal": ThermalInput}[camera.modality]
    return CameraCheck(spec(width=1, height=1), (), ImageLimits(), clock)


def _with_driver_fix(text: str, trouble: _Trouble, *topics_and_frames: str) -> str:
    clues = " ".join(topics_and_frames)
    fixes = (own.get(trouble) for sign, own in _DRIVER_FIXES.items() if re.search(sign, clues))
    return ". ".join([text, *filter(None, fixes)])
