"""Reads YAML into validated models, within limits on time and memory, and writes it.

Scalars stay text for a model to convert, so that a class named `no` stays a name. The values are
built from libyaml's events, since PyYAML's loaders hold a whole document before it can be counted.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from pydantic import BaseModel, ValidationError

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.writing import replacing
from seg_fusion_ros.schema import Schema, explain

MAX_YAML_BYTES = 16 << 20
MAX_NUMBERS = 1_000_000
"""The tables of an expert with 255 classes hold 130,000."""
MAX_OTHER_VALUES = 50_000
"""Keys, words, lists and blocks. Each costs far more to check than a number."""
MAX_DEPTH = 32
MAX_JSON_BYTES, MAX_JSON_VALUES, MAX_JSON_PARTS = 4 << 20, 200_000, 5_000
"""A calibrated card of 255 classes has at most 3 MB, 140,000 values and 1,700 of the rest."""

_NUMBER_STARTS = frozenset("0123456789-")
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {"!", *(_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
_MERGE = "<<"


Model = TypeVar("Model", bound=BaseModel)


class TooLargeError(ValueError):
    """The text passes one of the limits."""


def parse_yaml(text: bytes | str) -> Any:
    """Raises ValueError with the cause."""
    if len(text) > MAX_YAML_BYTES:
        raise TooLargeError(f"is over {MAX_YAML_BYTES >> 20} MiB")
    data = text.encode(errors="replace") if isinstance(text, str) else text
    # libyaml compares each of these with all before it. UTF-16 has zeros between the letters.
    if data.replace(b"\0", b"").count(b"%TAG") > MAX_DEPTH:
        raise TooLargeError("holds too many %TAG directives")
    try:
        return _Builder(yaml.parse(data, yaml.CSafeLoader)).document()
    except yaml.MarkedYAMLError as error:
        place = ((error.context_mark, error.context), (error.problem_mark, error.problem))
        parts = (f"line {mark.line + 1}: {what}" for mark, what in place if mark and what)
        raise ValueError("; ".join(parts)) from error
    except yaml.YAMLError as error:
        raise ValueError(str(error).partition("\n")[0]) from error


class _Builder:
    """An alias counts as all that it stands for, or a few lines could fill the memory."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._numbers = self._others = self._characters = 0
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._aliased = False

    def document(self) -> Any:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        content = self._value(next(self._events), 0) if next(starts, None) else None
        if second := next(starts, None):
            raise _error_at(second, "starts a second document; remove one")
        return content

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag is not None and event.tag not in _TAGS:
            raise _error_at(
                event, f"has the tag {event.tag.replace(_STANDARD, '!!'):.80}; remove it"
            )
        numbers, others, characters = self._numbers, self._others, self._characters
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif depth == MAX_DEPTH:
            raise TooLargeError(f"nests over {MAX_DEPTH} levels")
        else:
            self._count(0, 1, 0)
            build = self._block if isinstance(event, yaml.MappingStartEvent) else self._list
            value = build(depth + 1)
        if event.anchor is not None:
            size = self._numbers - numbers, self._others - others, self._characters - characters
            self._anchors[event.anchor] = (value, *size)
            self._count(0, 1, 0)
        return value

    def _scalar(self, event: Any) -> Any:
        text = event.value
        is_number = text[:1] in _NUMBER_STARTS
        self._count(is_number, not is_number, len(text))
        is_null = text in _NULLS and (event.implicit[0] or event.tag == f"{_STANDARD}null")
        return None if is_null else text

    def _list(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth))
        return items

    def _block(self, depth: int) -> dict[Any, Any]:
        block: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if isinstance(key := self._value(event, depth), list | dict):
                raise _error_at(event, "has a list or a block as a key")
            if key in block:
                raise _error_at(event, f"repeats the key {key!r:.80}; remove one")
            if key and key[0] in _NUMBER_STARTS:
                self._count(-1, 1, 0)  # A key is never a number.
            value = self._value(next(self._events), depth)
            if key != _MERGE or (isinstance(event, yaml.ScalarEvent) and event.style):
                block[key] = value
                continue
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _error_at(event, "merges something that is not a block")
                merged |= source
        return merged | block

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error_at(
                event, f"has the alias *{event.anchor:.80}, but no such value before it"
            )
        value, *size = self._anchors[event.anchor]
        self._aliased = True
        self._count(*size)
        return value

    def _count(self, numbers: int, others: int, characters: int) -> None:
        self._numbers += numbers
        self._others += others
        self._characters += characters
        if self._numbers > MAX_NUMBERS:
            excess = f"{MAX_NUMBERS:,} numbers"
        elif self._others > MAX_OTHER_VALUES:
            excess = f"{MAX_OTHER_VALUES:,} keys, words, lists and blocks"
        elif self._characters > MAX_YAML_BYTES:
            excess = f"{MAX_YAML_BYTES >> 20} MiB of text"
        else:
            return
        aliases = " with its aliases" if self._aliased else ""
        raise TooLargeError(f"holds over {excess}{aliases}")


def typed_path(text: str | Path) -> Path:
    """No shell expands the `~` in a rig file or in `rig:=~/rig.yaml`."""
    return Path(os.path.expanduser(text))


def read_text(path: Path) -> str:
    try:
        return _read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError as error:
        raise FileError(f"{path}: is not UTF-8 text; save it as that") from error


def read_yaml(path: Path, model: type[Model]) -> Model:
    """Read a YAML file into `model`, or raise a FileError that names the file and the key."""
    try:
        if issubclass(model, Schema):
            return cast(Model, _parsed_record(_read_bytes(path), model))
        return model.model_validate(parse_yaml(_read_bytes(path)))
    except ValidationError as error:
        raise FileError(f"{path}: {explain(error)}") from error
    except TooLargeError as error:
        raise FileError(f"{path}: {error}; is it the right file?") from error
    except ValueError as error:
        raise FileError(f"{path}: is not valid YAML: {error}") from error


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


def _error_at(event: Any, what: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1} {what}")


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


@lru_cache(16)
def _parsed_record(data: bytes, model: type[Schema]) -> Schema:
    """A command reads each card several times. The readers can share it, as it is immutable."""
    return model.model_validate(parse_yaml(data))
