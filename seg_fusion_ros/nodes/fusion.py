"""The fusion node: it feeds the engine from DDS, and publishes what the engine fuses."""

import math
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import Empty

from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.fusion.diagnosis import diagnose
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.job import Job, forget_weak
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.names import FUSION_NODE, RELOADS, expert_node
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.approximate import ApproximateSynchroniser
from seg_fusion_ros.nodes.links import Links
from seg_fusion_ros.nodes.outputs import Outputs
from seg_fusion_ros.nodes.points import Points
from seg_fusion_ros.nodes.rig_node import RigNode, boolean, run
from seg_fusion_ros.nodes.surroundings import Surroundings
from seg_fusion_ros.nodes.views import Views

_DIAGNOSTICS_PERIOD_S = 1.0


class FusionNode(RigNode):
    def __init__(self) -> None:
        super().__init__(FUSION_NODE, changeable=("method",))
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
        self._states: dict[str, str] = {}
        self._diagnosed_s = -math.inf
        self._min_confidence = settings.min_confidence
        registrar, palette, lock = self._engine.registrar, palette_of(classes), self._engine_changed
        self._points = Points(self, registrar.geometry, palette, lock)
        self._surroundings = Surroundings(self, registrar, self._points, lock)
        self._outputs = Outputs(self, registrar.geometry)
        self._views = Views(self, palette)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._reloads = self.create_publisher(Empty, RELOADS, 1)

        self.control("method", self._new_method, settings.method)
        weak = "Pixels under this probability become unknown."
        self.control("min_confidence", self._new_min_confidence, settings.min_confidence, weak)
        reload = "Each time it is set to true, all nodes read their calibration again."
        self.control("reload_calibration", self._new_calibration, False, reload)
        self._links = Links(self, self._engine, self._tell)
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
            # At the start it is the rig's, and no expert is live yet.
            same = name == self._engine.method
            method = name if same else self._engine.usable_method(name, time.monotonic())
        return partial(self._tell, lambda _: setattr(self._engine, "method", method))

    def _new_min_confidence(self, value: Any) -> Callable[[], None]:
        if type(value) not in (int, float) or not 0 <= value <= 1:
            raise ValueError("min_confidence must be a probability from 0 to 1")

        def change() -> None:
            self._min_confidence = float(value)
            self._outputs.announce_classes(self._min_confidence)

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
        self._views.follow()
        self._diagnose()

    def _diagnose(self) -> None:
        """Once a second, and at once when an expert's state changes."""
        now_s, clock_ns = time.monotonic(), self.clock_ns()
        with self._engine_changed:
            states = {name: own.state for name, own in self._engine.standings(now_s).items()}
            if states == self._states and now_s - self._diagnosed_s < _DIAGNOSTICS_PERIOD_S:
                return
            findings = diagnose(self._engine, now_s, clock_ns, self._points.remark)
        report = DiagnosticArray(header=messages.header(clock_ns))
        for finding in findings:
            node = expert_node(finding.expert) if finding.expert else self.get_name()
            name = f"{self.get_namespace().rstrip('/')}/{node}"
            report.status.append(
                messages.status(name, finding.level, finding.message, finding.values)
            )
            if finding.expert and states[finding.expert] != self._states.get(finding.expert):
                self.get_logger().info(f"{finding.expert}: {finding.message}")
        self._diagnostics.publish(report)
        self._states, self._diagnosed_s = states, now_s


def main() -> None:
    # numba imports SciPy's BLAS wherever it can, which costs 12 MB. The kernel does not use it.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    run(FusionNode)


if __name__ == "__main__":
    main()
