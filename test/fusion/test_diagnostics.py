"""What the engine says of an expert whose network is slow."""

import re

import pytest

from seg_fusion_ros.fusion.diagnostics import diagnose
from support.bench import WALL, Bench
from support.builders import image_fields


def with_a_slow_expert(work_ms, **settings):
    """Both cameras run at 10 Hz. Returns the experts of the last frames, and the findings."""
    bench = Bench(**settings).join("rgb").join("slow", inference_ms=str(work_ms), cameras="/b")
    engine, tensor, frames, taken_ms = bench.engine, image_fields(WALL, "8UC3"), [], 1000
    for now_ms in range(1000, 11000, 10):
        times = (now_ms / 1000, now_ms * 10**6)
        if now_ms % 100 == 0:
            for name, (beat, *_) in bench.experts.items():
                engine.on_heartbeat(name, beat, times[0])
            engine.on_tensor("rgb", tensor, now_ms * 10**6, "camera", *times)
        if now_ms == taken_ms + work_ms:
            engine.on_tensor("slow", tensor, taken_ms // 100 * 10**8, "camera", *times)
            taken_ms = now_ms
        while job := engine.poll(times[0]):
            frames.append(job.experts)
        findings = diagnose(engine, *times)
        assert "time_offset_s" not in findings[2].message
    return frames[-60:], findings


@pytest.mark.parametrize(("work_ms", "heading"), [(310, "fusing rgb, slow"), (700, "fusing rgb")])
def test_a_slow_network_is_named_with_its_share_and_the_advice_works(work_ms, heading):
    frames, (own, _, slow) = with_a_slow_expert(work_ms)
    assert own.message.partition(" | ")[0] == heading
    share = sum("slow" in experts for experts in frames) / len(frames)
    assert int(slow.values["fused_percent"]) / 100 == pytest.approx(share, abs=0.15)
    assert f"its network takes {work_ms} ms" in slow.message

    advice_s = float(re.search(r"max_age_s to ([\d.]+)", slow.message)[1])
    frames, (own, *_) = with_a_slow_expert(work_ms, max_age_s=advice_s)
    assert (frames, own.message) == ([["rgb", "slow"]] * 60, "fusing rgb, slow")
