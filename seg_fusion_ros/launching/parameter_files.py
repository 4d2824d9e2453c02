"""Reads ROS parameter files ahead of the nodes, since the rig decides which nodes to start."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import RootModel

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.yaml import read_yaml

_SECTION = "ros__parameters"
_WILDCARDS = {"*": "/[^/]+", "**": "(/[^/]+)*"}


def parameters_for(node: str, sources: Iterable[tuple[str, Any] | str | Path]) -> dict[str, str]:
    """As text, for the node of this full name. A source is a pair or a file, and the last wins."""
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


def _sections(
    block: Any, names: list[str], path: str | Path
) -> Iterator[tuple[list[str], Mapping[str, Any]]]:
    """A node's name may be written in one key, or with each namespace as a block."""
    if not isinstance(block, dict) or (_SECTION in block and not names):
        place = f"{'/'.join(names):.80} " if names else ""
        raise FileError(
            f"{path}: {place}is not in ROS's parameter format; write the node's name or /**, "
            f"under it {_SECTION}, and under that the parameters"
        )
    for key, inner in block.items():
        if key == _SECTION and isinstance(inner, dict):
            yield names, inner
        else:
            yield from _sections(inner, [*names, *filter(None, str(key).split("/"))], path)
