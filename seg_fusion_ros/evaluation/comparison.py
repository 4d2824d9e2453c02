"""Replays a recording once, and scores every variant on it."""

import bisect
import heapq
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import IO

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.calibration.calibrator import Calibrated, Calibrator, stored_calibration
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.evaluation.replay import THUMBNAIL_WIDTH, MomentResult, Replay, Setup
from seg_fusion_ros.evaluation.scores import Scorecard, block_of, blocks_for, score_frame
from seg_fusion_ros.evaluation.timeline import Timeline
from seg_fusion_ros.evaluation.variants import Variant
from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.metrics import UNKNOWN, mean_iou
from seg_fusion_ros.recording.faults import Fault
from seg_fusion_ros.recording.index import Moment
from seg_fusion_ros.recording.run import Run
from seg_fusion_ros.sensors.drawing import Rgb, displayable
from seg_fusion_ros.sensors.image import Size, resize_nearest, size_of, width_of

CONDITIONS = ("day", "night")
DEFAULT_LATENCY_S = 0.01
_WORST_FRAMES, _MAX_FOLDS = 6, 20
_AGREEMENT_SIZE = (80, 60)
_CONDITION = re.compile(r"(?<![a-z])(day|night)(?![a-z])|[0-9][-_]?([dn])(?:\.[a-z]+)?$")


@dataclass(frozen=True)
class EvaluationOptions:
    variants: Sequence[Variant]
    faults: Sequence[Fault] = ()
    folds: int | None = None
    latency_s: float = DEFAULT_LATENCY_S

    def __post_init__(self) -> None:
        if self.folds is not None and not 2 <= self.folds <= _MAX_FOLDS:
            raise SetupError(f"folds: {self.folds} is not from 2 to {_MAX_FOLDS}")


@dataclass(frozen=True, order=True)
class WorstFrame:
    wrong_share: float
    time_s: float
    name: str = field(compare=False)
    images: dict[str, Rgb] = field(compare=False)
    labels: dict[str, NDArray[np.uint8]] = field(compare=False)


@dataclass(frozen=True)
class _CalibratedFold:
    start_s: float
    calibrated: Calibrated
    rule_cache: RuleCache
    params: dict[str, ExpertParams]


