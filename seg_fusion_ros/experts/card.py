"""The card: everything about an expert except its weights, with its calibration."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.classes import MAX_CLASSES, SemanticClass, distinct
from seg_fusion_ros.files.yaml import check_json_size, read_yaml
from seg_fusion_ros.schema import AnyCase, Schema, Version2, explain
from seg_fusion_ros.sensors.health import ImageLimits
from seg_fusion_ros.sensors.image import MAX_SIDE, PATTERN, Size

Sha256 = Annotated[str, AnyCase, Field(pattern="^[0-9a-f]{64}$")]
PerClass = tuple[Annotated[float, Field(ge=-1e3, le=1e3)], ...]
Fingerprints = tuple[Annotated[str, AnyCase, Field(pattern=PATTERN)], ...]
"""Of the calibration images, so that testing on them is noticed."""

Number = TypeVar("Number", int, float)

MAX_FINGERPRINTS = 2000
RECALIBRATE = "delete the calibration and run seg-fusion calibrate"
CARD_FILE = "card.yaml"
WEIGHTS_FILE = "model.onnx"
MAX_INPUTS = 4
EVENLY = -1
_FEW_PIXELS = 1000

Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Layout = Annotated[Literal["nchw", "nhwc"], AnyCase]
Margin = Annotated[float, Field(ge=0, le=0.45)]


class Dirichlet(Schema):
    beta: Annotated[float, Field(ge=0, lt=1)]
    delta: Annotated[float, Field(ge=0)]
    alpha: tuple[tuple[Annotated[float, Field(ge=1e-6, le=1e6)], ...], ...]
    """Row k holds the concentrations of the expert's output where the true class is k."""


class Pool(Schema):
    """The score of class k is bias[k] + the sum over experts i of weights[i][k] ln p_ik."""

    weights: tuple[PerClass, ...]
    bias: PerClass

    def in_order(self, order: Sequence[int]) -> "Pool":
        rows = [_terms_in_order(row, order) for row in (*self.weights, self.bias)]
        return Pool(weights=tuple(rows[:-1]), bias=rows[-1])


class Confidence(Schema):
    """The calibrated distribution is softmax(score / temperature + bias). Labels do not use it."""

    temperature: Annotated[float, Field(ge=1e-3, le=1e6)]
    bias: tuple[Annotated[float, Field(ge=-15, le=15)], ...]

    def in_order(self, order: Sequence[int]) -> "Confidence":
        return Confidence(temperature=self.temperature, bias=_terms_in_order(self.bias, order))


def _terms_in_order(terms: Sequence[float], order: Sequence[int]) -> tuple[float, ...]:
    """A negative place stands for a class without terms, which takes the mean."""
    mean = round(sum(terms) / len(terms), 4)
    return tuple(terms[k] if k >= 0 else mean for k in order)


def check_tables(
    pool: Pool | None, confidence: dict[str, Confidence], experts: int, classes: int
) -> None:
    rows = [entry.bias for entry in confidence.values()]
    rows += [*pool.weights, pool.bias] if pool else []
    if any(len(row) != classes for row in rows) or (pool and len(pool.weights) != experts):
        raise ValueError(f"a pool or confidence is not for {classes} classes; {RECALIBRATE}")


class Calibration(Schema):
    weights_sha256: Sha256
    source: str
    frames: Annotated[int, Field(ge=1)]
    confusion: tuple[tuple[Annotated[int, Field(ge=0, le=2**53)], ...], ...]
    """Pixel counts. Rows are ground truth, columns are the expert's prediction."""
    dirichlet: Dirichlet
    pool: Pool | None = None
    confidence: dict[str, Confidence] = Field(default_factory=dict)
    """By method, for this expert alone."""
    picture_limits: tuple[ImageLimits, ...] = ()
    """One per input, or none for the defaults."""
    fingerprints: Fingerprints = ()

    def in_order(self, order: Sequence[int]) -> "Calibration":
        """With its class order[k] as class k."""

        def reordered(table: Sequence[Sequence[Number]]) -> tuple[tuple[Number, ...], ...]:
            return tuple(tuple(table[row][column] for column in order) for row in order)

        alpha = reordered(self.dirichlet.alpha)
        tables = {
            "confusion": reordered(self.confusion),
            "dirichlet": self.dirichlet.model_copy(update={"alpha": alpha}),
            "pool": self.pool and self.pool.in_order(order),
            "confidence": {key: entry.in_order(order) for key, entry in self.confidence.items()},
        }
        return self.model_copy(update=tables)


def fingerprint_sample(fingerprints: Iterable[str]) -> tuple[str, ...]:
    """The lowest are an even sample of the frames."""
    return tuple(sorted(set(fingerprints))[:MAX_FINGERPRINTS])


class Crop(Schema):
    """Margins that the network does not see, as fractions of the image."""

    left: Margin = 0.0
    top: Margin = 0.0
    right: Margin = 0.0
    bottom: Margin = 0.0


