"""A graph of real processes between synthetic 640x480 cameras and a reader of its labels."""

import ctypes
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from sensor_msgs.msg import Image

from benchmarks.frames import announce_lens, camera_messages, flicker
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.dds import private_domain
from seg_fusion_ros.launching.plan import Process
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.observers import Monitor, monitoring
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import header_stamp_ns

_SETTLE_S, _DRAIN_S, _TIMEOUT_S = 1.0, 1.2, 90.0


@dataclass(frozen=True)
class Spell:
    """Some seconds at one frame rate."""

    served: float
    """The share of the frames due that got labels from every expert's tensor of that frame."""
    latencies_s: list[float]
    cores: dict[str, float]
    """The load of each process."""


class Stage:
    def __init__(self, rig: Rig, supervisor: Supervisor, node: Monitor) -> None:
        self.supervisor, self.node = supervisor, node
        frames = camera_messages()
        self._cameras = [
            (node.create_publisher(Image, camera.topic, qos.FRAMES), frames[camera.modality])
            for camera in rig.cameras.values()
        ]
        announce_lens(node, rig.reference_camera)
        self._latencies_s: dict[int, float] = {}
        self._partial: set[int] = set()
        self._experts = ",".join(sorted(rig.expert_names))
        node.create_subscription(Image, "labels", self._on_labels, 16)

    def warm_up(self) -> None:
        end_s = time.monotonic() + _TIMEOUT_S
        while self.spell(3, 1).served < 1:
            if time.monotonic() > end_s:
                raise SetupError(f"the graph does not serve 3 Hz: {self.node.diagnosis}")

    def spell(self, rate_hz: float, seconds: float) -> Spell:
        """The first second lets queues and deadlines settle, and does not count."""
        due, stamps_ns = round(rate_hz * seconds), list[int]()
        lead = round(rate_hz * _SETTLE_S)
        shutter = threading.Thread(target=self._shoot, args=(rate_hz, lead + due, stamps_ns))
        shutter.start()
        self._partial.clear()
        self._listen(_SETTLE_S)
        cores = self.load(seconds)
        shutter.join()
        self._listen(_DRAIN_S)
        served = [s for s in stamps_ns[lead:] if s in self._latencies_s and s not in self._partial]
        return Spell(len(served) / due, [self._latencies_s[stamp] for stamp in served], cores)

    def load(self, seconds: float) -> dict[str, float]:
        watched = {name: c.pid for name, c in self.supervisor.children.items()}
        watched["cameras"] = os.getpid()
        before = {name: _used_s(pid) for name, pid in watched.items()}
        self._listen(seconds)
        return {
            name: round((_used_s(pid) - before[name]) / seconds, 4) for name, pid in watched.items()
        }

    def _shoot(self, rate_hz: float, frames: int, stamps_ns: list[int]) -> None:
        """A frame that is not taken within its period counts as lost."""
        start_s = time.monotonic()
        for index in range(frames):
            time.sleep(max(wait_s := start_s + index / rate_hz - time.monotonic(), 0))
            stamps_ns.append(time.time_ns())
            for publisher, frame in self._cameras if wait_s > -1 / rate_hz else ():
                frame.header = messages.header(stamps_ns[-1], "camera")
                flicker(frame)
                publisher.publish(frame)

    def _on_labels(self, labels: Image) -> None:
        stamp_ns = header_stamp_ns(labels)
        self._latencies_s[stamp_ns] = (time.time_ns() - stamp_ns) / 1e9

    def _listen(self, seconds: float) -> None:
        """The baseline has no status, since it fuses only whole sets of one stamp."""
        for frame in self.node.observe(seconds):
            if (frame.status["experts"], float(frame.status["skew_ms"])) != (self._experts, 0):
                self._partial.add(frame.stamp_ns)


def _used_s(pid: int) -> float:
    """From the process's CPU clock, since /proc counts only in steps of 10 ms."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


@contextmanager
def staged(rig: Rig, processes: Sequence[Process], confined: bool = True) -> Iterator[Stage]:
    with (
        tempfile.TemporaryFile() as log,
        private_domain() if confined else nullcontext(),
        Supervisor(log) as supervisor,
        monitoring([]) as node,
    ):
        for process in processes:
            supervisor.start(process)
        stage = Stage(rig, supervisor, node)
        stage.warm_up()
        yield stage
