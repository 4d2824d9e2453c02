"""The recipe: all that decides what a training run gives, other than the data."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, RootModel, ValidationError, model_validator

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.folders import recipes_folder
from seg_fusion_ros.files.yaml import read_yaml, typed_path, yaml_value
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.schema import AnyCase, Schema, Version, explain
from seg_fusion_ros.sensors.image import Size, parse_size

MIN_SIDE, _MAX_SIDE = 48, 2048
_DEFAULT_NETWORK = "light"
_LENGTHS = {"steps", "epochs"}

Share = Annotated[float, Field(ge=0, le=1)]
Zoom = Annotated[float, Field(ge=0.5, le=4)]
Count = Annotated[int, Field(ge=1, le=10**8)]


class OptimiserSettings(Schema):
    kind: Annotated[Literal["adamw", "sgd", "rmsprop"], AnyCase]
    rate: Annotated[float, Field(gt=0, le=10)]
    backbone_share: Share = 1.0
    """The backbone's share of the rate."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """AdamW's first beta, and RMSProp's decay."""
    weight_decay: Share = 0.0


class Schedule(Schema):
    kind: Annotated[Literal["cosine", "exponential"], AnyCase] = "cosine"
    warm_up: Share = 0.0
    decay: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Per epoch, where it is exponential."""


class LossSettings(Schema):
    class_weight_power: Annotated[float, Field(ge=0, le=2)] = 0.0
    """A class weighs (1 / ln(1.02 + frequency)) to this power."""
    soft_iou: Annotated[float, Field(ge=0, le=100)] = 0.0


class Augmentation(Schema):
    mirror: Share = 0.5
    zoom: tuple[Zoom, Zoom] = (1.0, 1.0)
    shift: Share = 0.0
    roll_deg: Annotated[float, Field(ge=0, le=180)] = 0.0
    window: Share = 0.0
    """Train on squares of this share of the shorter side. 0 is the whole frame."""
    whole_from: Share = 0.9
    """The share of the run after which there are no more windows."""
    sensor: bool = False
    """Vary colours, the thermal response and the scale of depth."""
    holes: Share = 0.5
    noise: Share = 0.0
    paste: Share = 0.0


def _size(text: str) -> str:
    return "{}x{}".format(*parse_size(text, MIN_SIDE, _MAX_SIDE))


class Recipe(Schema):
    version: Version = 1
    network: Annotated[str, AnyCase]
    backbone: str
    pretrained: bool = True
    settings: dict[str, Any] = Field(default_factory=dict)
    size: Annotated[str, AnyCase, AfterValidator(_size)]
    batch: Annotated[int, Field(ge=1, le=4096)]
    """Summed over all the processes."""
    steps: Count | None = None
    epochs: Count | None = None
    validations: Annotated[int, Field(ge=1, le=1000)] = 8
    seed: Annotated[int, Field(ge=0, le=2**32)] = 0
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float16"], AnyCase] = "auto"
    optimiser: OptimiserSettings
    schedule: Schedule = Schedule()
    loss: LossSettings = LossSettings()
    augmentation: Augmentation = Augmentation()
    abstain: bool = True
    """Whether a depth expert leaves holes to the others, or learns to label them."""
    packed: bool = False
    """Export large 1x1 kernels in 8 bits."""

    @property
    def input_size(self) -> Size:
        return parse_size(self.size)

    @property
    def largest_size(self) -> Size:
        """The largest image that augmentation can make use of."""
        zoom, (width, height) = max(self.augmentation.zoom[1], 1), self.input_size
        return round(width * zoom), round(height * zoom)

    def steps_for(self, frames: int) -> int:
        return self.steps or math.ceil((self.epochs or 1) * frames / self.batch)

    def network_settings(self) -> Schema:
        return NETWORKS[self.network].Settings.model_validate(self.settings)

    @model_validator(mode="after")
    def _is_consistent(self) -> "Recipe":
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        if self.augmentation.zoom[0] > self.augmentation.zoom[1]:
            raise ValueError("augmentation.zoom: give the smaller first")
        try:
            self.network_settings()
        except ValidationError as error:
            raise ValueError(f"settings: {explain(error)}") from error
        return self


def load_recipe(
    network: str | None,
    file: str | None = None,
    changes: Sequence[str] = (),
    flags: Mapping[str, object] | None = None,
    from_base: dict[str, Any] | None = None,
) -> Recipe:
    """The network's recipe, changed by `from_base`, then the file, `changes` and `flags`."""
    layers = [("--from", from_base)] if from_base else []
    if file is not None:
        layers.append((file, read_yaml(_recipe_path(file), RootModel[dict[str, Any]]).root))
    layers += [(f"--set {change}", _parse(change)) for change in changes]
    layers += [(f"--{key}", {key: value}) for key, value in (flags or {}).items()]
    given = [network, *(layer.get("network") for _, layer in layers)]
    names = list(dict.fromkeys(str(name).strip().lower() for name in given if name))
    if len(names) > 1:
        raise SetupError(f"the network is given as both {names[0]} and {names[1]}; choose one")
    if (name := next(iter(names), _DEFAULT_NETWORK)) not in NETWORKS:
        raise SetupError(f"the network {name!r:.60} is not one of {', '.join(NETWORKS)}")

    recipe = read_yaml(recipes_folder() / f"{name}.yaml", Recipe)
    for origin, layer in layers:
        content = recipe.model_dump(exclude=_LENGTHS if _LENGTHS & layer.keys() else None)
        try:
            recipe = Recipe.model_validate(_merged(content, layer))
        except ValidationError as error:
            raise SetupError(f"{origin:.200}: {explain(error)}") from error
    return recipe.model_copy(update={"settings": recipe.network_settings().model_dump()})


def _recipe_path(file: str) -> Path:
    for path in (typed_path(file), recipes_folder() / f"{file.lower()}.yaml"):
        if path.is_file():
            return path
    raise FileError(f"{file}: no such recipe; give a file or one of {', '.join(NETWORKS)}")


def _parse(change: str) -> dict[str, Any]:
    key, _, text = change.partition("=")
    try:
        if not key.strip() or (value := yaml_value(text)) is None:
            raise ValueError("write it as KEY=VALUE, such as optimiser.rate=0.001")
    except ValueError as error:
        raise SetupError(f"--set {change!r:.80}: {error}") from error
    first, *inner = key.strip().split(".")
    for part in reversed(inner):
        value = {part: value}
    return {first: value}


def _merged(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
        elif value is not None:
            merged[key] = value
    return merged
