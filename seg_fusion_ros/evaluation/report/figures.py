"""The content of report.json. Scores and shares are in percent."""

from pydantic import BaseModel


class Gain(BaseModel):
    """A difference in mIoU on the same frames, with its 95% interval if there are enough."""

    gain: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{self.low:+.1f}, {self.high:+.1f}]"
        return f"{self.gain:+.1f}{interval}".replace("-0.0", "+0.0")


class Result(BaseModel):
    miou: float
    macc: float
    mean_precision: float
    ece: float | None
    """None if it labelled no pixel."""
    foreground_ece: float | None
    """Over the pixels given another class than the background, where the rig has one."""
    log_loss: float
    """In nats per pixel."""
    iou: dict[str, float | None]
    """None for a class that the ground truth lacks."""
    over_best_expert: Gain
    conditions: dict[str, float]
    """mIoU by day and by night, where the frames' names tell."""


class CameraFigures(BaseModel):
    topic: str
    frames: int
    rate_hz: float | None
    network_runs: int
    states: dict[str, float]
    """The share of the replayed frames in each state. `fused` is its availability."""
    mean_weight: float | None


class FaultFigures(BaseModel):
    fault: str
    frames: int
    states: dict[str, float]
    left_out_after_s: float | None
    back_after_s: float | None
    availability: float | None
    worst_latency_ms: float
    miou: dict[str, float]
    """Over the labelled frames during the fault."""
    best_other_expert: str | None


class Span(BaseModel):
    state: str
    start_s: float
    end_s: float


class Report(BaseModel):
    version: int = 1
    source: str
    rig: str
    frames: int
    """The labelled frames, or without ground truth all that were replayed."""
    labelled_frames: int
    replayed_frames: int
    partial: bool
    folds: int | None
    calibration_frames_tested: int
    advice: list[str]
    notes: list[str]
    results: dict[str, Result]
    """By expert and by method."""
    best_expert: str | None
    auto_over: dict[str, Gain]
    """By method."""
    subsets: dict[str, Result]
    """`auto` with only these experts live, by their names joined with +."""
    worth: dict[str, Gain]
    """By expert: `auto` with it over `auto` without it."""
    methods_in_use: dict[str, float]
    availability: dict[str, float]
    """The share of the replayed frames that have labels."""
    agreement: dict[str, dict[str, float]]
    """The share of pixels with the same label, of those that both label."""
    cameras: dict[str, CameraFigures]
    faults: list[FaultFigures]
    timeline: dict[str, list[Span]]
