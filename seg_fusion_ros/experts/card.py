"""The card: everything about an expert except its weights."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.calibration import RECALIBRATE, Calibration, Sha256, check_tables
from seg_fusion_ros.experts.classes import MAX_CLASSES, SemanticClass, distinct
from seg_fusion_ros.files import MAX_YAML_BYTES, read_yaml
from seg_fusion_ros.schema import AnyCase, Schema, Version, explain
from seg_fusion_ros.sensors.picture import MAX_SIDE, Size

CARD_FILE = "card.yaml"
WEIGHTS_FILE = "model.onnx"
MAX_INPUTS = 4
_FEW_PIXELS = 1000

Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Margin = Annotated[float, Field(ge=0, le=0.45)]


class Crop(Schema):
    """Margins that the network does not see, as fractions of the picture."""

    left: Margin = 0.0
    top: Margin = 0.0
    right: Margin = 0.0
    bottom: Margin = 0.0


class _Input(Schema):
    width: Side
    height: Side
    crop: Crop = Crop()

    @property
    def size(self) -> Size:
        return self.width, self.height


class RgbInput(_Input):
    """Three channels: (value / 255 - mean) / std, with mean and std in the network's order."""

    modality: Literal["rgb"] = "rgb"
    order: Annotated[Literal["rgb", "bgr"], AnyCase] = "rgb"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)


class DepthInput(_Input):
    """Three channels: the surface normal's x and y, and log depth."""

    modality: Literal["depth"] = "depth"
    min_m: Positive = 0.1
    max_m: Positive = 65.0
    typical_m: Positive = 3.0
    focal_ratio: Positive = 0.81
    """Focal length over picture width, for a camera without CameraInfo."""
    abstain: bool = True
    """Whether the expert gives no evidence in holes."""


class ThermalInput(_Input):
    """One channel: each picture stretched between two of its own percentiles."""

    modality: Literal["thermal"] = "thermal"
    tail_percent: Annotated[float, Field(ge=0, lt=50)] = 0.5


Input = RgbInput | DepthInput | ThermalInput


def _modality_in_any_case(entry: object) -> object:
    if isinstance(entry, dict) and isinstance(entry.get("modality"), str):
        return entry | {"modality": entry["modality"].lower()}
    return entry


_TaggedInput = Annotated[
    Input, Field(discriminator="modality"), BeforeValidator(_modality_in_any_case)
]


def _bare_file_name(name: str) -> str:
    if "/" in name or not name.isprintable():
        raise ValueError("must name a file beside the card, without a folder")
    return name


class Weights(Schema):
    file: Annotated[str, Field(max_length=200), AfterValidator(_bare_file_name)] = WEIGHTS_FILE
    sha256: Sha256
    output: Annotated[Literal["logits", "probabilities"], AnyCase] = "logits"


class Dropout(Schema):
    """The network takes dropout factors as a last input, and gives a variance as second output."""

    rate: Annotated[float, Field(gt=0, le=0.9)]
    samples: Annotated[int, Field(ge=2, le=100)]


class Provenance(Schema):
    network: str | None = None
    backbone: str | None = None
    dataset: str | None = None
    frames: int | None = None
    credit: str | None = None
    command: str | None = None


class Card(Schema):
    version: Version
    inputs: Annotated[tuple[_TaggedInput, ...], Field(min_length=1, max_length=MAX_INPUTS)]
    classes: Annotated[tuple[SemanticClass, ...], Field(min_length=2, max_length=MAX_CLASSES)]
    weights: Weights
    dropout: Dropout | None = None
    provenance: Provenance = Provenance()
    calibration: Calibration | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.classes)

    @property
    def valid_calibration(self) -> Calibration | None:
        """None if it was made for other weights."""
        bound = self.calibration and self.calibration.weights_sha256 == self.weights.sha256
        return self.calibration if bound else None

    def scarce_classes(self) -> str:
        """Those with few calibration pixels, and how many. Empty if there are none."""
        rows = self.calibration.confusion if self.calibration else ()
        pixels = zip(self.class_names, map(sum, rows), strict=False)
        return ", ".join(f"{name} ({count})" for name, count in pixels if count < _FEW_PIXELS)

    @model_validator(mode="after")
    def _tables_fit_the_classes(self) -> "Card":
        count = len(distinct(self.class_names))
        if self.calibration is not None:
            check_tables(self.calibration.pool, self.calibration.confidence, 1, count)
            confusion, alpha = self.calibration.confusion, self.calibration.dirichlet.alpha
            for key, table in (("confusion", confusion), ("dirichlet.alpha", alpha)):
                if len(table) != count or any(len(row) != count for row in table):
                    raise ValueError(f"calibration.{key}: is not {count} x {count}; {RECALIBRATE}")
            if len(self.calibration.picture_limits) not in (0, len(self.inputs)):
                raise ValueError(f"calibration.picture_limits: needs one per input; {RECALIBRATE}")
            if not any(map(any, confusion)):
                raise ValueError(f"calibration.confusion: counts no pixel; {RECALIBRATE}")
        return self


def read_card(folder: Path) -> Card:
    return read_yaml(folder / CARD_FILE, Card)


def card_to_json(card: Card) -> str:
    return card.model_dump_json(exclude_none=True)


def card_from_json(text: str) -> Card:
    if len(text) > MAX_YAML_BYTES:
        raise MessageError(f"malformed card: it is over {MAX_YAML_BYTES >> 20} MiB")
    try:
        return Card.model_validate_json(text)
    except ValidationError as error:
        raise MessageError(f"malformed card: {explain(error)}") from error


def card_hash(text: str) -> str:
    """The hash by which a heartbeat names the card's JSON, exactly as it was published."""
    return hashlib.sha256(text.encode()).hexdigest()
