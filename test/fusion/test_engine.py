import numpy as np
import pytest

from seg_fusion_ros.experts.card import Calibration, Provenance, card_to_json
from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.diagnostics import diagnose
from seg_fusion_ros.fusion.roster import MAX_KNOWN
from support.bench import WALL, Bench, joint_for
from support.builders import (
    CLASSES,
    calibration,
    card,
    heartbeat_of,
    uniform_tensor,
)


@pytest.mark.parametrize("method", ["average", "bayes", "dirichlet"])
def test_classes_are_matched_by_name_in_the_tensor_and_in_the_calibration(method):
    random, order = np.random.default_rng(0), [2, 0, 1]
    tensor = np.stack([uniform_tensor(p, (8, 1))[0] for p in np.eye(3) * 0.7 + 0.1])
    counts, alpha = (
        random.integers(1, 99, (3, 3)) + 200 * np.eye(3, dtype=int),
        random.uniform(1, 4, (3, 3)),
    )

    def fused(order, names):
        grid = np.ix_(order, order)
        fields = calibration().model_dump() | {"confusion": counts[grid].tolist()}
        fields["dirichlet"]["alpha"] = alpha[grid].tolist()
        made = card(classes=names).model_copy(update={"calibration": Calibration(**fields)})
        frame = Bench(method=method).join("rgb", made, tensor[:, :, order]).frame()
        return frame.labels, frame.confidence

    assert np.array_equal(fused(order, ["Chair", "floor", "wall"]), fused([0, 1, 2], CLASSES))


def test_an_uncalibrated_expert_is_left_out_unless_needed_averaged_or_trusted():
    def bench(**settings):
        return Bench(**settings).join("rgb").join("new", card(calibrated=False))

    strict = bench()
    assert strict.frame().job.experts == ["rgb"]
    assert "left out: uncalibrated; run seg-fusion calibrate" in strict.says("new").message
    del strict.experts["rgb"]
    assert (strict.frame(8).labels == 1).all()
    assert strict.says("new").level == Level.WARN
    assert bench(method="average").frame().job.experts == ["new", "rgb"]
    assert bench(trust_uncalibrated=["new"]).frame().job.experts == ["new", "rgb"]


def test_a_calibration_of_other_weights_is_not_used():
    stale = card(sha256="1" * 64).model_copy(update={"calibration": calibration()})
    bench = Bench().join("rgb").join("new", stale)
    assert bench.frame().job.experts == ["rgb"]
    assert "calibrated for other weights" in bench.says("new").message


def test_of_two_experts_on_one_camera_one_stands_by():
    bench = Bench().join("rgb", cameras="/cam").join("again", cameras="/cam")
    assert bench.frame().job.experts == ["rgb"]
    assert "shares /cam with rgb" in bench.says("again").message
    del bench.experts["rgb"]
    assert bench.frame(8).job.experts == ["again"]


def test_a_restart_is_accepted_at_once_but_twins_are_set_aside():
    bench = Bench().join("rgb")
    bench.frame()
    assert bench.join("rgb", instance="second").frame(1).job.experts == ["rgb"]
    bench.engine.on_heartbeat("rgb", heartbeat_of(card(), instance="first"), bench.now_s)
    assert bench.frame(1) is None
    assert "two experts use this name" in bench.says().message
    assert bench.frame(8).job.experts == ["rgb"]


def test_tensors_of_different_sizes_are_fused_on_the_finer_grid():
    fine = uniform_tensor([1 / 3] * 3, (64, 48))
    fine[:, 5] = uniform_tensor([0.001, 0.001, 0.998], (1, 1))
    frame = Bench(method="average").join("rgb").join("fine", tensor=fine).frame()
    assert frame.labels[0].tolist() == [1] * 5 + [2] + [1] * 58


def test_a_frame_keeps_the_method_that_it_was_matched_under():
    bench = Bench().join("rgb")
    before = bench.frame()
    bench.engine.method = bench.engine.usable_method("Average", 0)
    with pytest.raises(ValueError, match="choose one of"):
        bench.engine.usable_method("best", 0)
    assert np.array_equal(bench.engine.fuse(before.job).confidence, before.confidence)
    after = bench.frame(1)
    assert (after.job.rule_set.title, after.confidence[0, 0]) == ("average", 203)


def test_a_live_expert_that_sends_only_bad_tensors_is_an_error():
    bench = Bench().join("rgb")
    bench.frame()
    assert bench.join("rgb", tensor=WALL // 4).frame(25) is None
    assert bench.says().level == Level.ERROR
    assert "no usable tensor from rgb" in bench.says().message
    assert "do not sum to 1" in bench.says().message


def test_strangers_are_bounded_and_forgotten_but_the_rigs_experts_are_not():
    bench = Bench()
    for number in range(2 * MAX_KNOWN):
        bench.engine.on_heartbeat(f"e{number}", heartbeat_of(card()), 0)
    assert len(bench.engine.roster.experts) == MAX_KNOWN
    assert "over 64 experts" in bench.says().message
    bench.engine.prune(100)
    assert list(bench.engine.roster.experts) == ["rgb"]


def test_experts_on_one_camera_are_both_fused_once_fitted_together():
    bench = Bench(joint_for()).join("rgb", cameras="/cam").join("again", cameras="/cam")
    assert bench.frame().job.experts == ["again", "rgb"]
    assert [bench.says().values[k] for k in ("method", "setting", "calibration")] == [
        "pooled",
        "auto",
        "joint",
    ]


def test_a_stale_joint_calibration_is_not_used_and_is_reported():
    bench = Bench(joint_for(sha256="1" * 64)).join("rgb").join("again")
    assert bench.frame().job.rule_set.title == "pooled"
    assert bench.says("again").level == Level.WARN
    assert "joint calibration is for other weights" in bench.says("again").message


def test_an_uncalibrated_student_stands_by_until_its_teacher_is_gone():
    student = card(calibrated=False)
    student = student.model_copy(update={"provenance": Provenance(labels="model-labelled by rgb")})
    bench = Bench().join("rgb", card(calibrated=False)).join("student", student)
    assert bench.frame().job.experts == ["rgb"]
    assert "left out: uncalibrated; run seg-fusion calibrate" in bench.says("student").message
    del bench.experts["rgb"]
    assert bench.frame(8).job.experts == ["student"]


def test_a_recalibrated_card_serves_at_once_and_any_other_waits_for_its_heartbeat():
    bench = Bench().join("rgb", card(calibrated=False))
    assert "uncalibrated" in bench.says("rgb").message
    bench.engine.on_card("rgb", card_to_json(card()), bench.now_s)
    assert bench.frame(ticks=1).job.experts == ["rgb"]
    assert bench.says("rgb").message == "ok"
    bench.engine.on_card("rgb", card_to_json(card(classes=CLASSES[::-1])), bench.now_s)
    assert bench.frame() is None


def test_asking_for_states_and_diagnostics_changes_no_later_frame():
    def frames(ask):
        bench, made = Bench().join("rgb", cameras="/a").join("ir", cameras="/b"), []
        bench.frames["ir"] = "elsewhere"
        for tick in range(20):
            bench.mute = {"rgb"} if 5 <= tick < 12 else set()
            if ask:  # By then, every heartbeat would have timed out.
                assert bench.engine.states(bench.now_s + 9)["rgb"].state == "dead"
                diagnose(bench.engine, bench.now_s + 9, 1)
            if frame := bench.frame(1):
                made.append((frame.job.stamp_ns, frame.job.view, frame.job.experts))
        return made, bench.says()

    assert frames(ask=True) == frames(ask=False)
    assert len(frames(ask=False)[0]) > 10
