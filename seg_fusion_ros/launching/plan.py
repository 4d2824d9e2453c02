"""From a rig and ROS parameter files to a list of processes.

The launch file, `run`, `play` and the demo all use it.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import RootModel

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.folders import PACKAGE
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.host import has_cuda_driver
from seg_fusion_ros.names import (
    FUSION_NODE,
    PLAYER_NODE,
    RELATIVE_NAMESPACE,
    absolute_namespace,
    expert_node,
    in_namespace,
)
from seg_fusion_ros.rig import NO_OVERRIDES, Overrides, Rig

RESPAWN_DELAY_S = 2.0

ParameterValue = str | float | bool
_PARAMETERS_KEY = "ros__parameters"
_WILDCARDS = {"*": "/[^/]+", "**": "(/[^/]+)*"}


@dataclass(frozen=True)
class Process:
    name: str
    program: tuple[str, ...]
    """The command, without ROS's arguments."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Added to the parent's."""
    essential: bool = False
    """If it refuses its settings, the rest of the graph has no purpose."""
    respawn: bool = False
    namespace: str = ""
    """Absolute. Empty for a program that is given no ROS arguments."""
    parameters: Mapping[str, ParameterValue] = field(default_factory=dict)

    @property
    def command(self) -> tuple[str, ...]:
        if not self.namespace:
            return self.program
        arguments = ["--ros-args", "-r", f"__ns:={self.namespace}", "-r", f"__node:={self.name}"]
        for key, value in self.parameters.items():
            # ROS reads the value as YAML. Quoted, a path or an expert named `on` stays text.
            arguments += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
        return (*self.program, *arguments)


@dataclass(frozen=True)
class Plan:
    rig: Rig
    overrides: Overrides = NO_OVERRIDES
    namespace: str = RELATIVE_NAMESPACE
    use_sim_time: bool | None = None
    """None leaves it to the parameter files."""
    respawn: bool = False
    robot_namespace: str = "/"
    """The rig's relative topics lie in it, and so does a relative `namespace`."""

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

    @property
    def node_namespace(self) -> str:
        return absolute_namespace(in_namespace(self.namespace, self.robot_namespace))

    @property
    def clock_parameters(self) -> dict[str, ParameterValue]:
        return {} if self.use_sim_time is None else {"use_sim_time": self.use_sim_time}

    def _node(
        self, module: str, name: str, own: dict[str, ParameterValue], essential: bool
    ) -> Process:
        parameters = {
            "rig": str(self.rig.path),
            "robot_namespace": absolute_namespace(self.robot_namespace),
            **self.clock_parameters,
            **self.overrides.model_dump(exclude_defaults=True),
            **own,
        }
        # colcon's scripts may name another Python than this one, which has checked the libraries.
        program = (sys.executable, "-m", f"{PACKAGE}.nodes", module)
        return Process(name, program, {}, essential, self.respawn, self.node_namespace, parameters)


def parameters_for(node: str, sources: Iterable[tuple[str, Any] | str | Path]) -> dict[str, str]:
    """The parameters that the node of this full name will get, as text.

    They are read before the nodes start, since the rig decides which to start. A source is a
    (name, value) pair or a parameter file, and the last one wins.
    """
    found: dict[str, Any] = {}
    for source in sources:
        if isinstance(source, tuple):
            found.update([source])
            continue
        content = read_yaml(Path(source), RootModel[Any]).root
        for names, section in _sections(content, [], source):
            pattern = "".join(_WILDCARDS.get(name, f"/{re.escape(name)}") for name in names)
            if re.fullmatch(pattern, node):
                found |= section
    return {name: str(value) for name, value in found.items() if value is not None}


def _check_device(device: str) -> None:
    if device == "cuda" and not has_cuda_driver():
        raise SetupError("device is cuda, but no NVIDIA GPU answers; set device to auto or cpu")


def _sections(
    block: Any, names: list[str], path: str | Path
) -> Iterator[tuple[list[str], Mapping[str, Any]]]:
    """A node's name may be written in one key, or with each namespace as a block."""
    if not isinstance(block, dict) or (_PARAMETERS_KEY in block and not names):
        place = f"{'/'.join(names):.80} " if names else ""
        raise FileError(
            f"{path}: {place}is not in ROS's parameter format; write the node's name or /**, "
            f"under it {_PARAMETERS_KEY}, and under that the parameters"
        )
    for key, inner in block.items():
        if key == _PARAMETERS_KEY and isinstance(inner, dict):
            yield names, inner
        else:
            yield from _sections(inner, [*names, *filter(None, str(key).split("/"))], path)
