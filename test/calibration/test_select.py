"""The joint fit and the rules that come from it, on experts whose errors are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from seg_fusion_ros.calibration.cells import Cells
from seg_fusion_ros.calibration.dirichlet import Tally
from seg_fusion_ros.calibration.pool import fit_confidence, fit_pool
from seg_fusion_ros.calibration.select import fit_subsets
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.tensor import from_probabilities
from seg_fusion_ros.files.yaml import read_yaml, write_yaml
from seg_fusion_ros.fusion.joint import JointCalibration, subsets_of
from seg_fusion_ros.fusion.kernels.reference import fuse_cells
from seg_fusion_ros.fusion.methods import METHODS, pooled
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.metrics import mean_iou
from support.builders import NO_WEIGHTS, card, probabilities_of

CLASSES = ("road", "car", "person", "bike")
PRIOR = np.array([0.6, 0.25, 0.1, 0.05])
NAMES = ("rgb", "depth", "useless")


def cells_of(seed, skills=(1.6, 1.2, 0.0), prior=PRIOR, count=12_000, sharpness=2.0):
    """Independent experts. Each one's scores are its true log posterior times `sharpness`."""
    random = np.random.default_rng(seed)
    truth = random.choice(4, count, p=prior)
    evidence = [s * (s * np.eye(4)[truth] + random.normal(size=(count, 4))) for s in skills]
    scores = [e + np.log(PRIOR) if e.any() else random.normal(size=e.shape) for e in evidence]
    outputs = from_probabilities(softmax(sharpness * np.array(scores), axis=2))
    frames = (np.arange(count) * 40 // count).astype(np.int32)
    return Cells(outputs, truth.astype(np.uint8), frames, np.ones(count, np.float32))


def calibrate(cells):
    names = NAMES[: len(cells.outputs)]
    tallies = [Tally.of_cells(cells, index) for index in range(len(names))]
    dirichlets = [tally.dirichlet(0, 0.001) for tally in tallies]
    fits = fit_subsets(names, cells, dirichlets, lambda: None)
    params = tuple(
        ExpertParams(
            name,
            card(classes=CLASSES),
            ClassMapping.whole(4),
            replace(t.statistics(d), pool=f.pool, confidence=f.confidence),
        )
        for name, t, d, f in zip(names, tallies, dirichlets, fits, strict=False)
    )
    hashes = dict.fromkeys(names, NO_WEIGHTS)
    fields = {"source": "", "frames": 40, "classes": CLASSES, "weights_sha256": hashes}
    return params, JointCalibration(version=1, subsets=fits, **fields)


@cache
def usual():
    return calibrate(cells_of(0))


def on_new_cells(method, subset, joint, params=None):
    """mIoU, and the mean confidence less the accuracy, in percent."""
    cells = cells_of(1, count=40_000).of(subset)
    rule = RuleCache(CLASSES, joint).rule_set(method, params or usual()[0]).rules(subset)
    labels = rule.scores(list(cells.outputs)).argmax(axis=1)
    confidence = probabilities_of(rule, list(cells.outputs))[np.arange(len(labels)), labels]
    excess = 100 * (confidence.mean() - (labels == cells.truth).mean())
    return mean_iou(cells.confusion(labels)), excess


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0.5, 1.5), st.floats(0.3, 300))
def test_the_fits_undo_a_known_sharpening(seed, sharpness, temperature):
    cells = cells_of(seed, (1.5,), sharpness=sharpness)
    assert np.mean(fit_pool(cells).weights) == pytest.approx(1 / sharpness, rel=0.15)
    scores = temperature / sharpness * cells.outputs[0].astype(np.float32) / -16
    fitted = fit_confidence(scores, cells)
    assert fitted.temperature == pytest.approx(temperature, rel=0.1)
    assert np.abs(fitted.bias).max() < 0.2


@pytest.mark.parametrize("subset", subsets_of(3))
@pytest.mark.parametrize("method", METHODS)
def test_confidence_matches_accuracy_for_every_method_and_subset(method, subset):
    assert abs(on_new_cells(method, subset, usual()[1])[1]) < 2.5


def test_auto_beats_each_expert_and_a_useless_one_costs_nothing_however_it_was_calibrated():
    joint = usual()[1]
    apart = joint.renamed({"rgb": "rgb", "depth": "depth"})
    alone, pair = (on_new_cells("auto", subset, joint)[0] for subset in [(0,), (0, 1)])
    assert alone >= on_new_cells("average", (0,), None)[0]
    assert pair > alone + 5
    for calibration in (joint, apart):
        assert on_new_cells("auto", (0, 1, 2), calibration)[0] > pair - 0.5
        assert on_new_cells("auto", (0, 2), calibration)[0] > alone - 0.5
    assert on_new_cells("auto", (0, 1), None)[0] > alone + 5
    assert on_new_cells("average", (0, 1, 2), joint)[0] < pair - 3


