from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.rules import RuleCache
from support.bench import WALL, Bench, joint_for
from support.builders import CLASSES, calibration, card, image_fields

NAMES = ("rgb", "ir", "both")


def bench(joint=None, **settings):
    made = Bench(joint, **settings).join("rgb", cameras="/rgb").join("ir", cameras="/ir")
    return made.join(
        "both", card("thermal,rgb"), cameras="/ir,/rgb", source_width="32", source_height="24"
    )


@pytest.mark.parametrize("method", ["auto", "pooled", "average", "bayes", "dirichlet"])
def test_the_expert_with_both_cameras_serves_in_the_references_view(method):
    rig = bench(method=method)
    frame = rig.frame()
    assert (frame.job.experts, frame.labels.shape) == (["both"], (48, 64))
    assert "shares /rgb with both, and stands by" in rig.says("rgb").message
    assert rig.says().level == Level.OK


def test_the_others_take_over_within_two_periods_while_its_heartbeat_is_still_ok():
    rig = bench()
    rig.frame(10)
    last_s, rig.mute = rig.now_s, {"both"}
    assert rig.frame(1) is None
    assert rig.engine.poll(rig.now_s) is None
    wake_s = rig.engine.wake_s
    assert wake_s - last_s < 0.2
    job = rig.engine.poll(wake_s)
    assert job.experts == ["ir", "rgb"]
    rig.mute = set()
    assert rig.frame(1).job.experts == ["ir", "rgb"]
    assert rig.frame(5).job.experts == ["both"]


def served(rig, arrives, ticks=60):
    """The frames that go out while the tensors of `both` come only at some ticks."""
    for tick in range(ticks):
        rig.mute = set() if arrives(tick) else {"both"}
        frame = rig.frame(1)
        later = rig.engine.poll(rig.now_s + 0.08)
        if job := frame.job if frame else later:
            yield job.stamp_ns, ",".join(job.experts)


@pytest.mark.parametrize("arrives", [lambda tick: tick % 10 == 0, lambda tick: tick % 4 != 3])
def test_a_camera_that_crawls_or_stutters_neither_slows_the_labels_nor_makes_them_flap(arrives):
    rig = bench()
    rig.frame(10)
    assert [experts for _, experts in served(rig, arrives)][-50:] == ["ir,rgb"] * 50
    assert "come late or seldom" in rig.says("both").message
    assert rig.says().level == Level.WARN


def test_a_slow_network_serves_at_its_own_pace_and_never_takes_the_labels_back_in_time():
    rig = bench().join(
        "both", card("thermal,rgb"), offset_s=-0.8, cameras="/ir,/rgb", inference_ms="800"
    )
    stamps_ns, experts = zip(
        *served(rig, lambda tick: tick > 10 and tick % 8 == 0, 80), strict=True
    )
    assert (experts[0], experts[-4:]) == ("ir,rgb", ("both",) * 4)
    assert list(stamps_ns) == sorted(stamps_ns)


def test_it_stands_by_if_another_scored_better_on_the_same_frames():
    poor = calibration().model_copy(update={"confusion": ((5, 4, 1), (1, 5, 4), (4, 1, 5))})
    made = card("thermal,rgb").model_copy(update={"calibration": poor})
    rig = bench().join("both", made, cameras="/ir,/rgb")
    assert rig.frame().job.experts == ["ir", "rgb"]
    assert "stands by" in rig.says("both").message
    elsewhere = made.model_copy(update={"calibration": poor.model_copy(update={"source": "hard"})})
    assert bench().join("both", elsewhere, cameras="/ir,/rgb").frame().job.experts == ["both"]


def test_an_expert_on_a_third_camera_is_fused_with_it():
    assert bench().join("depth", cameras="/depth").frame().job.experts == ["both", "depth"]


def test_only_a_pool_that_was_fitted_on_all_three_takes_all_three():
    assert bench(joint_for(NAMES)).frame().job.experts == ["both", "ir", "rgb"]
    assert bench(joint_for(NAMES), method="bayes").frame().job.experts == ["both"]


@given(
    st.lists(st.sets(st.sampled_from("abc"), min_size=1, max_size=2), min_size=3, max_size=3),
    st.sampled_from(list(METHODS)),
    st.sampled_from(["bayes", "dirichlet", "average"]),
)
def test_no_rule_counts_a_camera_twice_without_a_fitted_pool(cameras, method, auto):
    """Even where a pixel or a frame lacks one of the experts, or a file asks for it."""
    params = [
        ExpertParams.of(n, card(calibrated=False), CLASSES, c)
        for n, c in zip(NAMES, cameras, strict=True)
    ]
    rules = RuleCache(CLASSES, joint_for(NAMES, auto)).rule_set(method, tuple(params)).rules
    for members in [*combinations(range(3), 2), *[(0, 1, 2)] * (method != "pooled")]:
        counted = np.array(members)[rules(members).weights.any(axis=(1, 2))]
        topics = [topic for index in counted for topic in cameras[index]]
        assert len(topics) == len(set(topics)) > 0


def fused_by(arrivals_s, stamps_s, work_ms=5, **settings):
    """The experts and the lead of each frame, while `both` sends these and `rgb` runs at 30 Hz."""
    rig = Bench(**settings).join("rgb", cameras="/rgb")
    rig.join("both", card("rgb,thermal"), cameras="/rgb,/ir", inference_ms=str(work_ms))
    events = [(k / 30, "rgb", k / 30) for k in range(round(30 * arrivals_s[-1]))]
    events += [(at_s, "both", stamp_s) for at_s, stamp_s in zip(arrivals_s, stamps_s, strict=True)]
    for now_s, name, stamp_s in sorted(events):
        for expert, (beat, *_) in rig.experts.items():
            rig.engine.on_heartbeat(expert, beat, now_s)
        rig.engine.on_tensor(
            name, image_fields(WALL, "8UC3"), round(1e9 * (9 + stamp_s)), "c", now_s
        )
        if (job := rig.engine.poll(now_s)) and now_s > arrivals_s[20]:
            yield ",".join(job.experts)


TICKS = np.arange(120)
JITTER = np.random.default_rng(0).uniform(0, 1, len(TICKS))


@pytest.mark.parametrize(
    ("arrivals_s", "stamps_s", "options"),
    [
        pytest.param((TICKS | 1) / 10 + TICKS % 2 / 1000, TICKS / 10, {}, id="in pairs"),
        pytest.param(TICKS / 10, TICKS // 2 / 5, {}, id="each stamp twice"),
        pytest.param(TICKS / 10, TICKS / 10 - 0.25 * (TICKS % 20 == 7), {}, id="stray stamps"),
        pytest.param(TICKS / 10 + JITTER / 25, TICKS / 10, {"max_wait_s": 0.02}, id="short wait"),
        pytest.param(np.cumsum(0.7 + 0.6 * JITTER), TICKS, {"work_ms": 1000}, id="slow network"),
    ],
)
def test_an_uneven_but_healthy_expert_keeps_its_camera(arrivals_s, stamps_s, options):
    assert set(fused_by(arrivals_s, stamps_s, **options)) == {"both"}
