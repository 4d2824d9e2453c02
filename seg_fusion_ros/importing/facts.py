"""The facts about a model that a card needs, each with its origin: a flag, a file or the graph.

A fact that none of these gives is asked for, and never guessed.
"""

import csv
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seg_fusion_ros.errors import SetupError, listed
from seg_fusion_ros.experts.card import RgbInput
from seg_fusion_ros.files.yaml import read_text, typed_path, yaml_value
from seg_fusion_ros.sensors.image import MODALITIES, parse_size

_IMAGENET = RgbInput(width=1, height=1)
PRESETS: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "imagenet": (_IMAGENET.mean, _IMAGENET.std),
    "unit": ((0.0,), (1.0,)),
    "symmetric": ((0.5,), (0.5,)),
    "raw": ((0.0,), (1 / 255,)),
}
SIGMOID_LOGITS = "sigmoid-logits"
_CHOICES = {
    "modality": MODALITIES,
    "normalise": tuple(PRESETS),
    "order": ("rgb", "bgr"),
    "layout": ("nchw", "nhwc"),
    "output": ("logits", "probabilities", SIGMOID_LOGITS),
}


@dataclass
class Facts:
    """A fact that a flag can give has that flag's name, as `size` and `output_name` do.

    Only the model gives `channels` and `output_layout`. `model`, `scores` and `background` tell
    the user how its graph was edited.
    """

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    _questions: list[str] = field(default_factory=list, init=False)

    def learn(self, origin: str, **facts: object) -> None:
        """Adds those that are not known yet, so the first origin of a fact wins."""
        for key, value in facts.items():
            if value is not None and key not in self.values:
                self.values[key], self.origins[key] = value, origin

    def enforce(self, origin: str, key: str, value: object) -> None:
        """For a fact that the model dictates. It replaces any other, and refuses another flag."""
        if self.origins.get(key, "").startswith("--") and self.values[key] != value:
            raise SetupError(
                f"{self.origins[key]}: {origin} fixes the {key} at {format_fact(value)}; "
                "leave it out"
            )
        self.values[key], self.origins[key] = value, origin

    def need(self, key: str, question: str) -> Any:
        """The fact, or None. A missing one adds its question to those of `raise_if_missing`."""
        if key not in self.values:
            self._questions.append(f"  {question}")
        return self.values.get(key)

    def raise_if_missing(self, model: str) -> None:
        """Asks all the open questions at once."""
        if self._questions:
            raise SetupError(
                f"{model}: its files do not say how to use it. Add:\n{listed(self._questions)}"
            )


def format_fact(value: object) -> str:
    if isinstance(value, tuple | list):
        items = [f"{item:.4g}" if isinstance(item, float) else str(item) for item in value]
        return ", ".join(items[:8]) + (f" ({len(items)} in all)" if len(items) > 8 else "")
    return str(value)


def classes_in(text: str) -> list[str] | None:
    """From JSON, YAML, or a Python list or dict as exporters print it."""
    try:
        content = yaml_value(text)
    except ValueError:
        return None
    if isinstance(content, dict):
        keys = (key for key in ("id2label", "names", "classes") if key in content)
        content = content.get(next(keys, None), content)
    return class_names(content)


def class_names(content: object) -> list[str] | None:
    """From a list, or from names by id. None for the placeholders of a model without names."""
    if isinstance(content, dict):
        by_id = {str(key): name for key, name in content.items()}
        content = [by_id.get(str(number)) for number in range(len(by_id))]
    if not isinstance(content, list) or not all(isinstance(name, str) for name in content):
        return None
    if all(re.fullmatch("LABEL_[0-9]+", name) for name in content):
        return None
    # Published lists repeat names, and a rig must be able to tell them apart.
    counts: Counter[str] = Counter()
    names = []
    for name in map(str.strip, content):
        counts[name.casefold()] += 1
        names.append(f"{name} {counts[name.casefold()]}" if counts[name.casefold()] > 1 else name)
    return names


def typed_facts(flags: Mapping[str, str | None]) -> Facts:
    facts, given = Facts(), {key: text for key, text in flags.items() if text is not None}
    if ("mean" in given) != ("std" in given) or {"mean", "normalise"} <= given.keys():
        raise SetupError("give either --normalise, or --mean together with --std")
    for key, text in given.items():
        facts.learn(f"--{key.replace('_', '-')}", **{key: _parse_flag(key, text)})
    values = facts.values
    if values.get("modality") == "depth" and values.get("normalise", "unit") != "unit":
        raise SetupError("--normalise: for depth, give --mean and --std in metres")
    if preset := values.pop("normalise", None):
        if preset == "imagenet":
            facts.learn("--normalise imagenet", order="rgb")
        mean, std = PRESETS[preset]
        if values.get("order") == "bgr":
            mean, std = mean[::-1], std[::-1]
        facts.learn(f"--normalise {preset}", mean=mean, std=std)
    is_8_bit_scale = "mean" in given and max(*values["mean"], *values["std"]) > 1
    if is_8_bit_scale and values.get("modality") != "depth":
        for key in ("mean", "std"):
            values[key] = tuple(value / 255 for value in values[key])
            facts.origins[key] += ", divided by 255"
    return facts


def _parse_flag(key: str, text: str) -> object:
    folded = text.strip().lower()
    if key in _CHOICES and folded not in _CHOICES[key]:
        raise SetupError(f"--{key}: {text!r:.60} is not one of {', '.join(_CHOICES[key])}")
    if key in _CHOICES or (key, folded) == ("window", "auto"):
        return folded
    if key == "size":
        try:
            return parse_size(text)
        except ValueError as error:
            raise SetupError(f"--size: {error}") from error
    if key == "classes":
        return _classes(text)
    return _numbers(key, text) if key in ("mean", "std", "window") else text


def _numbers(key: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        numbers = ()
    counts = (2,) if key == "window" else (1, 3)
    if len(numbers) not in counts or not all(map(math.isfinite, numbers)):
        form = "LOW,HIGH or auto" if key == "window" else "one number or three"
        raise SetupError(f"--{key}: {text!r:.60} is not {form}")
    if key == "std" and min(numbers) <= 0:
        raise SetupError("--std: must be above 0")
    return numbers


def _classes(text: str) -> list[str]:
    """Names between commas, or a file with one to a line, or a JSON or YAML list or table."""
    if os.path.isfile(path := typed_path(text)):
        content = read_text(path)
        if path.suffix.lower() in (".json", ".yaml", ".yml"):
            if not (names := classes_in(content)):
                raise SetupError(
                    f"--classes: {path} holds no list of names, nor names by their ids"
                )
            return names
        if len(lines := [line.strip() for line in content.splitlines() if line.strip()]) != 1:
            return lines
        text = lines[0]
    try:
        names = next(csv.reader([" ".join(text.split())], skipinitialspace=True), [])
    except csv.Error as error:
        raise SetupError(f"--classes: cannot be read as names ({error})") from error
    if len(names) < 2:
        raise SetupError(
            f"--classes: {text!r:.80} is neither a file nor names between commas; for a model "
            "with one output channel, give two, as in other,person"
        )
    return [name.strip() for name in names]