class _Input(Schema):
    width: Side
    height: Side
    crop: Crop = Crop()
    layout: Layout = "nchw"

    @property
    def size(self) -> Size:
        return self.width, self.height


class RgbInput(_Input):
    """Three channels: (value / 255 - mean) / std, with mean and std in the network's order."""

    modality: Literal["rgb"] = "rgb"
    order: Annotated[Literal["rgb", "bgr"], AnyCase] = "rgb"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)


class _Plane(_Input):
    """With `mean` and `std`, one channel for each of their entries: (value - mean) / std."""

    mean: tuple[float, ...] | None = None
    std: tuple[Positive, ...] | None = None

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> "_Plane":
        if not len(self.mean or ()) == len(self.std or ()) in (0, 1, 3):
            raise ValueError("give mean and std together, with one or three values each")
        return self


class DepthInput(_Plane):
    """The value is metres. By default, the channels are the normal's x and y, and log depth."""

    modality: Literal["depth"] = "depth"
    min_m: Positive = 0.1
    max_m: Positive = 65.0
    typical_m: Positive = 3.0
    focal_ratio: Positive = 0.81
    """Focal length over image width, for a camera without CameraInfo."""
    abstain: bool = True
    """Whether the expert gives no evidence in holes."""


def _rising(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("give the lower count first")
    return window


class ThermalInput(_Plane):
    """The value runs from 0 to 1 over `window`, or else between two percentiles of the image."""

    modality: Literal["thermal"] = "thermal"
    tail_percent: Annotated[float, Field(ge=0, lt=50)] = 0.5
    window: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None
    """In the camera's counts."""


Input = RgbInput | DepthInput | ThermalInput


def _modality_in_any_case(entry: object) -> object:
    if isinstance(entry, dict) and isinstance(entry.get("modality"), str):
        return entry | {"modality": entry["modality"].lower()}
    return entry


TaggedInput = Annotated[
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
    output_name: Annotated[str, Field(max_length=500)] | None = None
    """Which of the network's outputs holds the scores, if not the first."""
    layout: Layout = "nchw"
    shrink: Annotated[int, Field(ge=1, le=64)] = 1
    """The scores are averaged over squares of this side."""
    channels: Annotated[tuple[int, ...], Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    """The class that each output channel adds to, where a rig maps them."""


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
    origin: str | None = None
    """The model that it was imported or fine-tuned from."""
    labels: str | None = None
    """Set where a model made the training labels."""
    fingerprints: Fingerprints | None = None
    """Of its training images, which can neither calibrate nor test it."""


class Card(Schema):
    version: Version2
    inputs: Annotated[tuple[TaggedInput, ...], Field(min_length=1, max_length=MAX_INPUTS)]
    classes: Annotated[tuple[SemanticClass, ...], Field(min_length=2, max_length=MAX_CLASSES)]
    weights: Weights
    dropout: Dropout | None = None
    provenance: Provenance = Provenance()
    calibration: Calibration | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.classes)

    @property
    def digest(self) -> str:
        """What a calibration is bound to: the weights, and any map of their classes."""
        if (channels := self.weights.channels) is None:
            return self.weights.sha256
        mapping = json.dumps([channels, [name.casefold() for name in self.class_names]])
        return hashlib.sha256((self.weights.sha256 + mapping).encode()).hexdigest()

    def recalibrates(self, other: "Card") -> bool:
        """Whether the two differ in nothing but their calibration."""
        return self.model_copy(update={"calibration": other.calibration}) == other

    @property
    def valid_calibration(self) -> Calibration | None:
        """None if it was made for other weights, or with their classes mapped otherwise."""
        bound = self.calibration and self.calibration.weights_sha256 == self.digest
        return self.calibration if bound else None

    def scarce_classes(self) -> str:
        """Those with few calibration pixels, and how many. Empty if there are none."""
        rows = self.valid_calibration.confusion if self.valid_calibration else ()
        pixels = zip(self.class_names, map(sum, rows), strict=False)
        return ", ".join(f"{name} ({count})" for name, count in pixels if count < _FEW_PIXELS)

    @model_validator(mode="after")
    def _tables_fit_the_classes(self) -> "Card":
        count = len(distinct(self.class_names))
        if (channels := self.weights.channels) and set(channels) - {EVENLY} != set(range(count)):
            raise ValueError(f"weights.channels: must hold each class id from 0 to {count - 1}")
        if self.calibration is not None:
            count = count if self.valid_calibration else len(self.calibration.confusion)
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
    try:
        check_json_size(text)
        return Card.model_validate_json(text)
    except ValidationError as error:
        raise MessageError(f"malformed card: {explain(error)}") from error
    except ValueError as error:
        raise MessageError(f"malformed card: {error}") from error


def card_hash(text: str) -> str:
    """The hash by which a heartbeat names the card's JSON, exactly as it was published."""
    return hashlib.sha256(text.encode()).hexdigest()
