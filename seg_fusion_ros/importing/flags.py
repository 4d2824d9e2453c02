"""The facts that a user types."""

import csv
import math
import os
from collections.abc import Mapping

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import RgbInput
from seg_fusion_ros.files.yaml import read_text, typed_path
from seg_fusion_ros.importing.facts import Facts
from seg_fusion_ros.importing.sidecars import classes_in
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


def typed_facts(flags: Mapping[str, str | None]) -> Facts:
    facts, given = Facts(), {key: text for key, text in flags.items() if text is not None}
    if ("mean" in given) != ("std" in given) or {"mean", "normalise"} <= given.keys():
        raise SetupError("give either --normalise, or --mean together with --std")
    for key, text in given.items():
        facts.learn(f"--{key.replace('_', '-')}", **{key: _value(key, text)})
    values = facts.values
    if values.get("modality") == "depth" and values.get("normalise", "unit") != "unit":
        raise SetupError("--normalise: for depth, give --mean and --std in metres")
    if preset := values.pop("normalise", None):
        if preset == "imagenet":
            facts.learn("--normalise imagenet", order="rgb")
        mean, std = (row[:: -1 if values.get("order") == "bgr" else 1] for row in PRESETS[preset])
        facts.learn(f"--normalise {preset}", mean=mean, std=std)
    elif values.get("modality") != "depth" and "mean" in values and _in_bytes(facts):
        for key in ("mean", "std"):
            values[key] = tuple(value / 255 for value in values[key])
            facts.origins[key] += ", divided by 255"
    return facts


def _in_bytes(facts: Facts) -> bool:
    return bool(max(*facts.values["mean"], *facts.values["std"]) > 1)


def _value(key: str, text: str) -> object:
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
    counts, form = (
        ((2,), "LOW,HIGH or auto") if key == "window" else ((1, 3), "one number or three")
    )
    if len(numbers) not in counts or not all(map(math.isfinite, numbers)):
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
