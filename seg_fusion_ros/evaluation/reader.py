"""What an expert's node would take from a recording."""

from collections.abc import Sequence
from copy import deepcopy

from seg_fusion_ros.data.recording import Recorded
from seg_fusion_ros.experts.inlet import Frame, Inlet
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry


class Reader(Inlet):
    def __init__(
        self, cameras: Sequence[Camera], geometry: Geometry, settings: FusionSettings
    ) -> None:
        """It starts from the survey's geometry, and follows its own cameras' CameraInfo."""
        super().__init__(cameras, deepcopy(geometry), settings.max_skew_s, settings.max_wait_s)
        self._info_topics = self.info_topics()

    def hear(self, recorded: Recorded) -> tuple[int | None, list[Frame] | None]:
        """Which camera's picture this is, and the set of frames that it completes."""
        if recorded.topic in self._info_topics:
            self.geometry.hear_info(recorded.topic, recorded.message)
        for number, camera in enumerate(self.cameras):
            if recorded.topic == camera.topic:
                time_ns = recorded.time_ns
                return number, self.add(number, recorded.message, time_ns, time_ns / 1e9)
        return None, None
