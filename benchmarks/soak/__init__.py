"""Real node processes under random abuse: kills, stops, blind and silent cameras, a frozen viewer.

The fusion node is never struck, since nothing else could publish labels, and since its memory is
then watched throughout. Each expert is spared the kills for half of the run, to watch its own.
"""

import os
import random
import signal
import tempfile
import time
from collections import Counter, defaultdict
from typing import Any

import psutil
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import Image

from benchmarks.soak.cameras import Cameras
from benchmarks.soak.figures import Life, Tick, availability, growth
from benchmarks.viewer import VIEWER, viewer_of
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.dds import private_domain, transport_environment
from seg_fusion_ros.launching.plan import Plan, Process
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.names import HEARTBEATS, expert_node, expert_topic
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.observers import Monitor, monitoring
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns

_FAULTS = ("kill", "restart", "stop", "blind", "silent")
_BETWEEN_S, _LASTING_S, _VIEWER_FROZEN_S = (1, 7), (1, 10), (2, 40)
_START_S = 90.0


def measure(rig: str, minutes: float, seed: int) -> dict[str, Any]:
    plan = Plan(load_rig(rig))
    with tempfile.TemporaryFile() as log, private_domain(), Supervisor(log) as supervisor:
        processes = plan.graph()
        os.environ.update(transport_environment())
        with monitoring([]) as node:
            soak = _Soak(plan, supervisor, node, random.Random(seed))
            with soak.cameras.running():
                return soak.run(processes, 60 * minutes)


class _Soak:
    def __init__(
        self, plan: Plan, supervisor: Supervisor, node: Monitor, dice: random.Random
    ) -> None:
        self._plan, self._supervisor, self._node, self._dice = plan, supervisor, node, dice
        self._experts = plan.rig.expert_names
        self._healthy: frozenset[str] = frozenset()
        """Not struck, and by its heartbeat it has answered a frame from after its last fault."""
        self._mended_ns = dict.fromkeys(self._experts, 0)
        self._struck: dict[str, tuple[str, float]] = {}
        """By expert or viewer: the fault, and when it ends."""
        self._counts: Counter[str] = Counter()
        self._ticks: list[Tick] = []
        self._labels: list[tuple[int, int]] = []
        self._lives: defaultdict[tuple[str, int], Life] = defaultdict(list)
        self.cameras = Cameras(node, plan.rig, self._on_tick)
        node.create_subscription(Image, "labels", self._on_labels, 30)
        node.create_subscription(DiagnosticStatus, HEARTBEATS, self._on_heartbeat, qos.HEARTBEAT_IN)

    def run(self, processes: list[Process], seconds: float) -> dict[str, Any]:
        tensors = [expert_topic(name, "probabilities") for name in self._experts]
        for process in (
            *processes,
            viewer_of("overlay", "labels", "confidence", "points", *tensors),
        ):
            self._supervisor.start(process)
        give_up_s = time.monotonic() + _START_S
        while self._node.working_experts != set(self._experts):
            if time.monotonic() > give_up_s:
                raise SetupError(f"an expert never joined: {self._node.diagnosis}")
            self._node.observe(0.1)
        first_tick, start_s = len(self._ticks), time.monotonic()
        strike_s = weigh_s = start_s
        while (now_s := time.monotonic()) < start_s + seconds:
            self._node.observe(0.02)
            for name in [name for name, (_, end_s) in self._struck.items() if end_s <= now_s]:
                self._mend(name, self._struck.pop(name)[0])
            if now_s >= strike_s:
                self._strike(now_s, (now_s - start_s) / seconds)
                strike_s = now_s + self._dice.uniform(*_BETWEEN_S)
            if now_s >= weigh_s:
                self._weigh(now_s)
                weigh_s = now_s + 1
        ticks = self._ticks[first_tick:]
        self._node.observe(1.0)
        in_time_s = self._plan.rig.file.fusion.overdue_s
        return {
            "faults": dict(self._counts),
            **availability(ticks, self._labels, in_time_s),
            "memory": growth(self._lives),
        }

    def _strike(self, now_s: float, progress: float) -> None:
        if not (free := [name for name in (*self._experts, VIEWER) if name not in self._struck]):
            return
        if (name := self._dice.choice(free)) == VIEWER:
            self._supervisor.children[name].send_signal(signal.SIGSTOP)
            fault, lasting_s = "frozen viewer", self._dice.uniform(*_VIEWER_FROZEN_S)
        else:
            spared = (
                0
                <= progress - 0.5 * self._experts.index(name) / max(len(self._experts) - 1, 1)
                < 0.5
            )
            fault, lasting_s = (
                self._dice.choice(_FAULTS[2 * spared :]),
                self._dice.uniform(*_LASTING_S),
            )
            self._healthy -= {name}
            child = self._supervisor.children[expert_node(name)]
            if fault in ("blind", "silent"):
                self.cameras.faults[self._plan.rig.cameras_of(name)[0].name] = fault
            else:
                signals = {
                    "kill": signal.SIGKILL,
                    "restart": signal.SIGTERM,
                    "stop": signal.SIGSTOP,
                }
                child.send_signal(signals[fault])
        self._struck[name] = (fault, now_s + lasting_s)
        self._counts[fault] += 1

    def _mend(self, name: str, fault: str) -> None:
        node = name if name == VIEWER else expert_node(name)
        self._mended_ns[name] = time.time_ns()
        if fault in ("kill", "restart"):
            self._supervisor.kill(node)
            self._supervisor.start(self._plan.expert(name))
        elif fault in ("blind", "silent"):
            del self.cameras.faults[self._plan.rig.cameras_of(name)[0].name]
        else:
            self._supervisor.children[node].send_signal(signal.SIGCONT)

    def _weigh(self, now_s: float) -> None:
        for name in set(self._experts) - self._struck.keys():
            if self._supervisor.children[expert_node(name)].poll() == -signal.SIGALRM:
                self._counts["ended by its watchdog"] += 1
                self._mend(name, "restart")  # As the launch file would.
        ending = {expert_node(n) for n, (fault, _) in self._struck.items() if fault in _FAULTS[:2]}
        for name, child in self._supervisor.children.items():
            if name not in ending and child.poll() is not None:
                raise SetupError(f"{name} ended by itself, with status {child.returncode}")
            if name not in (*ending, VIEWER):
                size_mb = psutil.Process(child.pid).memory_info().rss / 1e6
                self._lives[name, child.pid].append((now_s, size_mb))

    def _on_tick(self, stamp_ns: int) -> None:
        cameras = (self._plan.rig.cameras_of(name)[0].name for name in self._healthy)
        self._ticks.append(Tick(stamp_ns, min(map(self.cameras.period_s, cameras), default=None)))

    def _on_labels(self, labels: Image) -> None:
        self._labels.append((header_stamp_ns(labels), time.time_ns()))

    def _on_heartbeat(self, status: DiagnosticStatus) -> None:
        answered = int(messages.values_of(status)["last_stamp_ns"]) > self._mended_ns[status.name]
        if answered and status.name not in self._struck:
            self._healthy |= {status.name}
