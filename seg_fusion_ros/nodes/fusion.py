"""The fusion node: it feeds the engine from DDS, and publishes what the engine fuses."""

import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from std_msgs.msg import Empty

from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.job import Job, forget_weak
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.names import FUSION_NODE, RELOADS
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.nodes.approximate import ApproximateSynchroniser
from seg_fusion_ros.nodes.base import RigNode, boolean, run
from seg_fusion_ros.nodes.cameras import CameraSubscriptions
from seg_fusion_ros.nodes.diagnostics import Diagnostics
from seg_fusion_ros.nodes.label_info import LabelInfo
from seg_fusion_ros.nodes.links import ExpertSubscriptions
from seg_fusion_ros.nodes.outputs import Outputs
from seg_fusion_ros.nodes.overlay import Views
from seg_fusion_ros.nodes.points import Points
from seg_fusion_ros.nodes.surroundings import GeometrySubscriptions


class FusionNode(RigNode):
    def __init__(self) -> None:
        super().__init__(FUSION_NODE, changeable=("method",), paced=(Outputs.IMAGES, Views.IMAGES))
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
        self._engine_changed = threading.Condition()
        self._min_confidence = settings.min_confidence
        view_selector, palette, lock = (
            self._engine.view_selector,
            palette_of(classes),
            self._engine_changed,
        )
        self._label_info = LabelInfo(self)
        self._points = Points(self, view_selector.geometry, palette, self._label_info, lock)
        self._surroundings = GeometrySubscriptions(self, view_selector, self._points, lock)
        self._outputs = Outputs(self, view_selector.geometry)
        self._views = Views(self, palette)
        self._images = CameraSubscriptions(self)
        self._diagnostics = Diagnostics(self, self._engine, lock)
        self._reloads = self.create_publisher(Empty, RELOADS, 1)

        self.control_override("method", self._new_method, settings.method)
        weak = "Pixels under this probability become unknown."
        self.control("min_confidence", self._new_min_confidence, settings.min_confidence, weak)
        reload = "Each time it is set to true, all nodes read their calibration again."
        self.control("reload_calibration", self._new_calibration, False, reload)
        self._links = ExpertSubscriptions(self, self._engine, self._tell)
        self.loop.every(qos.FOLLOW_PERIOD_S, self._tick)
        self.start_worker(self._work)
        self.start_worker(self._views.work)
        self.start_worker(self._points.work)
        self.get_logger().info(f"method {settings.method} on {self._engine.kernel.device}")

    def wake_workers(self) -> None:
        self._views.close()
        self._points.close()
        with self._engine_changed:
            self._engine_changed.notify()

    def _work(self) -> None:
        while (job := self._next_job()) is not None:
            frame, source = self._engine.fuse(job), self._points.source
            forget_weak(frame.labels, frame.confidence, self._min_confidence)
            self._outputs.publish(frame, source)
            self._points.offer(frame, source)
            self._views.offer(frame)

    def _next_job(self) -> Job | None:
        with self._engine_changed:
            while not self.stopping.is_set():
                now_s = time.monotonic()
                outcome = self._engine.poll(now_s)
                if isinstance(outcome, Job):
                    return outcome
                self._engine_changed.wait(min(outcome - now_s, 1.0))
        return None

    def _tell(self, event: Callable[..., None], *details: object) -> None:
        with self._engine_changed:
            event(*details, now_s := time.monotonic())
            if self._engine.may_have_work(now_s):
                self._engine_changed.notify()

    def _new_method(self, name: object) -> Callable[[], None]:
        if not isinstance(name, str):
            raise ValueError("method must be a method's name")
        with self._engine_changed:
            method = self._engine.usable_method(name, time.monotonic())
        return partial(self._tell, lambda _: setattr(self._engine, "method", method))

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
            self._tell(lambda _: self._engine.recalibrate(joint))
            self._reloads.publish(Empty())
            self.get_logger().info("reloaded the joint calibration")

        return change

    def _tick(self) -> None:
        self._tell(self._engine.prune)
        self._links.follow()
        self._points.follow()
        self._surroundings.follow()
        self._images.follow(
            {
                self._surroundings.hear_depth: self._surroundings.depth_topics,
                self._views.hear_backdrop: self._views.backdrop_topics(),
            }
        )
        finding = self._diagnostics.publish_if_due(self._points.remark, self._points.fault)
        if finding and finding.outage:
            self._views.offer_outage(finding.outage)


def main() -> None:
    # numba imports SciPy's BLAS wherever it can, which costs 12 MB. The kernel does not use it.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    run(FusionNode)
