"""An expert's state, for its heartbeat: from what its cameras and its pipeline have done."""

import math
import statistics
import uuid
from collections import deque
from collections.abc import Sequence

from seg_fusion_ros.experts.card import card_hash
from seg_fusion_ros.experts.heartbeat import Heartbeat, State
from seg_fusion_ros.experts.pipeline import ExpertOutput
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.timing import Arrivals, longest_silence_s

SILENT_AFTER_S = 0.5
STUCK_AFTER_S = 1.0
FIRST_INFERENCE_S = 10.0
_PATIENCE = 3  # A slow camera or network gets this many of its usual intervals instead.
_REPORT_BAD_FRAME_S = 5.0
_UNMATCHED_FRAMES = 4
_CARD_LEAD_S = 1.0


class ExpertStatus:
    """Times are monotonic seconds."""

    def __init__(self, name: str, card_json: str, cameras: Sequence[Camera]) -> None:
        camera_topics = [camera.topic for camera in cameras]
        self._heartbeat = Heartbeat(
            name=name,
            version=1,
            instance=uuid.uuid4().hex,
            card_hash=card_hash(card_json),
            state="warming up",
            cameras=tuple(camera_topics),
            camera=None if cameras[0].is_plain else cameras[0],
        )
        self._sent = self._heartbeat
        self._loaded = self._answered = False
        self._arrivals = [Arrivals() for _ in camera_topics]
        self._unmatched = [0] * len(camera_topics)
        self._durations_s: deque[float] = deque(maxlen=9)
        self._busy_since_s: float | None = None
        self._processed_at_s = -math.inf
        self._bad_frame_at_s = -math.inf
        self._blind_cause = ""
        self._new_card_hash, self._new_card_at_s = "", math.inf
        self.enabled = True
        self.subscription_problems: dict[str, str] = {}
        """By camera topic, why no frame can come."""

    def loaded(self, device: str) -> None:
        self._loaded = True
        self._update(device=device)

    def set_enabled(self, enabled: bool) -> None:
        if enabled and not self.enabled:  # What it last saw is out of date.
            self._answered, self._blind_cause = False, ""
        self.enabled = enabled

    def card_published(self, card_json: str, now_s: float) -> None:
        """A recalibrated card is named only once it has had time to arrive, so fusing goes on."""
        self._update(card_hash=self.heartbeat(now_s).card_hash)
        self._new_card_hash, self._new_card_at_s = card_hash(card_json), now_s + _CARD_LEAD_S

    def frame_arrived(self, now_s: float, camera: int = 0, matched: bool = True) -> None:
        """It is `matched` if it completes a set with one frame of each camera."""
        self._arrivals[camera].add(now_s)
        self._unmatched[camera] += 1
        if matched:
            self._unmatched = [0] * len(self._unmatched)

    def frames_matched(self, frame_id: str, stamped: bool) -> None:
        self._update(frame_id=frame_id, stamps="header" if stamped else "arrival")

    def frame_skipped(self) -> None:
        self._update(skipped_frames=self._heartbeat.skipped_frames + 1)

    def work_changed(self) -> None:
        """Inference will take another time than it has."""
        self._durations_s.clear()

    def work_started(self, now_s: float) -> None:
        self._busy_since_s = now_s

    def frame_processed(self, now_s: float, output: ExpertOutput) -> None:
        health, size = output.health, output.view.size
        assert self._busy_since_s is not None
        if health.usable:
            sent = self._heartbeat.sent_tensors + 1
            stamps = {
                "last_stamp_ns": output.stamp_ns,
                "still_since_ns": health.still_since_ns,
                "moved_ns": health.moved_ns,
            }
            counts = {key: ns and min(max(ns, 0), 2**63 - 1) for key, ns in stamps.items()}
            self._update(sent_tensors=sent, **counts)
            self._answered = True
        if health.usable and not health.repeat:
            self._durations_s.append(now_s - self._busy_since_s)
            self._update(inference_ms=round(1000 * statistics.median(self._durations_s), 2))
        self._busy_since_s, self._processed_at_s, self._blind_cause = (
            None,
            now_s,
            health.blind_cause,
        )
        weight = 0.0 if health.blind_cause else round(float(health.weight.mean()), 2)
        self._update(source_width=size[0], source_height=size[1], weight=weight)

    def frame_dropped(self, now_s: float, cause: str) -> None:
        self._busy_since_s, self._bad_frame_at_s = None, now_s
        self._update(bad_frames=self._heartbeat.bad_frames + 1, bad_frame_cause=cause)

    def heartbeat(self, now_s: float) -> Heartbeat:
        state, cause = self._state(now_s)
        changes: dict[str, str] = {"state": state, "cause": cause}
        if now_s - self._bad_frame_at_s > _REPORT_BAD_FRAME_S:
            changes["bad_frame_cause"] = ""
        if now_s >= self._new_card_at_s:
            changes["card_hash"] = self._new_card_hash
        return self._heartbeat.model_copy(update=changes)

    def take_heartbeat(self, now_s: float, periodic: bool) -> Heartbeat | None:
        """The one to send. Between periodic ones only a change is, so that fusion acts at once."""
        beat = self.heartbeat(now_s)
        if not periodic and _urgent_part(beat) == _urgent_part(self._sent):
            return None
        self._sent = beat
        return beat

    def _state(self, now_s: float) -> tuple[State, str]:
        if not self.enabled:
            return "off", "its parameter enabled is false"
        if not self._loaded:
            return "warming up", "loading the model; on a GPU, the first start builds an engine"
        usual_s = statistics.median(self._durations_s or [FIRST_INFERENCE_S / _PATIENCE])
        busy_s = 0.0 if self._busy_since_s is None else now_s - self._busy_since_s
        if busy_s > max(STUCK_AFTER_S, _PATIENCE * usual_s):
            return "stuck", f"one inference has run for {busy_s:.0f} s; restart this expert"
        if cause := self._input_problem(now_s, busy_s):
            return "no input", cause
        if self._blind_cause:
            return "blind", self._blind_cause
        return ("ok", "") if self._answered else ("warming up", "working on the first frame")

    def _input_problem(self, now_s: float, busy_s: float) -> str:
        topics = self._heartbeat.cameras
        silences_s = (longest_silence_s(a.period_s or 0, _PATIENCE - 1) for a in self._arrivals)
        limits_s = [max(SILENT_AFTER_S, silence_s) for silence_s in silences_s]
        for topic, arrivals, limit_s in zip(topics, self._arrivals, limits_s, strict=True):
            if problem := self.subscription_problems.get(topic):
                return problem
            if arrivals.last_s == -math.inf:
                return f"no frame on {topic} yet; run seg-fusion doctor"
            if (silent_s := now_s - arrivals.last_s) > limit_s + busy_s:
                return f"no frame on {topic} for {silent_s:.0f} s; check the driver"
        if min(self._unmatched) >= _UNMATCHED_FRAMES:
            return (
                f"the frames on {', '.join(topics)} do not match in time; seg-fusion doctor "
                "measures their time_offset_s; or raise fusion.max_skew_s or fusion.max_wait_s"
            )
        if self._bad_frame_at_s - self._processed_at_s > max(limits_s):
            return f"no usable frame on {', '.join(topics)}: {self._heartbeat.bad_frame_cause}"
        return ""

    def _update(self, **fields: object) -> None:
        self._heartbeat = self._heartbeat.model_copy(update=fields)


def _urgent_part(beat: Heartbeat) -> object:
    return beat.state, beat.source_size, beat.still_since_ns, beat.moved_ns is None
