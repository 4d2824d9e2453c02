"""Accuracy of a rig on a labelled split, through the live pipeline and kernel but without DDS."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from seg_fusion_ros.data.sources import open_split
from seg_fusion_ros.data.split import label_table
from seg_fusion_ros.experts.classes import class_order
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.rule import Rule
from seg_fusion_ros.fusion.sampling import on_one_grid
from seg_fusion_ros.fusion.statistics import Statistics
from seg_fusion_ros.metrics import confusion, mean_iou
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.picture import size_of


def measure(rig_name: str, source: str) -> dict[str, Any]:
    rig, kernel = load_rig(rig_name), open_kernel("cpu")
    names, classes = rig.expert_names, [entry.name for entry in rig.classes()]
    modalities = [rig.camera_of(name).modality for name in names]
    split = open_split(source, modalities, labelled=True)
    truth_ids = label_table(source, split.classes, rig.classes(), "the rig")
    experts = [Expert(rig.folder_of(name), rig.card_of(name)) for name in names]
    orders = [class_order(expert.card.class_names, classes) for expert in experts]
    statistics = [
        Statistics.of(expert.card.calibration, order) if expert.card.calibration else None
        for expert, order in zip(experts, orders, strict=True)
    ]

    @cache
    def rule(method: str, used: Sequence[int], members: Sequence[int]) -> Rule:
        return METHODS[method].rule([statistics[used[i]] for i in members], len(classes))

    setups: dict[str, tuple[str, tuple[int, ...]]] = {}
    for index, name in enumerate(names):
        setups[name] = ("average", (index,))
        setups[f"dirichlet, only {name} live"] = ("dirichlet", (index,))
    setups |= {method: (method, tuple(range(len(names)))) for method in METHODS}
    counts = {title: np.zeros((len(classes), len(classes) + 1), np.int64) for title in setups}
    for index in range(len(split)):
        sample = split.read(index)
        assert sample.labels is not None
        truth = truth_ids.take(sample.labels)
        tensors = [
            expert.infer([sample.pictures[modality]]).take(order, axis=2)
            for expert, modality, order in zip(experts, modalities, orders, strict=True)
        ]
        for title, (method, used) in setups.items():
            chosen = on_one_grid([tensors[i] for i in used])
            labels, _ = kernel.fuse(chosen, partial(rule, method, used), size_of(truth))
            counts[title] += confusion(truth, labels, len(classes))
    scores = {title: round(mean_iou(table), 1) for title, table in counts.items()}
    return {"source": split.name, "frames": len(split), "miou": scores}
