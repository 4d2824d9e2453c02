import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.fusion.variance import VarianceMatcher
from support.bench import WALL, Bench
from support.builders import card, uniform_tensor

CHAIR = uniform_tensor([0.2, 0.2, 0.6])


def bench():
    made = Bench().join("rgb", card(dropout=True)).join("ir", card(dropout=True), CHAIR)
    made.frame()
    made.engine.method = made.engine.usable_method("variance", made.now_s)
    return made


@pytest.mark.parametrize(("rgb", "ir", "label"), [(0.01, 0.01, 1), (0.01, 0.001, 2), (1e-9, 0, 2)])
def test_the_more_certain_expert_wins(rgb, ir, label):
    rig = bench()
    rig.variances = {"rgb": rgb, "ir": ir}
    frame = rig.frame()
    assert (frame.job.rule_set.title, frame.job.experts) == ("variance", ["ir", "rgb"])
    assert (frame.labels == label).all()


def test_it_is_refused_until_an_expert_that_samples_is_live():
    rig = Bench().join("rgb").join("ir", card(dropout=True), state="blind")
    with pytest.raises(ValueError, match=r"no live expert supplies variance.*--network fcn"):
        rig.engine.usable_method("variance", rig.now_s)
    assert rig.frame().job.rule_set.method == "auto"
    rig.engine.method = rig.join("ir", card(dropout=True)).engine.usable_method(
        "variance", rig.now_s
    )
    assert [rig.engine.wants_variance(name) for name in ("rgb", "ir")] == [False, True]


def test_experts_without_variance_are_left_out_and_averaged_once_they_are_all_that_is_left():
    rig = bench().join("plain")
    rig.variances = {"rgb": 0.01, "ir": 0.01}
    assert rig.frame().job.experts == ["ir", "rgb"]
    assert "left out: it samples no dropout" in rig.says("plain").message
    del rig.experts["rgb"], rig.experts["ir"]
    frame = rig.frame(8)
    assert (frame.job.experts, frame.job.rule_set.title) == (["plain"], "average")
    assert "no expert supplies variance now" in rig.says().message


@pytest.mark.parametrize("bad", [np.nan, -1, np.inf])
def test_a_bad_variance_is_reported_and_stalls_nothing(bad):
    rig = bench()
    rig.variances = {"rgb": bad, "ir": bad}
    assert rig.frame(3).job.rule_set.title == "average"
    assert "malformed variance" in rig.says("rgb").message
    assert rig.says().level == Level.WARN


@given(st.lists(st.sampled_from(["first", "second", "lost"]), max_size=20))
def test_every_tensor_goes_on_once_in_order_with_its_own_variance(fates):
    matcher, passed = VarianceMatcher(0.2), []
    for stamp, fate in enumerate(fates):
        passed += matcher.add_variance("a", stamp, stamp) if fate == "first" else []
        passed += matcher.add_tensor(StampedTensor("a", stamp, stamp / 100, WALL))
        passed += matcher.add_variance("a", stamp, stamp) if fate == "second" else []
    passed += matcher.take_overdue(matcher.wake_s)
    expected = [(stamp, None if fate == "lost" else stamp) for stamp, fate in enumerate(fates)]
    assert [(answer.stamp_ns, answer.variance) for answer in passed] == expected
