"""What an expert's node would take from a recording."""

from collections.abc import Sequence

from seg_fusion_ros.data.recording import IMAGE, Recorded
from seg_fusion_ros.evaluation.feed import Feed
from seg_fusion_ros.experts.intake import Intake
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.decoding import decode, intrinsics_from_info
from seg_fusion_ros.sensors.picture import Picture


class Reader:
    def __init__(self, feeds: Sequence[Feed], settings: FusionSettings) -> None:
        """One feed per camera of the expert."""
        self.cameras = [feed.camera for feed in feeds]
        self._intrinsics = [feed.intrinsics for feed in feeds]
        self._intake: Intake[Recorded] = Intake(
            len(feeds), settings.max_skew_s, settings.max_wait_s
        )

    def hear(self, recorded: Recorded) -> tuple[int | None, list[Recorded] | None]:
        """Which camera's picture this is, and the set of frames that it completes."""
        for number, camera in enumerate(self.cameras):
            if recorded.topic == camera.topic and recorded.kind == IMAGE:
                time_s = recorded.time_ns / 1e9
                return number, self._intake.add(number, recorded.stamp_ns, recorded, time_s)
            if recorded.topic == camera.info_topic:
                self._intrinsics[number] = intrinsics_from_info(recorded.message)
        return None, None

    def pictures(self, frames: Sequence[Recorded]) -> list[Picture]:
        sources = zip(frames, self.cameras, self._intrinsics, strict=True)
        return [decode(frame.message, camera.modality, lens) for frame, camera, lens in sources]
