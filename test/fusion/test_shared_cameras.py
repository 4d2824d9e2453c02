from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.fusion.diagnosis import Level
from seg_fusion_ros.fusion.engine import Job
from seg_fusion_ros.fusion.methods import METHOD_NAMES
from seg_fusion_ros.fusion.rulebook import Rulebook, Voter
from support.bench import Bench, joint_for
from support.builders import CLASSES, NO_WEIGHTS, card

NAMES = ("rgb", "ir", "both")


def bench(joint=None, **settings):
    made = Bench(joint, **settings).join("rgb", cameras="/rgb").join("ir", cameras="/ir")
    return made.join("both", card("thermal,rgb"), cameras="/ir,/rgb", source_width="32")


@pytest.mark.parametrize("method", ["auto", "pooled", "average", "bayes", "dirichlet"])
def test_the_expert_with_both_cameras_serves_in_the_references_view(method):
    rig = bench(method=method)
    frame = rig.frame()
    assert (frame.experts, frame.labels.shape) == (["both"], (48, 64))
    assert "shares /rgb with both, and stands by" in rig.says("rgb").message
    assert rig.says().level == Level.OK


def test_the_others_take_over_within_two_periods_while_its_heartbeat_is_still_ok():
    rig = bench()
    rig.frame(10)
    last_s, rig.mute = rig.now_s, {"both"}
    assert rig.frame(1) is None
    wake_s = rig.engine.poll(rig.now_s)
    assert wake_s - last_s < 0.2
    job = rig.engine.poll(wake_s)
    assert isinstance(job, Job)
    assert [answer.expert for answer in job.answers] == ["ir", "rgb"]
    rig.mute = set()
    assert rig.frame(1).experts == ["both"]


def test_an_expert_on_a_third_camera_is_fused_with_it():
    assert bench().join("depth", cameras="/depth").frame().experts == ["both", "depth"]


def test_only_a_pool_that_was_fitted_on_all_three_takes_all_three():
    assert bench(joint_for(NAMES)).frame().experts == ["both", "ir", "rgb"]
    assert bench(joint_for(NAMES), method="bayes").frame().experts == ["both"]


@given(
    st.lists(st.sets(st.sampled_from("abc"), min_size=1, max_size=2), min_size=3, max_size=3),
    st.sampled_from(METHOD_NAMES),
    st.sampled_from(["bayes", "dirichlet", "average"]),
)
def test_no_rule_counts_a_camera_twice_without_a_fitted_pool(cameras, method, auto):
    """Even where a pixel or a frame lacks one of the experts, or a file asks for it."""
    voters = [Voter(n, NO_WEIGHTS, None, tuple(c)) for n, c in zip(NAMES, cameras, strict=True)]
    rules = Rulebook(CLASSES, joint_for(NAMES, auto)).recipe(method, tuple(voters)).rules
    for members in [*combinations(range(3), 2), *[(0, 1, 2)] * (method != "pooled")]:
        counted = np.array(members)[rules(members).weights.any(axis=(1, 2))]
        topics = [topic for index in counted for topic in cameras[index]]
        assert len(topics) == len(set(topics)) > 0
