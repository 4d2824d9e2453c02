"""Time from images to labels, with the experts run one after another, as in Blum et al."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from benchmarks.papers.study import Table
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AVERAGE, VARIANCE
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.fusion.variance import certainties
from seg_fusion_ros.host import Placement
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.image import size_of

_ROUNDS = 15


def times(rig: Rig, source: str, rows: Mapping[str, Sequence[str]]) -> Table:
    """`rows` gives the experts of each method or expert. The last row is the baseline."""
    modalities = [camera.modality for camera in rig.cameras.values()]
    images = open_split(source, modalities, labelled=True).read(0).images
    experts = {
        n: open_model(rig.folder_of(n), rig.card_of(n), Placement("auto")) for n in rig.expert_names
    }
    classes, kernel = rig.class_names(), open_kernel("auto")
    params = {n: ExpertParams.of(n, e.card, classes, ()) for n, e in experts.items()}
    rule_cache = RuleCache(classes, None)

    def label(method: str, names: Sequence[str]) -> None:
        answers = [
            expert.infer([images[i.modality] for i in expert.card.inputs], None, method == VARIANCE)
            for expert in (experts[name] for name in names)
        ]
        tensors = [answer.tensor for answer in answers]
        variances = [answer.variance for answer in answers if answer.variance is not None]
        size, rules = (
            size_of(tensors[0]),
            rule_cache.rule_set(method, tuple(map(params.__getitem__, names))).rules,
        )
        kernel.fuse(tensors, rules, size, certainties(variances, size) if variances else None)

    works: dict[str, Callable[[], None]] = {
        row: partial(label, AVERAGE if row in experts else row, names)
        for row, names in rows.items()
    }
    samples_ms: dict[str, list[float]] = {row: [] for row in rows}
    for _ in range(1 + _ROUNDS):  # The rows take turns, so that a busy spell touches all alike.
        for row, work in works.items():
            start_s = time.perf_counter()
            work()
            samples_ms[row].append(1000 * (time.perf_counter() - start_s))
    medians_ms = {row: float(np.median(own[1:])) for row, own in samples_ms.items()}
    baseline = list(rows)[-1]
    return {
        r: {"ms": ms, f"x {baseline}": ms / medians_ms[baseline]} for r, ms in medians_ms.items()
    }
