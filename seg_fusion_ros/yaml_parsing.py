"""Parses YAML into dictionaries, lists and text, within limits on time and memory.

Scalars stay text for a model to convert, so that a class named `no` stays a name. The values are
built from libyaml's events, since PyYAML's loaders hold a whole document before it can be counted.
"""

from collections.abc import Iterator
from typing import Any

import yaml

MAX_YAML_BYTES = 16 << 20
MAX_NUMBERS = 1_000_000
"""The tables of an expert with 255 classes hold 130,000."""
MAX_OTHER_VALUES = 50_000
"""Keys, words, lists and blocks. Each costs far more to check than a number."""
MAX_DEPTH = 32

_NUMBER_STARTS = frozenset("0123456789-")
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {"!", *(_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
_MERGE = "<<"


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
            raise _fault(second, "starts a second document; remove one")
        return content

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag is not None and event.tag not in _TAGS:
            raise _fault(event, f"has the tag {event.tag.replace(_STANDARD, '!!'):.80}; remove it")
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
                raise _fault(event, "has a list or a block as a key")
            if key in block:
                raise _fault(event, f"repeats the key {key!r:.80}; remove one")
            if key and key[0] in _NUMBER_STARTS:
                self._count(-1, 1, 0)  # A key is never a number.
            value = self._value(next(self._events), depth)
            if key != _MERGE or (isinstance(event, yaml.ScalarEvent) and event.style):
                block[key] = value
                continue
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _fault(event, "merges something that is not a block")
                merged |= source
        return merged | block

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _fault(event, f"has the alias *{event.anchor:.80}, but no such value before it")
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
        raise TooLargeError(f"holds over {excess}{' with its aliases' * self._aliased}")


def _fault(event: Any, what: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1} {what}")