def test_an_expert_that_is_right_only_in_some_blocks_of_frames_is_not_trusted():
    cells = cells_of(0, (1.6, 2.5))
    for block in (1, 3):  # There it swaps two classes, which no pool can know in advance.
        frames = cells.frame // 8 == block
        cells.outputs[1, frames] = cells.outputs[1, frames][:, [1, 0, 3, 2]]
    lucky = cells.where(~np.isin(cells.frame // 8, (1, 3)))
    assert np.mean(fit_pool(lucky).weights[1]) > 3 * np.mean(fit_pool(cells).weights[1])
    scores = calibrate(cells)[1].subsets[-1].cross_validated_miou
    pool = fit_pool(cells)
    learned = pooled.rule(np.array(pool.weights), np.array(pool.bias)).scores(list(cells.outputs))
    assert scores["pooled"] < mean_iou(cells.confusion(learned.argmax(axis=1))) - 1


def test_auto_takes_another_method_where_cross_validation_proves_it():
    cells = cells_of(0, (2.5,))
    swapped = replace(cells, outputs=np.ascontiguousarray(cells.outputs[:, :, [1, 0, 2, 3]]))
    params, joint = calibrate(swapped)
    assert RuleCache(CLASSES, joint).rule_set("auto", params).title in ("bayes", "dirichlet")


def test_a_choice_of_one_expert_ignores_the_other_except_where_it_has_no_evidence():
    params, joint = usual()
    content = joint.model_dump()
    content["subsets"][0]["auto"] = {"method": "average", "experts": ["rgb"]}
    content["subsets"][3]["auto"] = {"method": "average", "experts": ["depth"]}
    rule_set = RuleCache(CLASSES, JointCalibration(**content)).rule_set("auto", params[:2])
    rgb, depth = (output[None, :50].copy() for output in cells_of(2).outputs[:2])
    depth[0, :10] = 0
    labels = fuse_cells([rgb, depth], rule_set.rules)[0].argmax(axis=2)
    assert rule_set.title == "depth alone"
    assert np.array_equal(labels, np.where(depth.any(axis=2), depth.argmin(2), rgb.argmin(2)))


@pytest.mark.parametrize("method", METHODS)
def test_a_class_without_calibration_pixels_stays_predictable(method):
    params, joint = calibrate(cells_of(0, (2.0, 2.0), prior=[0.6, 0.3, 0.1, 0], count=4000))
    sure = from_probabilities(np.array([[[1e-3, 1e-3, 1e-3, 0.997]]]))[0]
    for subset in subsets_of(2):
        rule = RuleCache(CLASSES, joint).rule_set(method, params).rules(subset)
        assert rule.scores([sure] * len(subset)).argmax() == 3


def test_frames_of_just_two_classes_leave_the_others_as_the_experts_see_them():
    params, joint = calibrate(cells_of(0, (2.0, 2.0), prior=[0.7, 0.3, 0, 0], count=4000))
    assert on_new_cells("auto", (0, 1), joint, params)[0] > on_new_cells("auto", (0,), None)[0] + 3


def test_a_fit_for_other_weights_is_not_used():
    params, joint = usual()
    changed = (params[0], replace(params[1], card=card(classes=CLASSES, sha256="1" * 64)))
    rule_cache, just_rgb = (
        RuleCache(CLASSES, joint),
        RuleCache(CLASSES, joint.renamed({"rgb": "rgb"})),
    )
    assert [rule_cache.rule_set("auto", v).basis for v in (params[:2], changed)] == [
        "joint",
        "cards",
    ]
    rules = [each.rule_set("auto", changed).rules((0, 1)) for each in (rule_cache, just_rgb)]
    assert np.array_equal(rules[0].weights, rules[1].weights)


@given(st.permutations(range(4)), st.permutations(range(3)), st.sampled_from(list(METHODS)))
def test_neither_the_order_of_classes_nor_that_of_experts_matters(order, turn, method):
    params, joint = usual()
    outputs, names = cells_of(3, count=20).outputs, [CLASSES[k] for k in order]
    straight = RuleCache(CLASSES, joint).rule_set(method, params).rules((0, 1, 2))
    turned = RuleCache(CLASSES, joint).rule_set(method, params).rules(turn)
    expected = probabilities_of(straight, list(outputs))
    assert np.allclose(probabilities_of(turned, list(outputs[turn])), expected, atol=1e-4)
    assert np.allclose(
        fuse_cells(list(outputs[:, None]), lambda _: straight)[1][0], expected, atol=1e-4
    )
    if method == "pooled":
        rule = RuleCache(names, joint.in_order(names)).rule_set(method, params).rules((0, 1, 2))
        assert np.allclose(
            probabilities_of(rule, list(outputs[:, :, order])), expected[:, order], atol=1e-4
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 2", "version: 3", "reads versions 1 to 2, not 3"),
        ("[road, car, person, bike]", "[road, car]", "not for 2 classes"),
        ("method: pooled", "method: best", "'best' is not a method"),
        ("- experts: [depth]", "- experts: [sonar]", "subsets.1: names an expert"),
    ],
)
def test_the_file_reads_back_and_a_wrong_one_names_the_cause(tmp_path, old, new, message):
    path = tmp_path / "rig.calibration.yaml"
    write_yaml(path, usual()[1])
    assert read_yaml(path, JointCalibration) == usual()[1]
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FileError, match=message):
        read_yaml(path, JointCalibration)
