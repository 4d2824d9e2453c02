"""Reading YAML into validated models, and writing files without losing any."""

import io
import os
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.schema import explain
from seg_fusion_ros.writing import replacing

MAX_YAML_BYTES = 8 * 2**20
_ALIAS_GROWTH, _ALIAS_VALUES = 2, 100_000

Model = TypeVar("Model", bound=BaseModel)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the model to convert, so a class named `no` stays a name."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own class-level table)
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases of aliases can make a few lines stand for more values than memory holds."""
        sizes: dict[int, int] = {}

        def size(part: Any) -> int:
            if id(part) not in sizes:
                parts = getattr(part, "value", part)
                sizes[id(part)] = 1 + (0 if isinstance(parts, str) else sum(map(size, parts)))
            return sizes[id(part)]

        if size(node) > max(_ALIAS_GROWTH * len(sizes), _ALIAS_VALUES):
            raise yaml.YAMLError("its aliases stand for too many values; write them out")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise yaml.YAMLError(f"line {line} repeats the key '{key.value}'; remove one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def typed_path(text: str | Path) -> Path:
    """No shell expands the `~` in a rig file or in `rig:=~/rig.yaml`."""
    return Path(os.path.expanduser(text))


def read_text(path: Path) -> str:
    try:
        _check_size(path)
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}; check the path") from error
    except UnicodeError as error:
        raise FileError(f"{path}: is not UTF-8 text; save it as that") from error


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise FileError(f"{path}: is over {MAX_YAML_BYTES >> 20} MiB; is it the right file?")


def read_yaml(path: Path, model: type[Model]) -> Model:
    """Read a YAML file into `model`, or raise a FileError that names the file and the key."""
    try:
        _check_size(path)
        return model.model_validate(deepcopy(_parsed(path.read_bytes(), str(path))))
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}; check the path") from error
    except ValidationError as error:
        raise FileError(f"{path}: {explain(error)}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise FileError(f"{path}: is not valid YAML: {' '.join(str(error).split())}") from error


@lru_cache(16)
def _parsed(data: bytes, name: str) -> Any:
    """A command reads each card several times, and parsing one takes 30 ms."""
    stream = io.BytesIO(data)
    stream.name = name  # PyYAML names it in its errors.
    return yaml.load(stream, _TextLoader)


def yaml_value(text: str) -> Any:
    """A value typed on a command line, read as it would be in a file. Raises ValueError."""
    try:
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{text!r:.80} is not valid YAML") from error


def write_yaml(path: Path, record: BaseModel, with_defaults: bool = True) -> None:
    content = record.model_dump(mode="json", exclude_none=True, exclude_unset=not with_defaults)
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=200)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
