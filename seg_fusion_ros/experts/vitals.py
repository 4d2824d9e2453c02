"""An expert's judgement of its own camera and network, from events and the time."""

import statistics
from collections import deque
from itertools import pairwise

from seg_fusion_ros.experts.heartbeat import Heartbeat, State
from seg_fusion_ros.sensors.picture import Size

SILENT_AFTER_S = 0.5
STUCK_AFTER_S = 1.0
FIRST_INFERENCE_S = 10.0
_PATIENCE = 3  # A slow camera or network gets this many of its usual intervals instead.
_REPORT_BAD_FRAME_S = 5.0


class Vitals:
    """Times are monotonic seconds. `identity` holds the fields of a heartbeat that never change."""

    def __init__(self, identity: Heartbeat) -> None:
        self._heartbeat = identity
        self._loaded = False
        self._arrivals_s: deque[float] = deque(maxlen=9)
        self._durations_s: deque[float] = deque(maxlen=9)
        self._busy_since_s: float | None = None
        self._tensor_at_s = -float("inf")
        self._bad_frame_at_s = -float("inf")
        self._blind_cause = ""

    def loaded(self, device: str) -> None:
        self._loaded = True
        self._update(device=device)

    def frame_arrived(self, now_s: float, replaced_one: bool) -> None:
        self._arrivals_s.append(now_s)
        self._update(skipped_frames=self._heartbeat.skipped_frames + replaced_one)

    def work_started(self, now_s: float) -> None:
        self._busy_since_s = now_s

    def tensor_made(self, now_s: float, stamp_ns: int, source: Size, blind_cause: str) -> None:
        assert self._busy_since_s is not None
        self._durations_s.append(now_s - self._busy_since_s)
        self._busy_since_s, self._tensor_at_s, self._blind_cause = None, now_s, blind_cause
        self._update(
            source_width=source[0],
            source_height=source[1],
            last_stamp_ns=max(stamp_ns, 0),
            inference_ms=round(1000 * statistics.median(self._durations_s), 2),
        )

    def frame_dropped(self, now_s: float, cause: str) -> None:
        self._busy_since_s, self._bad_frame_at_s = None, now_s
        self._update(bad_frames=self._heartbeat.bad_frames + 1, bad_frame_cause=cause)

    def heartbeat(self, now_s: float) -> Heartbeat:
        if now_s - self._bad_frame_at_s > _REPORT_BAD_FRAME_S:
            self._update(bad_frame_cause="")
        state, cause = self._judge(now_s)
        return self._heartbeat.model_copy(update={"state": state, "cause": cause})

    def _judge(self, now_s: float) -> tuple[State, str]:
        if not self._loaded:
            return "warming up", "loading the model"
        camera = ", ".join(self._heartbeat.cameras)
        usual_s = statistics.median(self._durations_s or [FIRST_INFERENCE_S / _PATIENCE])
        busy_s = 0.0 if self._busy_since_s is None else now_s - self._busy_since_s
        if busy_s > max(STUCK_AFTER_S, _PATIENCE * usual_s):
            return "stuck", f"one inference has run for {busy_s:.0f} s; restart this expert"
        if not self._arrivals_s:
            return "no input", f"no frame on {camera} yet; check the driver and the topic"

        gaps_s = [later - earlier for earlier, later in pairwise(self._arrivals_s)]
        patience_s = max(SILENT_AFTER_S, _PATIENCE * statistics.median_low(gaps_s or [0.0]))
        if (silent_s := now_s - self._arrivals_s[-1]) > patience_s + busy_s:
            return "no input", f"no frame on {camera} for {silent_s:.0f} s; check the driver"
        if self._bad_frame_at_s - self._tensor_at_s > patience_s:
            return "no input", f"no usable frame on {camera}: {self._heartbeat.bad_frame_cause}"
        if not self._durations_s:
            return "warming up", "working on the first frame"
        return ("blind", self._blind_cause) if self._blind_cause else ("ok", "")

    def _update(self, **fields: object) -> None:
        self._heartbeat = self._heartbeat.model_copy(update=fields)
