"""The fusion node: it feeds the engine from DDS, and publishes what the engine fuses."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from std_msgs.msg import Empty

from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.job import Job, drop_uncertain
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.names import FUSION_NODE, RELOADS
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.nodes.approximate import ApproximateSynchroniser
from seg_fusion_ros.nodes.base import RigNode, boolean, run
from seg_fusion_ros.nodes.cloud import CloudPublisher, LabelInfo
from seg_fusion_ros.nodes.overlay import OverlayPublisher
from seg_fusion_ros.nodes.publishers import DiagnosticsPublisher, LabelPublisher
from seg_fusion_ros.nodes.subscriptions import (
    CameraSubscriptions,
    ExpertSubscriptions,
    GeometrySubscriptions,
)


class FusionNode(RigNode):
    """Subscriptions run on the main thread. Labels, overlay and clouds have a worker each."""

    def __init__(self) -> None:
        super().__init__(
            FUSION_NODE,
            changeable=("method",),
            paced=(LabelPublisher.IMAGES, OverlayPublisher.IMAGES),
        )
        settings, classes = self.rig.file.fusion, self.rig.classes()
        self._engine = Engine(
            self.rig.class_names(),
            self.rig.expert_names,
            settings,
            open_kernel(settings.device, settings.gpu_kernel),
            ApproximateSynchroniser(settings) if settings.sync == "approximate" else None,
            self.rig.joint_calibration(),
            self.rig.geometry(),
        )
        engine, palette = self._engine, palette_of(classes)
        self._engine_changed = lock = threading.Condition()
        self._min_confidence = settings.min_confidence
        self._label_info = LabelInfo(self)
        self._clouds = CloudPublisher(self, engine.geometry, palette, self._label_info, lock)
        self._geometry = GeometrySubscriptions(self, engine, self._clouds, lock)
        self._labels = LabelPublisher(self, engine.geometry)
        self._overlay = OverlayPublisher(self, palette)
        self._cameras = CameraSubscriptions(self)
        self._diagnostics = DiagnosticsPublisher(self, engine, lock)
        self._reloads = self.create_publisher(Empty, RELOADS, 1)

        self.control_override("method", self._new_method, settings.method)
        weak = "Pixels under this probability become unknown."
        self.control("min_confidence", self._new_min_confidence, settings.min_confidence, weak)
        reload = "Each time it is set to true, all nodes read their calibration again."
        self.control("reload_calibration", self._new_calibration, False, reload)
        self._experts = ExpertSubscriptions(self, self._engine, self._call_engine)
        self.loop.every(qos.UPDATE_PERIOD_S, self._tick)
        self.start_worker(self._work)
        self.start_worker(self._overlay.work)
        self.start_worker(self._clouds.work)
        self.get_logger().info(f"method {settings.method} on {self._engine.kernel.device}")

    def wake_workers(self) -> None:
        self._overlay.close()
        self._clouds.close()
        with self._engine_changed:
            self._engine_changed.notify()

    def _work(self) -> None:
        while job := self._next_job():
            frame, source = self._engine.fuse(job), self._clouds.source
            drop_uncertain(frame.labels, frame.confidence, self._min_confidence)
            self._labels.publish(frame, source)
            self._clouds.offer(frame, source)
            self._overlay.offer(frame)

    def _next_job(self) -> Job | None:
        """None once the node stops."""
        with self._engine_changed:
            while not self.stopping.is_set():
                if job := self._engine.poll(now_s := time.monotonic()):
                    return job
                self._engine_changed.wait(min(self._engine.wake_s - now_s, 1.0))
        return None

    def _call_engine(self, event: Callable[..., None], *details: object) -> None:
        """Under its lock, with the time as a last argument."""
        with self._engine_changed:
            event(*details, now_s := time.monotonic())
            if self._engine.may_have_work(now_s):
                self._engine_changed.notify()

    # Each `_new_*` checks a parameter's new value, and returns the function that applies it.

    def _new_method(self, name: object) -> Callable[[], None]:
        if not isinstance(name, str):
            raise ValueError("method must be a method's name")
        with self._engine_changed:
            method = self._engine.usable_method(name, time.monotonic())
        return partial(self._call_engine, lambda _: setattr(self._engine, "method", method))

    def _new_min_confidence(self, value: Any) -> Callable[[], None]:
        if type(value) not in (int, float) or not 0 <= value <= 1:
            raise ValueError(f"min_confidence must be a probability from 0 to 1, not {value!r:.40}")

        def change() -> None:
            self._min_confidence = float(value)
            self._label_info.publish(self._min_confidence)

        return change

    def _new_calibration(self, wanted: object) -> Callable[[], None]:
        if not boolean("reload_calibration", wanted):
            return lambda: None
        joint = self.rig.joint_calibration()

        def change() -> None:
            self._call_engine(lambda _: self._engine.recalibrate(joint))
            self._reloads.publish(Empty())
            self.get_logger().info("reloaded the joint calibration")

        return change

    def _tick(self) -> None:
        self._call_engine(self._engine.prune)
        self._experts.update()
        self._clouds.update()
        self._geometry.update()
        self._cameras.update(
            {
                self._geometry.on_depth: self._geometry.depth_topics,
                self._overlay.on_backdrop: self._overlay.backdrop_topics(),
            }
        )
        finding = self._diagnostics.publish_if_due(self._clouds.warning, self._clouds.fault)
        if finding and finding.outage:
            self._overlay.offer_outage(finding.outage)


def main() -> None:
    run(FusionNode)
