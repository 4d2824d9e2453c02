"""`nodes/loop.py` against rclpy's public executor, with the real clock and with a simulator's.

Run as a module, it is one of our nodes on the public executor, tuned as far as its API allows.
"""

import sys
from dataclasses import replace
from functools import partialmethod
from typing import Any

import numpy as np
from rclpy.clock import Clock
from rclpy.clock_type import ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from benchmarks.stage import staged
from seg_fusion_ros.launching.plan import Plan, Process
from seg_fusion_ros.nodes.__main__ import expert_node, fusion_node
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.rig import load_rig

_GAZEBO_CLOCK = """
import rclpy, time, rosgraph_msgs.msg
rclpy.init()
tick = rosgraph_msgs.msg.Clock()
ticks = rclpy.create_node("clock").create_publisher(type(tick), "/clock", 1)
while True:
    tick.clock.sec, tick.clock.nanosec = divmod(time.time_ns(), 10**9)
    ticks.publish(tick)
    time.sleep(0.001 - time.time() % 0.001)
"""


def measure(seconds: float) -> dict[str, Any]:
    figures = {}
    for clock, simulated in (("real_clock", False), ("clock_at_1_khz", True)):
        public, ours = (_figures(public, simulated, seconds) for public in (True, False))
        ratios = {name: round(public[name] / ours[name], 2) for name in ours}
        figures[clock] = {"public": public, "ours": ours, "public_over_ours": ratios}
    return figures


def _figures(public: bool, simulated: bool, seconds: float) -> dict[str, float]:
    rig = load_rig("sim")
    nodes = Plan(rig, use_sim_time=simulated).graph()
    if public:
        nodes = [replace(n, program=(sys.executable, "-m", __name__, n.program[-1])) for n in nodes]
    clock = [Process("clock", (sys.executable, "-c", _GAZEBO_CLOCK))] * simulated
    with staged(rig, nodes + clock) as stage:
        spell, _, idle = stage.spell(30, seconds), stage.load(2), stage.load(seconds)
    return {
        "latency_ms": round(1000 * float(np.median(spell.latencies_s)), 1),
        "cores": round(sum(spell.cores[node.name] for node in nodes), 3),
        "idle_cores": round(sum(idle[node.name] for node in nodes), 3),
    }


def _spin(node: RigNode) -> None:
    executor, steady = SingleThreadedExecutor(), Clock(clock_type=ClockType.STEADY_TIME)
    executor.add_node(node)
    for timer in node.loop._timers:
        node.create_timer(timer.period_s, timer.callback, clock=steady)
    while not node.signalled:
        executor.spin_once()


if __name__ == "__main__":
    # ROS's default callbacks for QoS events would lengthen the wait set.
    for name, events in (
        ("create_publisher", PublisherEventCallbacks(use_default_callbacks=False)),
        ("create_subscription", SubscriptionEventCallbacks(use_default_callbacks=False)),
    ):
        setattr(RigNode, name, partialmethod(getattr(Node, name), event_callbacks=events))
    RigNode.spin_until_stopped = _spin  # type: ignore[method-assign, assignment]
    {"fusion": fusion_node, "expert": expert_node}[sys.argv[1]]()
