import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.diagnostics import diagnose
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.timing import ClockComparison
from support.bench import WALL, Bench
from support.builders import image_fields

IR = Camera(name="ir", modality="rgb", topic="/ir/image")


def started(rgb_s=0.0, ir_s=0.0, **options):
    bench = Bench(**options)
    bench.now_s = 10.0
    return bench.join("rgb", offset_s=rgb_s).join("ir", offset_s=ir_s, cameras="/ir/image")


@pytest.mark.parametrize(("rgb_s", "ir_s"), [(0, -0.45), (-0.45, 0), (0, 0.9), (0, -1000)])
def test_a_clock_that_is_far_off_is_never_fused_and_the_offset_is_reported_with_its_fix(
    rgb_s, ir_s
):
    bench = started(rgb_s, ir_s)
    frames = [frame for _ in range(30) if (frame := bench.frame(1))]
    assert [frame.job.experts for frame in frames[-28:]] == [["rgb"]] * 28
    assert all(len(frame.job.experts) == 1 for frame in frames)
    said = bench.says("ir")
    assert said.message.startswith(f"ok: not fused: its stamps are {1000 * (ir_s - rgb_s):+.0f} ms")
    assert f"cameras.ir.time_offset_s: {rgb_s - ir_s:.3f}" in said.message


@pytest.mark.parametrize("offset_s", [-0.35, -0.07, 0.07, 0.45])
@pytest.mark.parametrize("culprit", ["rgb", "ir"])
def test_the_fix_is_for_the_camera_whose_clock_is_off_the_hosts(culprit, offset_s):
    bench = started(**{f"{culprit}_s": offset_s})
    bench.clock = lambda now_s: round((now_s + 0.03) * 1e9)
    bench.frame(10)
    assert f"cameras.{culprit}.time_offset_s: {-offset_s:.3f}" in bench.says().message


def test_a_delay_that_the_rig_states_is_no_offset():
    known = Camera(name="ir", modality="rgb", topic="/ir/image", delay_s=0.1)
    bench = started(ir_s=-0.1, cameras=[known])
    bench.frame(10)
    assert bench.says("ir").level == Level.OK


def test_a_drift_shows_and_is_warned_of_before_the_tolerance_is_used_up():
    bench, warned_at_ms = started(), []
    for gained_ms in range(200):
        bench.experts["ir"] = (*bench.experts["ir"][:2], gained_ms / 1000)
        bench.frame(1)
        if "has drifted +" in bench.says("ir").message:
            warned_at_ms.append(gained_ms)
    assert warned_at_ms == list(range(warned_at_ms[0], 200))
    assert warned_at_ms[0] < 50
    assert float(bench.says("ir").values["clock_offset_ms"]) == pytest.approx(192, abs=2)


@given(st.sampled_from([75e-6, -75e-6, 3e-4, 1e-3, -1e-2]), st.integers(0, 99))
def test_any_steady_drift_is_found_through_jitter_within_the_tolerance(rate, seed):
    watch, frames = ClockComparison(), round(30 * 0.05 / abs(rate))
    jitter_s = np.random.default_rng(seed).exponential(0.003, frames)
    for frame in range(frames):
        watch.add(rate * frame / 30 + jitter_s[frame])
        if frame % 8 == 7 and "drifted" in watch.warning(IR, IR, 0.05):
            break
    assert abs(watch.drift_s) >= 0.015
    assert np.sign(watch.drift_s) == np.sign(rate)


@given(st.integers(0, 99))
def test_jitter_and_a_step_in_load_are_no_drift(seed):
    watch, random = ClockComparison(), np.random.default_rng(seed)
    step = random.integers(20, 300)
    for frame in range(400):
        watch.add(random.normal(0, 0.004) + 0.03 * (frame > step))
        assert not watch.warning(IR, IR, 0.05)


def test_tensors_without_stamps_go_by_the_clock_and_are_never_one_instant():
    bench = Bench().join("rgb")
    stamps_ns = []
    for tick in range(1, 4):
        bench.engine.on_tensor("rgb", image_fields(WALL, "8UC3"), 0, "", tick / 10, tick * 10**8)
        stamps_ns.append(bench.engine.poll(tick / 10).stamp_ns)
    assert stamps_ns == [10**8, 2 * 10**8, 3 * 10**8]


def test_simulated_time_without_a_clock_is_named():
    assert "nothing publishes /clock" in diagnose(Bench().engine, 0, 0)[0].message


def test_tensors_that_were_sent_and_never_came_are_counted():
    bench = Bench().join("rgb")
    for sent in range(100, 160):
        bench.experts["rgb"][0]["sent_tensors"] = str(sent)
        bench.mute = {"rgb"} if 120 <= sent < 130 else set()
        bench.frame(1)
        if sent == 119:
            assert bench.says("rgb").values["lost_tensors"] == "0"
    assert int(bench.says("rgb").values["lost_tensors"]) in (9, 10)
