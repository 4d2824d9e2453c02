"""Publishes the engine's findings on /diagnostics, and logs each change of an expert's state."""

import math
import threading
import time

from diagnostic_msgs.msg import DiagnosticArray

from seg_fusion_ros.fusion.diagnostics import Finding, diagnose
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.names import DIAGNOSTICS, expert_node
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.nodes.base import RigNode

_PERIOD_S = 1.0


class Diagnostics:
    def __init__(self, node: RigNode, engine: Engine, lock: threading.Condition) -> None:
        """`lock` guards the engine."""
        self._node, self._engine, self._lock = node, engine, lock
        self._reports = node.create_publisher(DiagnosticArray, node.robot_topics[DIAGNOSTICS], 10)
        self._states: dict[str, str] = {}
        self._fault, self._sent_s = "", -math.inf

    def publish_if_due(self, remark: str, fault: str) -> Finding | None:
        """Once a second, and at once when an expert's state changes. Returns the node's own."""
        node, now_s, clock_ns = self._node, time.monotonic(), self._node.clock_ns()
        with self._lock:
            states = {name: own.state for name, own in self._engine.standings(now_s).items()}
            if states == self._states and now_s - self._sent_s < _PERIOD_S:
                return None
            findings = diagnose(self._engine, now_s, clock_ns, remark, fault)
        report = DiagnosticArray(header=messages.header(clock_ns))
        for finding in findings:
            own = expert_node(finding.expert) if finding.expert else node.get_name()
            name = f"{node.get_namespace().rstrip('/')}/{own}"
            report.status.append(
                messages.status(name, finding.level, finding.message, finding.values)
            )
            if finding.expert and states[finding.expert] != self._states.get(finding.expert):
                node.get_logger().info(f"{finding.expert}: {finding.message}")
        self._reports.publish(report)
        if fault and fault != self._fault:
            node.get_logger().error(fault)
        self._states, self._fault, self._sent_s = states, fault, now_s
        return findings[0]
