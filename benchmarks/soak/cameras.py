"""A rig's cameras, playing a short simulated drive over and over."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from rclpy.node import Node

from seg_fusion_ros.names import IMAGE
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.nodes.messages import message_class
from seg_fusion_ros.nodes.player import serialised
from seg_fusion_ros.recording.messages import camera_kinds, sample_messages
from seg_fusion_ros.recording.sources import SIMULATOR, open_playlist
from seg_fusion_ros.rig import Rig

_LOOP_S = 2  # Rendered ahead, since the simulator would take one of the cores.


class Cameras:
    def __init__(self, node: Node, rig: Rig, on_tick: Callable[[int], None]) -> None:
        self.faults: dict[str, str] = {}
        """By camera: blind or silent."""
        playlist = open_playlist(SIMULATOR, rig)
        self._rate_hz, self._cameras, self._on_tick = playlist.rate_hz, rig.cameras, on_tick
        frames = range(round(_LOOP_S * self._rate_hz))
        self._samples = [playlist.sample(index, self._rate_hz, "day") for index in frames]
        self._outlets = {
            topic: node.create_publisher(message_class(kind), topic, qos.FRAMES)
            for topic, kind in camera_kinds(list(rig.cameras.values())).items()
        }
        self._done = threading.Event()

    def period_s(self, name: str) -> float:
        own = self._cameras[name].simulate
        return 1 / min(self._rate_hz, (own and own.rate_hz) or self._rate_hz)

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._shoot)
        thread.start()
        try:
            yield
        finally:
            self._done.set()
            thread.join()

    def _shoot(self) -> None:
        due_s, index, cameras = time.monotonic(), 0, list(self._cameras.values())
        while not self._done.wait(due_s - time.monotonic()):
            stamp_ns, sample = time.time_ns(), self._samples[index % len(self._samples)]
            faults = {camera.topic: self.faults.get(camera.name) for camera in cameras}
            self._on_tick(stamp_ns)
            for recorded in sample_messages(sample, cameras, stamp_ns):
                if (fault := faults.get(recorded.topic)) == "blind" and recorded.kind == IMAGE:
                    black = replace(recorded.message, data=0 * recorded.message.data)
                    recorded = replace(recorded, message=black)
                if fault != "silent" and recorded.topic in self._outlets:
                    self._outlets[recorded.topic].publish(serialised(recorded))
            due_s, index = max(due_s + 1 / self._rate_hz, time.monotonic()), index + 1
