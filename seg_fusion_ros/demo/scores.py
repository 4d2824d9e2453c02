"""Scores the labels that arrived against the published ground truth, and reports the scores."""

import json
import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.table import Table
from rich.text import Text

from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.files.writing import replacing
from seg_fusion_ros.fusion.job import fuse_alone
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.reception import read_tensor
from seg_fusion_ros.fusion.registration import Registration
from seg_fusion_ros.metrics import confusion, mean_iou
from seg_fusion_ros.names import CAMERA_INFO, GROUND_TRUTH, expert_topic
from seg_fusion_ros.nodes.observers import ReceivedFrame
from seg_fusion_ros.recording.messages import sample_messages
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.decoding import unpack
from seg_fusion_ros.sensors.geometry import GeometryError, View
from seg_fusion_ros.sensors.image import resize_nearest, size_of

_FUSED = "labels topic"


@dataclass
class PhaseScore:
    title: str
    played: int = 0
    latencies_ms: list[float] = field(default_factory=list)
    setups: Counter[tuple[str, str]] = field(default_factory=Counter)
    counts: dict[str, NDArray[np.int64]] = field(default_factory=dict)

    @property
    def usual_setup(self) -> tuple[str, str]:
        """The method and experts that most frames named."""
        return self.setups.most_common(1)[0][0] if self.setups else ("", "")

    @property
    def latency_ms(self) -> float | None:
        return round(statistics.median(self.latencies_ms), 1) if self.latencies_ms else None

    def miou(self, name: str) -> float | None:
        score = mean_iou(self.counts[name]) if name in self.counts else math.nan
        return None if math.isnan(score) else round(score, 2)


class PhaseScorer:
    def __init__(self, rig: Rig, sample: Sample) -> None:
        """The sample gives the cameras' lenses. Each expert alone is warped by the rig's plane."""
        names = rig.class_names()
        self._classes = len(names)
        self._mappings = {name: rig.mapping_of(name) for name in rig.expert_names}
        tensors = [expert_topic(name, "probabilities") for name in rig.expert_names]
        self.topics = ["labels", GROUND_TRUTH, *tensors]
        """What a frame must hold to be scored in full."""
        self._registrations = _registrations(rig, sample)
        self._kernel = open_kernel("cpu")

    def add(self, score: PhaseScore, seen: ReceivedFrame) -> None:
        """Each expert alone is scored on the frames that have labels, so the figures compare."""
        score.played += 1
        if seen.labels_at_ns is None:
            return
        score.latencies_ms.append((seen.labels_at_ns - seen.stamp_ns) / 1e6)
        if seen.status:
            score.setups[seen.status["method"], seen.status["experts"]] += 1
        if GROUND_TRUTH not in seen.images:
            return
        truth = unpack(seen.images[GROUND_TRUTH], np.uint8, 1)[:, :, 0]
        size = size_of(truth)
        predictions = {_FUSED: resize_nearest(unpack(seen.images["labels"], np.uint8, 1), size)}
        for name, mapping in self._mappings.items():
            if (image := seen.images.get(expert_topic(name, "probabilities"))) is not None:
                tensor = mapping.to_rig_classes(read_tensor(image, mapping.own_classes))
                tensors = self._registrations[name].tensors([tensor])
                predictions[name], _ = fuse_alone(self._kernel, tensors[0], mapping, size)
        for name, labels in predictions.items():
            counts = confusion(truth, labels, self._classes)
            score.counts[name] = score.counts.get(name, 0) + counts


def score_table(scores: list[PhaseScore], experts: list[str], footer: str = "") -> Table:
    grid = Table(box=box.SIMPLE_HEAD, caption=Text(footer), pad_edge=False, collapse_padding=True)
    for heading in ("phase", "method", "experts"):
        grid.add_column(heading, overflow="fold")
    for heading in ("frames", "delay\nms", "fused\nmIoU", *(f"{name}\nalone" for name in experts)):
        grid.add_column(heading, justify="right", no_wrap=True)
    for score in scores:
        figures = [score.latency_ms, *map(score.miou, [_FUSED, *experts])]
        grid.add_row(
            Text(score.title),
            *(text.replace(",", " ") for text in score.usual_setup),
            f"{len(score.latencies_ms)}/{score.played}",
            *("-" if figure is None else f"{figure:.1f}" for figure in figures),
        )
    return grid


def headline(first: PhaseScore, experts: list[str], synthetic: bool) -> str:
    if not first.latencies_ms:
        return "No labels came within half a second of their frame, so none were scored."
    if (fused := first.miou(_FUSED)) is None:
        return "The source has no labels, so there is no accuracy to report."
    alone = ", ".join(f"{name} {miou:.1f}" for name in experts if (miou := first.miou(name)))
    return (
        f"mIoU on the labels topic with every expert live: {fused:.1f} (alone: {alone}), "
        f"over {len(first.latencies_ms)} {'synthetic ' if synthetic else ''}frames"
    )


def write_summary(path: Path, source: str, scores: list[PhaseScore], experts: list[str]) -> None:
    phases = [
        {
            "phase": score.title,
            "method": score.usual_setup[0],
            "experts": score.usual_setup[1],
            "frames_played": score.played,
            "frames_labelled": len(score.latencies_ms),
            "latency_ms": score.latency_ms,
            "miou": score.miou(_FUSED),
            "expert_miou": {name: score.miou(name) for name in experts},
        }
        for score in scores
    ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"version": 1, "source": source, "phases": phases}, indent=2))


def _registrations(rig: Rig, sample: Sample) -> dict[str, Registration]:
    geometry, views, cameras = rig.geometry(), {}, list(rig.cameras.values())
    for recorded in sample_messages(sample, cameras, 0):
        if recorded.kind == CAMERA_INFO:
            info = recorded.message
            geometry.on_info(recorded.topic, info)
            for topic in (c.topic for c in cameras if c.info_topic == recorded.topic):
                views[topic] = View(topic, (info.width, info.height), info.header.frame_id)
                geometry.see(views[topic])
    target, plane_m = views[rig.reference_camera.topic], rig.file.fusion.plane_distance_m
    try:
        pairs = {
            n: geometry.relate(views[rig.cameras_of(n)[0].topic], target) for n in rig.expert_names
        }
    except GeometryError as error:
        raise SetupError(f"{rig.path}: its cameras cannot be registered: {error}") from error
    return {name: Registration((pair,), None, plane_m) for name, pair in pairs.items()}
