"""From a rig to a list of processes. The launch file, `run`, `play` and the demo all use it."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from seg_fusion_ros.devices import has_cuda_driver
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import (
    FUSION_NODE,
    NAMESPACE,
    PACKAGE,
    PLAYER_NODE,
    absolute_topic,
    expert_node,
)
from seg_fusion_ros.rig import NO_OVERRIDES, Overrides, Rig
from seg_fusion_ros.transport import transport_environment

RESPAWN_DELAY_S = 2.0

_DEFAULT_ENVIRONMENT = {
    # Each process keeps to one core's worth of threads, so that they do not fight.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each frame's memory back to the system, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

ParameterValue = str | float | bool


@dataclass(frozen=True)
class Process:
    name: str
    command: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)
    """Added to the parent's. It holds nothing that the user has set."""
    essential: bool = False
    """If it refuses its settings, the rest of the graph has no purpose."""
    respawn: bool = False


@dataclass(frozen=True)
class Plan:
    rig: Rig
    overrides: Overrides = NO_OVERRIDES
    namespace: str = NAMESPACE
    use_sim_time: bool = False
    respawn: bool = False
    confined: bool = False
    """Whether the caller will keep the processes on this machine."""

    def graph(self, experts: Sequence[str] | None = None, fusion: bool = True) -> list[Process]:
        """Checks what it can first, so that a wrong rig or card stops before anything starts."""
        names = self.rig.expert_names if experts is None else dict.fromkeys(experts)
        return [*([self.fusion()] if fusion else []), *map(self.expert, names)]

    def fusion(self) -> Process:
        self.rig.classes()
        self.rig.joint_calibration()
        _check_device(self.rig.file.fusion.device)
        self.rig.check_method()
        return self._node("fusion", FUSION_NODE, {}, essential=True)

    def expert(self, name: str) -> Process:
        self.rig.card_of(name)
        _check_device(self.rig.placement_of(name).device)
        return self._node("expert", expert_node(name), {"expert": name}, essential=False)

    def player(self, source: str, **parameters: ParameterValue) -> Process:
        return self._node("player", PLAYER_NODE, {"source": source, **parameters}, essential=True)

    def absolute_namespace(self) -> str:
        try:
            return absolute_topic(self.namespace.rstrip("/")) if self.namespace.strip("/") else "/"
        except ValueError as error:
            raise SetupError(f"namespace: {self.namespace!r} is not like /robot1/fusion") from error

    def _node(
        self, module: str, name: str, own: dict[str, ParameterValue], essential: bool
    ) -> Process:
        parameters = {
            "rig": str(self.rig.path),
            "use_sim_time": self.use_sim_time,
            **self.overrides.model_dump(exclude_defaults=True),
            **own,
        }
        # colcon installs scripts off the PATH, and with the wrong interpreter; -m always works.
        command = [sys.executable, "-m", f"{PACKAGE}.nodes", module, "--ros-args"]
        command += ["-r", f"__ns:={self.absolute_namespace()}", "-r", f"__node:={name}"]
        for key, value in parameters.items():
            # ROS reads the value as YAML. Quoted, a path or an expert named `on` stays text.
            command += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
        unset = {key: value for key, value in _DEFAULT_ENVIRONMENT.items() if key not in os.environ}
        local = self.confined or os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
        transport = transport_environment(large_segments=local and module != "expert")
        return Process(name, tuple(command), unset | transport, essential, self.respawn)


def _check_device(device: str) -> None:
    if device == "cuda" and not has_cuda_driver():
        raise SetupError("device is cuda, but no NVIDIA GPU answers; set device to auto or cpu")
