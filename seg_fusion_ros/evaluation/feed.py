"""The frames that one camera delivered, without their pixels."""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from seg_fusion_ros.data.recording import Recorded
from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.intake import Intake
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.camera import Camera, header_stamp_ns
from seg_fusion_ros.sensors.geometry import View


@dataclass(frozen=True, slots=True)
class Shot:
    stamp_ns: int
    time_ns: int
    fingerprint: str
    header_ns: int
    """Its stamp before the rig's corrections."""

    @property
    def age_s(self) -> float:
        return (self.time_ns - self.stamp_ns) / 1e9


@dataclass
class Feed:
    """What one camera delivered."""

    camera: Camera
    shots: list[Shot] = field(default_factory=list)
    """One per stamp, in stamp order, once finished."""
    views: Counter[View] = field(default_factory=Counter)
    first_time_ns: int = 2**63
    period_s: float = 0.0
    reach_s: float = 0.0
    """How far from a moment its nearest frame may be, when none is missing."""
    bad_frames: int = 0
    bad_frame_cause: str = ""

    @property
    def view(self) -> View:
        return self.views.most_common(1)[0][0]

    def nearest(self, stamp_ns: int) -> Shot | None:
        return nearest_shot(self.shots, stamp_ns, self.reach_s)

    def recurring(self) -> set[str]:
        """The pictures that come back after another one."""
        runs = Counter(key for key, _ in groupby(shot.fingerprint for shot in self.shots))
        return {fingerprint for fingerprint, count in runs.items() if count > 1}

    def hear(self, recorded: Recorded) -> None:
        message, time_ns = recorded.message, recorded.time_ns
        self.first_time_ns = min(self.first_time_ns, time_ns)
        try:
            picture = self.camera.decode(message)
        except MessageError as error:
            self.bad_frames, self.bad_frame_cause = self.bad_frames + 1, str(error)
        else:
            stamp_ns = self.camera.stamp_ns(message, time_ns)
            self.shots.append(
                Shot(stamp_ns, time_ns, picture.fingerprint(), header_stamp_ns(message))
            )
            self.views[View(recorded.topic, picture.size, message.header.frame_id)] += 1

    def finish(self, source: str, settings: FusionSettings) -> list[str]:
        """Call it after the last message. Returns what a user should know."""
        topic, count = self.camera.topic, len(self.shots)
        if not count:
            raise FileError(
                f"{source}: no usable frame on {topic}: {self.bad_frame_cause or 'none is whole'}"
            )
        first = {shot.stamp_ns: shot for shot in reversed(self.shots)}
        self.shots = [first[stamp_ns] for stamp_ns in sorted(first)]
        if count > 1 and len(first) == 1:
            raise FileError(
                f"{source}: every frame on {topic} has the stamp {self.shots[0].stamp_ns}, "
                "so frames cannot be matched; make the driver stamp them, "
                f"or set cameras.{self.camera.name}.stamps: arrival"
            )
        self.period_s = float(np.median(np.diff(sorted(first)))) / 1e9 if count > 1 else 0.0
        self.reach_s = max(settings.max_skew_s, min(0.55 * self.period_s, settings.max_age_s))
        notes = []
        unstamped = sum(not shot.header_ns for shot in self.shots)
        if unstamped and self.camera.stamps == "header":
            notes.append(
                f"Frames on {topic} with no stamp but their time of recording: {unstamped}."
            )
        if self.bad_frames:
            notes.append(f"Frames dropped on {topic}: {self.bad_frames} ({self.bad_frame_cause}).")
        if count > len(first):
            notes.append(
                f"Frames on {topic} that repeat a stamp, and count once: {count - len(first)}."
            )
        return notes


def joined(feeds: Sequence[Feed], source: str, settings: FusionSettings) -> Feed:
    """The sets of frames that an expert with these cameras gets, each under its first frame."""
    if len(feeds) == 1:
        return feeds[0]
    intake: Intake[Shot] = Intake(len(feeds), settings.max_skew_s, settings.max_wait_s)
    arrivals = [(number, shot) for number, feed in enumerate(feeds) for shot in feed.shots]
    both = Feed(feeds[0].camera, [], feeds[0].views, max(feed.first_time_ns for feed in feeds))
    for number, shot in sorted(arrivals, key=lambda arrival: arrival[1].time_ns):
        if shots := intake.add(number, shot.stamp_ns, shot, shot.time_ns / 1e9):
            both.shots.append(replace(shots[0], time_ns=shot.time_ns))
    if not both.shots:
        raise FileError(
            f"{source}: no frames on {' and '.join(feed.camera.topic for feed in feeds)} match in "
            "time, and one expert reads both; raise fusion.max_skew_s or fusion.max_wait_s, or "
            "name the other experts in --experts"
        )
    both.finish(source, settings)
    return both


def nearest_shot(shots: Sequence[Shot], stamp_ns: int, within_s: float) -> Shot | None:
    index = bisect.bisect_left(shots, stamp_ns, key=lambda shot: shot.stamp_ns)
    shot = min(shots[max(index - 1, 0) : index + 1], key=lambda s: abs(s.stamp_ns - stamp_ns))
    return shot if abs(shot.stamp_ns - stamp_ns) <= within_s * 1e9 else None
