"""The facts in the JSON files that Hugging Face keeps beside a model."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.card import Positive, Side
from seg_fusion_ros.files.yaml import read_text, yaml_value
from seg_fusion_ros.importing.facts import Facts, numbered_apart
from seg_fusion_ros.schema import explain
from seg_fusion_ros.sensors.image import Size

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
_MULTIPLE = 32

_Extent = Side | tuple[Side, Side] | dict[str, Annotated[int, Field(ge=1)] | None] | None


class _Preprocessor(BaseModel):
    """The defaults are those that all of that library's image processors share."""

    model_config = ConfigDict(allow_inf_nan=False)

    image_processor_type: str | None = None
    feature_extractor_type: str | None = None
    size: _Extent = None
    crop_size: _Extent = None
    do_center_crop: bool | None = None
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool | None = None
    image_mean: float | tuple[float, ...] | None = None
    image_std: Positive | tuple[Positive, ...] | None = None
    do_flip_channel_order: bool | None = None
    do_flip_channels: bool | None = None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"{path}: is not valid JSON ({brief(error)}); mend it, or move it away"
        ) from error
    if not isinstance(content, dict):
        raise FileError(f"{path}: is not a JSON object")
    return content


def learn_from_sidecars(folder: Path, facts: Facts) -> None:
    if path := find_entry(folder, CONFIG):
        facts.learn(CONFIG, classes=_names(read_json(path).get("id2label")))
    if not (path := find_entry(folder, PREPROCESSOR)):
        return
    try:
        told = _Preprocessor.model_validate(read_json(path))
    except ValidationError as error:
        raise FileError(f"{path}: {explain(error)}") from error
    facts.learn(PREPROCESSOR, size=_size(told.crop_size if told.do_center_crop else told.size))
    # MobileViT's processor alone swaps the channels by default, and never normalises.
    mobilevit = "MobileViT" in f"{told.image_processor_type}{told.feature_extractor_type}"
    flips = (told.do_flip_channel_order, told.do_flip_channels, mobilevit)
    facts.learn(PREPROCESSOR, order="bgr" if next(f for f in flips if f is not None) else "rgb")
    mean, std = (
        (0.0, 1.0) if told.do_normalize is False or mobilevit else (told.image_mean, told.image_std)
    )
    if mean is not None and std is not None and facts.values.get("modality") != "depth":
        scale = 255 * (told.rescale_factor if told.do_rescale else 1)
        facts.learn(PREPROCESSOR, mean=_scaled(mean, scale), std=_scaled(std, scale))


def classes_in(text: str) -> list[str] | None:
    """From JSON, YAML, or a Python list or dict as exporters print it."""
    try:
        content = yaml_value(text)
    except ValueError:
        return None
    if isinstance(content, dict):
        keys = (key for key in ("id2label", "names", "classes") if key in content)
        content = content.get(next(keys, None), content)
    return _names(content)


def _names(content: object) -> list[str] | None:
    """None for the placeholders of a model that was never given names."""
    if isinstance(content, dict):
        by_id = {str(key): name for key, name in content.items()}
        content = [by_id.get(str(number)) for number in range(len(by_id))]
    if not isinstance(content, list) or not all(isinstance(name, str) for name in content):
        return None
    if all(re.fullmatch("LABEL_[0-9]+", name) for name in content):
        return None
    return numbered_apart(content)


def _scaled(values: float | tuple[float, ...], scale: float) -> tuple[float, ...]:
    return tuple(round(v / scale, 8) for v in (values if isinstance(values, tuple) else (values,)))


def _size(extent: _Extent) -> Size | None:
    """Where only the shorter side is given, that of a 4:3 camera."""
    if not isinstance(extent, dict):
        return (extent, extent) if isinstance(extent, int) else extent and (extent[1], extent[0])
    if (width := extent.get("width")) and (height := extent.get("height")):
        return width, height
    if side := extent.get("shortest_edge"):
        return _MULTIPLE * max(round(side * 4 / 3 / _MULTIPLE), 1), side
    return None
