"""Reading YAML into validated models, and writing files without losing any."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from pydantic import BaseModel, ValidationError

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.schema import Schema, explain
from seg_fusion_ros.writing import replacing
from seg_fusion_ros.yaml_parsing import MAX_YAML_BYTES, TooLargeError, parse_yaml

MAX_JSON_BYTES, MAX_JSON_VALUES, MAX_JSON_PARTS = 4 << 20, 200_000, 5_000
"""A calibrated card of 255 classes has at most 3 MB, 140,000 values and 1,700 of the rest."""

Model = TypeVar("Model", bound=BaseModel)


def typed_path(text: str | Path) -> Path:
    """No shell expands the `~` in a rig file or in `rig:=~/rig.yaml`."""
    return Path(os.path.expanduser(text))


def read_text(path: Path) -> str:
    try:
        return _read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError as error:
        raise FileError(f"{path}: is not UTF-8 text; save it as that") from error


def _read_bytes(path: Path) -> bytes:
    """A pipe or a device does not tell its size beforehand."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}; check the path") from error
    except ValueError as error:
        raise FileError(f"{str(path)!r:.200}: is not a path ({error})") from error
    if len(data) > MAX_YAML_BYTES:
        raise FileError(f"{path}: is over {MAX_YAML_BYTES >> 20} MiB; is it the right file?")
    return data


def read_yaml(path: Path, model: type[Model]) -> Model:
    """Read a YAML file into `model`, or raise a FileError that names the file and the key."""
    try:
        if issubclass(model, Schema):
            return cast(Model, _record(_read_bytes(path), model))
        return model.model_validate(parse_yaml(_read_bytes(path)))
    except ValidationError as error:
        raise FileError(f"{path}: {explain(error)}") from error
    except TooLargeError as error:
        raise FileError(f"{path}: {error}; is it the right file?") from error
    except ValueError as error:
        raise FileError(f"{path}: is not valid YAML: {error}") from error


@lru_cache(16)
def _record(data: bytes, model: type[Schema]) -> Schema:
    """A command reads each card several times. The readers can share it, as it is immutable."""
    return model.model_validate(parse_yaml(data))


def yaml_value(text: str) -> Any:
    """A value typed on a command line, read as it would be in a file. Raises ValueError."""
    try:
        return parse_yaml(text)
    except ValueError as error:
        raise ValueError(f"{text!r:.80} is not valid YAML") from error


def check_json_size(text: str) -> None:
    """For a message, which a node reads between two frames. Raises ValueError with the cause."""
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"it is over {MAX_JSON_BYTES >> 20} MiB")
    if text.count(",") > MAX_JSON_VALUES or sum(map(text.count, ":[{")) > MAX_JSON_PARTS:
        parts = f"{MAX_JSON_PARTS:,} keys, lists and blocks"
        raise ValueError(f"it holds over {MAX_JSON_VALUES:,} values, or {parts}")


def write_yaml(path: Path, record: BaseModel, with_defaults: bool = True) -> None:
    """It never writes what `read_yaml` would refuse for its size."""
    content = record.model_dump(mode="json", exclude_none=True, exclude_unset=not with_defaults)
    style: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 200}
    data = yaml.dump(content, Dumper=yaml.CSafeDumper, encoding="utf-8", **style)
    try:
        parse_yaml(data)
    except TooLargeError as error:
        raise FileError(f"{path}: is not written, since it {error}") from error
    with replacing(path) as draft:
        draft.write_bytes(data)
