"""A graph of real node processes, and a node of the test's own to feed and watch it."""

import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.nodes.observers import monitoring
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.bags import ENCODINGS
from support.builders import bands

TIMEOUT_S = 60


def pixels_of(image):
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1).squeeze()


def camera_info(size, focal_px):
    k = [focal_px, 0, size[0] / 2, 0, focal_px, size[1] / 2, 0, 0, 1]
    return CameraInfo(width=size[0], height=size[1], k=np.array(k, float))


class Camera:
    """Publishes `pixels` on every `every`-th tick while `on`. Tests change its attributes."""

    def __init__(self, node, modality, every=1, reliable=True, size=(64, 48), topic=None):
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        profile = QoSProfile(depth=2, reliability=policy)
        self.publisher = node.create_publisher(Image, topic or f"/{modality}/image", profile)
        self.pixels, self.encoding = bands(size=size)[modality], ENCODINGS[modality]
        self.frame_id, self.every, self.on = "camera", every, True
        self.frozen, self.clock = False, lambda stamp_ns: stamp_ns

    def shoot(self, tick, stamp_ns):
        if self.on and tick % self.every == 0:
            header = messages.header(self.clock(stamp_ns), self.frame_id)
            pixels = self.pixels.copy()
            if not self.frozen:  # A real sensor's noise.
                pixels[len(pixels) // 2, pixels.shape[1] // 8] += tick % 7
            self.publisher.publish(messages.image(pixels, self.encoding, header))


class Graph:
    def __init__(self, node, supervisor):
        self.node, self.supervisor = node, supervisor
        self.cameras = {}
        self.each_tick = []
        self.received = defaultdict(list)
        self.period_s = 0.05
        self._done = threading.Event()
        self._shutter = threading.Thread(target=self._shoot)
        self._shutter.start()
        self.listen("labels")
        self.listen("status", DiagnosticArray)
        self.listen("/diagnostics", DiagnosticArray)
        self.listen("heartbeats", DiagnosticStatus)

    def start(self, rig, experts=None, fusion=True):
        for process in Plan(load_rig(rig)).graph(experts, fusion):
            self.supervisor.start(process)

    def add_cameras(self, *modalities, **options):
        self.cameras |= {name: Camera(self.node, name, **options) for name in modalities}

    def listen(self, topic, kind=Image, profile=50):
        return self.node.create_subscription(kind, topic, self.received[topic].append, profile)

    def until(self, condition, what):
        end_s = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert time.monotonic() < end_s, f"never saw {what}; diagnostics: {self.node.diagnosis}"
            ended = [name for name, c in self.supervisor.children.items() if c.poll() is not None]
            assert not ended, f"{ended} ended before {what}"
            self.node.observe(0.01)
        return result

    def next(self, topic, accept=lambda _: True, count=1):
        """The last of the next `count` messages in a row that `accept` takes."""
        inbox = self.received[topic]
        inbox.clear()
        self.until(lambda: len(inbox) >= count and all(map(accept, inbox[-count:])), topic)
        return inbox[-1]

    def fuses(self, experts, method=None):
        """Wait until labels flow from exactly these experts. Returns one of them."""

        def names_them(report):
            values = messages.values_of(report.status[0])
            return values["experts"] == experts and method in (None, values["method"])

        stamp_ns = header_stamp_ns(self.next("status", names_them, count=3))
        return self.stamped("labels", stamp_ns)

    def stamped(self, topic, stamp_ns):
        """The first message at or after this stamp."""

        def find():
            return next((m for m in self.received[topic] if header_stamp_ns(m) >= stamp_ns), None)

        return self.until(find, f"{topic} at {stamp_ns}")

    def diagnosis(self, node, *phrases):
        """Wait until the diagnostics of `node` hold all the phrases."""

        def find(report):
            own = (s for s in report.status if s.name == f"/seg_fusion/{node}")
            return next((s for s in own if all(p in s.message for p in phrases)), None)

        return find(self.next("/diagnostics", find))

    def heartbeat(self, name, state):
        inbox = self.received["heartbeats"]
        inbox.clear()

        def find():
            beats = (messages.values_of(beat) for beat in inbox if beat.name == name)
            return next((values for values in beats if values["state"] == state), None)

        return self.until(find, f"{name} in state {state}")

    def close(self):
        self._done.set()
        self._shutter.join()

    def _shoot(self):
        tick = 0
        while not self._done.wait(self.period_s):
            stamp_ns, tick = time.time_ns(), tick + 1
            for camera in list(self.cameras.values()):
                camera.shoot(tick, stamp_ns)
            for action in list(self.each_tick):
                action(stamp_ns)


@contextmanager
def running_graph():
    with Supervisor() as supervisor, monitoring([]) as node:
        graph = Graph(node, supervisor)
        try:
            yield graph
        finally:
            graph.close()
