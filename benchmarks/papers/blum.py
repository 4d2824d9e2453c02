"""Tables I to V of Blum et al. 2018."""

from dataclasses import replace
from pathlib import Path

from benchmarks.papers.study import Score, Study, Table
from benchmarks.papers.timing import times
from seg_fusion_ros.datasets.published import WITH_LANES

_AS_PUBLISHED = ("abstain=false", "augmentation.holes=0")  # Its depth experts label every pixel.
_ROWS = ("dirichlet", "bayes", "average", "rgb", "depth")


def table_1(study: Study) -> Table:
    variants = {"": study, ", lane markings": _with_lanes(study)}
    return {
        f"{row}{variant}": score.means("mIoU", "AP")
        for variant, own in variants.items()
        for row, score in _adapnets(own, own).items()
    }


def table_2(study: Study) -> Table:
    return table_3(_with_lanes(study))


def table_3(study: Study) -> Table:
    return table_4(study, study.dataset)


def table_4(study: Study, depth_dataset: str) -> Table:
    scores = _adapnets(study, replace(study, dataset=depth_dataset))
    return {row: score.means("mIoU", "AP") | score.iou for row, score in scores.items()}


def table_5(study: Study) -> Table:
    singles = {name: _expert(study, "fcn", name) for name in ("rgb", "depth")}
    fused = _expert(study, "fusefcn", "rgb,depth")
    methods = ("average", "bayes", "dirichlet", "variance", "auto")
    scores = {"fusefcn": study.alone(fused)}
    scores |= study.scores(study.rig("fcn", singles), [*methods, *singles])

    rows = {"fusefcn": ("fusefcn",), **dict.fromkeys(methods, tuple(singles))}
    everyone = study.rig("timing", singles | {"fusefcn": fused}, calibrated=False)
    timed = times(everyone, f"{study.dataset}/test", rows | {"depth": ("depth",), "rgb": ("rgb",)})
    return {row: score.means("mIoU", "AP") | timed[row] for row, score in scores.items()}


def _with_lanes(study: Study) -> Study:
    return replace(study, dataset=f"{Path(study.dataset).resolve()}{WITH_LANES}")


def _expert(study: Study, network: str, modality: str) -> Path:
    return study.expert(f"{network}-{modality.replace(',', '-')}", network, modality, _AS_PUBLISHED)


def _adapnets(study: Study, depth_study: Study) -> dict[str, Score]:
    """Calibrated and scored on the first study's data, wherever the depth expert learned."""
    experts = {"rgb": _expert(study, "adapnet", "rgb")}
    experts["depth"] = _expert(depth_study, "adapnet", "depth")
    return study.scores(study.rig("adapnet", experts), [*_ROWS, "auto"])
