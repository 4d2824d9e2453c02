"""Chooses where a cloud's distances come from, frame by frame."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Literal

from seg_fusion_ros.fusion.cloud import Metres, ground_metres
from seg_fusion_ros.fusion.depths import Depths
from seg_fusion_ros.fusion.job import Job
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError
from seg_fusion_ros.sensors.warping import measured_metres

Source = Literal["depth", "ground plane", "none"]
_KEPT = 8
_GAPS_KEPT, _LONGEST_GAP_S = 16, 3.0


class Ranging:
    """`status` names a frame's source before its cloud is made, so the source is chosen ahead.

    A frame whose source then fails gets no cloud, rather than one of another kind.
    """

    def __init__(self, geometry: Geometry, reference_topic: str, settings: FusionSettings) -> None:
        self._geometry, self._reference, self._settings = geometry, reference_topic, settings
        self.depths = Depths(geometry, settings.max_skew_s, _KEPT)
        self.source: Source = "none"
        """For the next frame."""
        self.problem = ""
        """Why the source is not depth, or depth does not suffice."""
        self._measured_s = -math.inf
        self._gaps_s: deque[float] = deque([0.0, 0.0], maxlen=_GAPS_KEPT)
        """Between the recent frames that had depth."""

    def start(self, now_s: float) -> None:
        """A depth camera gets some time to be heard."""
        self._measured_s, self.problem = now_s if self._geometry.depth_topics() else -math.inf, ""
        self.source = "depth" if self._geometry.depth_topics() else "none"

    def distances(self, job: Job, source: Source, now_s: float) -> Callable[[], Metres] | None:
        """The work that gives them, which needs no lock. Also chooses the next source."""
        try:
            lens = self._geometry.lens(job.view)
        except GeometryError as error:
            self.source, self.problem = "none", str(error)
            return None
        ways: dict[Source, Callable[[], Metres]] = {}
        if depth := self.depths.at(job.stamp_ns, job.view, job.vouched):
            ways["depth"] = partial(measured_metres, depth, lens, job.view.size)
            if (gap_s := now_s - self._measured_s) < _LONGEST_GAP_S:
                self._gaps_s.append(gap_s)
            self._measured_s = now_s
        remark = ""
        if ground := self._settings.ground_plane:
            try:
                mount = self._geometry.pose_of(self._reference, job.view)
                ways["ground plane"] = partial(ground_metres, ground, mount, lens, job.view.size)
            except GeometryError as error:
                remark = f"; the ground plane is the reference camera's, and {error}"
        usual_s = sorted(self._gaps_s)[-2]  # One long gap is an outage, and two are a slow camera.
        if now_s - self._measured_s <= max(self._settings.max_age_s, 1.5 * usual_s):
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
        return self.depths.obstacle(job.view) or (
            f"no fresh, usable picture on {' or '.join(topics)} lies within fusion.max_skew_s "
            "of the labels; check that camera"
        )
