"""What a calibration stores, in a card or for a whole rig."""

from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

from pydantic import Field

from seg_fusion_ros.schema import AnyCase, Schema
from seg_fusion_ros.sensors.fingerprints import PATTERN
from seg_fusion_ros.sensors.health import PictureLimits

Sha256 = Annotated[str, AnyCase, Field(pattern="^[0-9a-f]{64}$")]
PerClass = tuple[Annotated[float, Field(ge=-1e3, le=1e3)], ...]
Fingerprints = tuple[Annotated[str, AnyCase, Field(pattern=PATTERN)], ...]
"""Of the calibration pictures, so that testing on them is noticed."""

Number = TypeVar("Number", int, float)

MAX_FINGERPRINTS = 2000
RECALIBRATE = "delete the calibration and run seg-fusion calibrate"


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
    """Pixel counts. Rows are ground truth, columns are the expert's answer."""
    dirichlet: Dirichlet
    pool: Pool | None = None
    confidence: dict[str, Confidence] = Field(default_factory=dict)
    """By method, for this expert alone."""
    picture_limits: tuple[PictureLimits, ...] = ()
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
