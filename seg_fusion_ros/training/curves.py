"""A run's history, as a table and as an image."""

import csv
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from seg_fusion_ros.files.writing import replacing
from seg_fusion_ros.training.checkpoint import Step


def write_history(path: Path, history: Sequence[Step]) -> None:
    with replacing(path) as draft, draft.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(Step.model_fields))
        writer.writeheader()
        writer.writerows(entry.model_dump() for entry in history)


def draw_curves(path: Path, history: Sequence[Step]) -> None:
    figure = Figure((11, 3.2), layout="constrained")
    loss, miou, rate = (figure.add_subplot(1, 3, place, xlabel="step") for place in (1, 2, 3))
    steps = [entry.step for entry in history]
    loss.plot(steps, [entry.loss - entry.own_loss for entry in history], label="segmentation")
    if any(entry.own_loss for entry in history):
        loss.plot(steps, [entry.own_loss for entry in history], label="the network's own")
        loss.legend()
    loss.set(title="Training loss", yscale="log")
    scores = {entry.step: entry.val_miou for entry in history if entry.val_miou is not None}
    miou.plot(list(scores), list(scores.values()), marker="o")
    miou.set(title="mIoU on val, %", xlim=loss.get_xlim())
    rate.plot(steps, [entry.rate for entry in history])
    rate.set(title="Learning rate")
    with replacing(path) as draft:
        figure.savefig(draft)
