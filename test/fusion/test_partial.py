"""Experts that know only some of the rig's classes."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from seg_fusion_ros.api import Fuser
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.tensor import from_probabilities
from seg_fusion_ros.fusion.job import fuse_alone, fuse_tensors
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.fusion.sampling import on_one_grid
from seg_fusion_ros.rig import load_rig
from support.bench import Bench
from support.builders import (
    CLASSES,
    card,
    in_process,
    probabilities_of,
    uniform_tensor,
    write_dataset,
    write_expert,
    write_rig,
)

RIG = ("road", "car", "pole", "person", "cone")


def params_of(name, classes=RIG, calibrated=True, camera=None):
    made = card(classes=classes, calibrated=calibrated)
    return ExpertParams.of(name, made, RIG, (camera or name,))


def fused(*opinions):
    experts = tuple(params_of(f"e{i}", names, False) for i, (names, _) in enumerate(opinions))
    tensors = [
        ClassMapping.of(names, RIG).to_rig_classes(uniform_tensor(p)) for names, p in opinions
    ]
    rule_set = RuleCache(RIG, None).rule_set("auto", experts)
    labels, confidence = fuse_tensors(open_kernel("cpu"), tensors, rule_set, (8, 6))
    return (RIG[labels[0, 0]] if labels[0, 0] != 255 else None), confidence[0, 0] / 255


@pytest.mark.parametrize("method", METHODS)
@given(
    seed=st.integers(0, 999),
    full=st.integers(1, 2),
    calibrated=st.tuples(st.booleans(), st.booleans()),
    knows=st.sampled_from([("other", "person"), ("person", "cone"), ("cone", "void", "person")]),
)
def test_it_informs_its_classes_and_leaves_the_odds_among_the_rest(
    method, seed, full, calibrated, knows
):
    random, rule_cache, mapping = (
        np.random.default_rng(seed),
        RuleCache(RIG, None),
        ClassMapping.of(knows, RIG),
    )
    others = tuple(params_of(f"full{i}", calibrated=calibrated[0]) for i in range(full))
    outputs = [from_probabilities(random.dirichlet(np.ones(5), 20)) for _ in others]
    before = probabilities_of(rule_cache.rule_set(method, others).rules(range(full)), outputs)
    rule = rule_cache.rule_set(method, (params_of("hot", knows, calibrated[1]), *others)).rules(
        range(1 + full)
    )

    def after(own):
        return probabilities_of(rule, [mapping.to_rig_classes(from_probabilities(own)), *outputs])

    own = random.dirichlet(np.ones(len(knows)), 20)
    rest = [k for k, name in enumerate(RIG) if name not in knows]
    assert np.allclose(np.ptp(np.log(after(own)[:, rest] / before[:, rest]), axis=1), 0, atol=1e-3)
    surer = own * [9 if name == "person" else 1 for name in knows]
    assert (after(surer / surer.sum(1, keepdims=True))[:, 3] >= after(own)[:, 3] - 1e-6).all()
    assert not np.allclose(after(own), before, atol=1e-3)


def test_alone_it_names_only_what_it_knows_and_with_its_own_confidence():
    assert fused((("other", "person"), [0.3, 0.7])) == ("person", pytest.approx(0.7, abs=0.02))
    assert fused((("other", "person"), [0.6, 0.4])) == (None, 0)
    assert fused((("car", "person"), [0.6, 0.4]))[0] == "car"


def test_two_that_each_lack_something_name_it_between_them():
    no_cones, cones = ("car", "pole", "person", "other"), ("other", "cone")
    assert fused((no_cones, [0.02, 0.02, 0.02, 0.94]), (cones, [0.95, 0.05]))[0] == "road"
    assert fused((no_cones, [0.02, 0.02, 0.02, 0.94]), (cones, [0.05, 0.95]))[0] == "cone"
    assert fused((no_cones, [0.9, 0.02, 0.02, 0.06]), (cones, [0.95, 0.05]))[0] == "car"


def test_where_only_it_sees_the_rest_is_unknown_and_elsewhere_not():
    mapping = ClassMapping.of(("other", "person"), RIG)
    full, hot = (
        uniform_tensor([0.1, 0.6, 0.1, 0.1, 0.1]),
        mapping.to_rig_classes(uniform_tensor([0.9, 0.1])),
    )
    full[:, 4:] = 0
    rule_set = RuleCache(RIG, None).rule_set(
        "auto", (params_of("rgb"), params_of("hot", ("other", "person")))
    )
    labels, _ = fuse_tensors(open_kernel("cpu"), [full, hot], rule_set, (16, 12))
    assert labels[5].tolist() == [1] * 8 + [255] * 8
    assert (fuse_alone(open_kernel("cpu"), hot, mapping, (4, 3))[0] == 255).all()


@given(
    st.integers(0, 999), st.sampled_from([RIG[::-1], ("other", "cone"), ("car", "pole", "road")])
)
def test_gathering_undoes_spreading(seed, knows):
    p = np.random.default_rng(seed).dirichlet(np.full(len(knows), 2), (3, 4))
    p[0, 0] = 0
    tensor, mapping = from_probabilities(p), ClassMapping.of(knows, RIG)
    assert (
        np.abs(mapping.to_own_classes(mapping.to_rig_classes(tensor)) - tensor.astype(int)).max()
        <= 1
    )
    assert not mapping.to_rig_classes(tensor)[0, 0].any()


@pytest.mark.parametrize("camera", ["/own", "/rgb"])
def test_it_never_displaces_an_expert_that_knows_every_class(camera):
    bench = Bench().join("rgb", card(calibrated=False), cameras="/rgb")
    bench.join(
        "chairs", card(classes=("other", "chair")), uniform_tensor([0.9, 0.1]), cameras=camera
    )
    frame = bench.frame()
    assert frame.job.experts == ["chairs", "rgb"]
    assert (frame.labels == 1).all()


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("main", [CLASSES[:2], ("other", "wall")])
def test_a_class_that_only_a_specialist_on_the_same_camera_knows_appears(main, calibrated):
    chairs = uniform_tensor([0.99, 0.01])
    chairs[:, 4:] = uniform_tensor([0.03, 0.97])[:, 4:]
    bench = Bench().join("rgb", card(classes=main), uniform_tensor([0.2, 0.8]), cameras="/rgb")
    alone = bench.frame()
    made = card(classes=("other", "chair"), calibrated=calibrated)
    both = bench.join("chairs", made, chairs, cameras="/rgb").frame()
    assert (both.labels[0, 0], both.labels[0, -1]) == (1, 2)
    assert both.confidence[0, 0] == pytest.approx(alone.confidence[0, 0], abs=3)


def test_on_one_camera_specialists_add_up_but_near_copies_stand_by():
    rgb, person = (
        params_of("rgb", camera="/a"),
        params_of("person", ("other", "person"), camera="/a"),
    )
    most = params_of("most", ("other", "car", "pole", "cone"), camera="/a")
    cone, twin = (params_of("x", ("other", name), camera="/a") for name in ("cone", "person"))
    for experts, counted in (
        ((person, rgb, cone), [1, 1, 1]),
        ((most, rgb), [0, 1]),
        ((rgb, person, twin), [1, 1, 0]),
    ):
        rule = RuleCache(RIG, None).rule_set("auto", experts).rules(range(len(experts)))
        assert rule.weights.any(axis=(1, 2)).tolist() == counted


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=5)
@given(st.sampled_from(["indoor", "street"]), st.integers(0, 9), st.booleans())
def test_listing_a_class_that_no_expert_knows_changes_no_label_or_confidence(
    method, name, place, fitted
):
    rig, random, kernel = load_rig(name), np.random.default_rng(place), open_kernel("cpu")
    own, cards = rig.class_names(), {expert: rig.card_of(expert) for expert in rig.expert_names}
    sizes = ((6, 8), (3, 4))
    tensors = [from_probabilities(random.dirichlet(np.full(len(own), 0.3), s)) for s in sizes]
    tensors[0][0] = 0

    def outputs(classes):
        mapping = ClassMapping.of(own, classes)
        experts = tuple(
            ExpertParams.of(expert, made, classes, ()) for expert, made in cards.items()
        )
        joint = rig.joint_calibration().in_order(classes) if fitted else None
        rule_set = RuleCache(classes, joint).rule_set(method, experts)
        cells = on_one_grid([mapping.to_rig_classes(tensor) for tensor in tensors])
        labels, confidence = fuse_tensors(kernel, cells, rule_set, (8, 6))
        return np.array([*classes, *["unknown"] * 255])[labels], confidence.astype(int)

    (labels, confidence), longer = outputs(own), outputs([*own[:place], "unicorn", *own[place:]])
    named = labels != "unlabelled"  # That might now be a unicorn.
    assert np.array_equal(longer[0], np.where(named, labels, "unknown"))
    assert np.abs(longer[1] - confidence * named).max() <= 1


def test_a_class_that_no_frame_shows_still_appears_after_calibrating(tmp_path):
    path, split = write_rig(tmp_path, ["rgb"], calibrated=False), write_dataset(tmp_path / "data")
    write_expert(tmp_path / "people", "rgb", classes=("other", "void", "person"), calibrated=False)
    content = yaml.safe_load(path.read_text()) | {"classes": [*CLASSES, "person"]}
    content["experts"]["people"] = {"model": "people", "cameras": ["rgb"], "classes": {}}
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    (split.parent / "dataset.yaml").write_text("classes: [floor, wall, chair, person]")
    in_process("calibrate", split, "--rig", path)
    for people, wanted in (([0.98, 0.02], 1), ([0.02, 0.98], 3)):
        opinions = {"rgb": [[[0.1, 0.8, 0.1]]], "people": [[people]]}
        assert Fuser(path).fuse(opinions).labels[0, 0] == wanted


def test_it_is_calibrated_on_its_own_classes_and_pooled_with_one_weight(tmp_path):
    path = write_rig(tmp_path / "rig", calibrated=False)
    content = yaml.safe_load(path.read_text()) | {"classes": ["floor", "seat", "wall"]}
    content["experts"]["rgb"]["classes"] = {"seat": "chair"}
    content["experts"]["depth"]["classes"] = {"seat": "chair"}
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    own = path.parent / "depth/card.yaml"
    own.write_text(own.read_text().replace("floor", "near").replace("wall", "middle"))
    split = write_dataset(tmp_path / "data")
    (split.parent / "dataset.yaml").write_text("classes: [floor, wall, seat]")
    in_process("calibrate", split, "--rig", path)

    rig = load_rig(path)
    made = rig.card_of("depth")
    assert made.class_names == ("other", "seat")
    assert np.array_equal(made.valid_calibration.confusion, 4 * 48 * np.array([[48, 0], [0, 16]]))
    alone, _, both = rig.joint_calibration().subsets
    assert (alone.experts, both.experts) == (("rgb",), ("rgb", "depth"))
    assert len(set(both.pool.weights[1])) == 1
    assert "rgb" in both.auto.experts

    in_process("evaluate", split, "--rig", path, "--out", tmp_path / "report")
    results = json.loads((tmp_path / "report/report.json").read_text())["results"]
    assert results["depth"]["iou"] == {"floor": 0, "wall": 0, "seat": pytest.approx(95, abs=10)}
    assert min(results[name]["miou"] for name in ("auto", "pooled", "average")) > 85