class Comparison:
    """`timeline` and `engine` are of `auto` with every expert."""

    def __init__(self, run: Run, options: EvaluationOptions, table: IO[str]) -> None:
        """Does all the work, and writes one CSV row per moment to `table`."""
        self.run, self.options = run, options
        self._classes, self._frames = len(run.rig.classes()), len(run.index.labelled)
        self._folds = _cross_calibrate(run, options.folds) if options.folds else []
        self.calibrated = self._folds[0].calibrated if self._folds else stored_calibration(run)
        default = Setup(AUTO, tuple(run.experts))
        self.timeline = Timeline(
            default,
            {name: run.cameras_of(name) for name in run.experts},
            options.faults,
            table,
        )
        blocks = blocks_for(self._frames)
        self.cards = {c.name: Scorecard(self._classes, blocks) for c in options.variants}
        self.available: Counter[str] = Counter()
        self.agreeing: Counter[tuple[str, str]] = Counter()
        self.comparable: Counter[tuple[str, str]] = Counter()
        self.worst: list[WorstFrame] = []
        self._scored = 0

        setups = dict.fromkeys(variant.setup for variant in options.variants)
        kernel = open_kernel(run.rig.file.fusion.device, run.rig.file.fusion.gpu_kernel)
        self.replay = Replay(
            run, self.calibrated, setups, kernel, options.latency_s, options.faults
        )
        self.engine = self.replay.engines[default]
        with closing(self.replay.results()) as results:
            for result in results:
                self._add(result)

    def calibration_at(self, moment: Moment) -> Calibrated:
        return self._fold_at(moment).calibrated if self._folds else self.calibrated

    def _fold_at(self, moment: Moment) -> _CalibratedFold:
        after = bisect.bisect_right(self._folds, moment.time_s, key=lambda fold: fold.start_s)
        return self._folds[max(after - 1, 0)]

    def _add(self, result: MomentResult) -> None:
        labels, everyone = result.moment.labels, self.options.variants
        self.available.update(c.name for c in everyone if result.jobs[c.setup])
        shown = [c for c in everyone if c.kind != "subset"]
        if labels:
            frames, mious = self._score(result)
        else:
            frames, mious = {c.name: self._fuse(c, result, _AGREEMENT_SIZE) for c in shown}, {}
        self._compare({c.name: frame.labels for c in shown if (frame := frames[c.name])})
        self.timeline.add(result, {c.name: mious.get(c.name) for c in shown})

    def _fuse(self, variant: Variant, result: MomentResult, size: Size) -> FusedFrame | None:
        if (timed := result.jobs[variant.setup]) is None:
            return None
        job = replace(timed.job, view=replace(timed.job.view, size=size))
        if variant.adapt:
            job = variant.adapt(job)
        elif self._folds:
            fold = self._fold_at(result.moment)
            experts = tuple(fold.params[name] for name in job.experts)
            job = replace(job, rule_set=fold.rule_cache.rule_set(job.rule_set.method, experts))
        return self.replay.engines[variant.setup].fuse(job)

    def _compare(self, labels: dict[str, NDArray[np.uint8]]) -> None:
        small = {name: resize_nearest(image, _AGREEMENT_SIZE) for name, image in labels.items()}
        for one, other in combinations(small, 2):
            known = (small[one] != UNKNOWN) & (small[other] != UNKNOWN)
            self.comparable[one, other] += int(np.count_nonzero(known))
            self.agreeing[one, other] += int(np.count_nonzero(known & (small[one] == small[other])))

    def _score(self, result: MomentResult) -> tuple[dict[str, FusedFrame | None], dict[str, float]]:
        moment = result.moment
        assert moment.labels is not None
        truth = self.run.index.labels.read(moment.labels)
        groups = {str(fault) for fault in self.options.faults if fault.is_on(moment.time_s)}
        groups.update(filter(None, [condition_of(moment.labels.name)]))
        block, self._scored = block_of(self._scored, self._frames), self._scored + 1
        frames, mious, wrong_share = {}, {}, None
        for variant in self.options.variants:
            name = variant.name
            frames[name] = frame = self._fuse(variant, result, moment.labels.size)
            score = score_frame(frame, truth, self._classes)
            self.cards[name].add(score, block, groups)
            if not math.isnan(miou := mean_iou(score.counts)):
                mious[name] = miou
                if name == AUTO:
                    wrong_share = float(1 - np.trace(score.counts) / score.counts.sum())
        if wrong_share is not None:
            self._keep_if_worst(wrong_share, result, truth, frames)
        return frames, mious

    def _keep_if_worst(
        self,
        wrong_share: float,
        result: MomentResult,
        truth: NDArray[np.uint8],
        frames: dict[str, FusedFrame | None],
    ) -> None:
        if len(self.worst) == _WORST_FRAMES and wrong_share <= self.worst[0].wrong_share:
            return
        size, nothing = width_of(size_of(truth), THUMBNAIL_WIDTH), np.full_like(truth, UNKNOWN)
        shown = {name: frames[name] for name in (*result.experts, AUTO)}
        labels = {name: frame.labels if frame else nothing for name, frame in shown.items()}
        outputs = {name: one.output for name, one in result.experts.items() if one and one.output}
        images = {
            name: displayable(output.image, width_of(output.view.size, THUMBNAIL_WIDTH))
            for name, output in outputs.items()
            if output.image
        }
        small = {
            n: resize_nearest(one, size) for n, one in (labels | {"ground truth": truth}).items()
        }
        name = result.moment.labels.name if result.moment.labels else ""
        heapq.heappush(
            self.worst, WorstFrame(wrong_share, result.moment.time_s, name, images, small)
        )
        if len(self.worst) > _WORST_FRAMES:
            heapq.heappop(self.worst)


def condition_of(name: str) -> str | None:
    """From a word in a frame's name, or from a D or N after its number, as in MFNet."""
    if not (match := _CONDITION.search(name.lower())):
        return None
    return CONDITIONS[(match[1] or match[2]).startswith("n")]


def _cross_calibrate(run: Run, count: int) -> list[_CalibratedFold]:
    """Each run of frames is tested under a calibration made from all the others."""
    run.require_labels(f"--folds {count}", count)
    calibrator, labelled, folds = Calibrator(run), run.index.labelled, []
    for number in range(count):
        start, end = (len(labelled) * edge // count for edge in (number, number + 1))
        made = calibrator.fit(labelled[:start] + labelled[end:], f"fold {number + 1} of {count}")
        rule_cache = RuleCache(run.rig.class_names(), made.joint)
        folds.append(
            _CalibratedFold(labelled[start].time_s, made, rule_cache, run.params(made.cards))
        )
    return folds
