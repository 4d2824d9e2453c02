"""The synchroniser on a simulated clock. All experts stay in the live set throughout, so these
tests show what it does before any heartbeat has timed out."""

import math
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import Answer
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser, Match

Sent = namedtuple("Sent", "at_s stamp_s lead skews_s")
SETTINGS = FusionSettings()


def camera(name, hz=30, latency_s=0.01, jitter_s=0.0, span=(0, 4), offset_s=0.0, phase_s=0.0):
    random = np.random.default_rng(len(name))
    return [
        Answer(
            name,
            round((100 + t + offset_s) * 1e9),
            "",
            t + latency_s + random.uniform(0, jitter_s),
            None,
        )
        for t in np.arange(math.ceil(span[0] * hz), math.ceil(span[1] * hz)) / hz + phase_s
    ]


def run(*cameras):
    live = list(dict.fromkeys(answers[0].expert for answers in cameras))
    arrivals = sorted((a for answers in cameras for a in answers), key=lambda a: -a.arrival_s)
    synchroniser, sent, wake_s = DeadlineSynchroniser(SETTINGS), [], math.inf
    while arrivals or wake_s < math.inf:
        now_s = wake_s
        if arrivals and arrivals[-1].arrival_s <= wake_s:
            now_s = arrivals[-1].arrival_s
            synchroniser.add(arrivals.pop())
        while isinstance(outcome := synchroniser.poll(live, now_s), Match):
            stamp_ns = outcome.lead.stamp_ns
            skews_s = {a.expert: (a.stamp_ns - stamp_ns) / 1e9 for a in outcome.answers}
            sent.append(Sent(now_s, stamp_ns / 1e9 - 100, outcome.lead.expert, skews_s))
        assert outcome > now_s
        wake_s = outcome
    return sent


def between(sent, start_s, end_s):
    frames = [frame for frame in sent if start_s - 1e-6 <= frame.stamp_s < end_s - 1e-6]
    assert frames
    return frames


def longest_gap_s(sent):
    return np.diff([frame.at_s for frame in sent]).max()


@pytest.mark.parametrize("latencies_s", [(0.01, 0.02), (0.02, 0.01), (0.01, 0.15), (0.3, 0.01)])
def test_a_frame_goes_out_the_moment_that_all_have_answered(latencies_s):
    sent = run(camera("rgb", 30, latencies_s[0]), camera("depth", 30, latencies_s[1]))
    frames = between(sent, 1, 3)
    assert len(frames) == 60
    for frame in frames:
        assert (frame.lead, frame.skews_s) == ("rgb", {"rgb": 0, "depth": 0})
        assert frame.at_s - frame.stamp_s == pytest.approx(max(latencies_s))


@given(
    st.sampled_from([5, 10, 30, 60]),
    st.sampled_from(["rgb", "depth"]),
    st.tuples(st.floats(0, 0.015), st.floats(0, 0.015)),
    st.floats(0, 0.004),
)
def test_a_death_costs_under_three_periods_and_the_return_none(hz, victim, latencies_s, jitter_s):
    cameras = [
        camera(name, hz, latency_s, jitter_s, span)
        for name, latency_s in zip(("rgb", "depth"), latencies_s, strict=True)
        for span in ([(0, 2), (4, 6)] if name == victim else [(0, 6)])
    ]
    sent = run(*cameras)
    assert longest_gap_s(sent) < 3 / hz
    for frame in between(sent, 2.5, 4):
        assert victim not in frame.skews_s
        assert frame.at_s - frame.stamp_s < 0.02  # Nobody waits for the dead.
    assert all(f.lead == "rgb" and len(f.skews_s) == 2 for f in between(sent, 4.5, 6))
    assert (np.diff([frame.stamp_s for frame in sent]) > 0).all()


@pytest.mark.parametrize("latency_s", [0.01, 0.03, 0.1])
def test_a_9_hz_camera_serves_every_frame_of_a_30_hz_reference_without_slowing_it(latency_s):
    frames = between(run(camera("rgb"), camera("thermal", 9, latency_s)), 1, 3)
    assert len(frames) >= 59
    assert all(-0.25 <= frame.skews_s["thermal"] <= 1 / 60 + 1e-6 for frame in frames)
    assert max(frame.at_s - frame.stamp_s for frame in frames) <= 0.01 + 1 / 30 + 1e-6


def test_a_slow_cameras_last_tensor_serves_only_until_the_maximum_age():
    sent = run(camera("rgb"), camera("thermal", 9, span=(0, 2.01)))
    assert all("thermal" in frame.skews_s for frame in between(sent, 2, 2.24))
    assert all("thermal" not in frame.skews_s for frame in between(sent, 2.26, 4))


def test_a_slow_reference_sets_the_pace_until_it_dies():
    sent = run(camera("thermal", 9, span=(0, 2)), camera("rgb"))
    assert [frame.lead for frame in between(sent, 1, 2)] == ["thermal"] * 9
    assert all(abs(frame.skews_s["rgb"]) <= 1 / 60 + 1e-6 for frame in between(sent, 1, 2))
    assert [frame.lead for frame in between(sent, 3, 4)] == ["rgb"] * 30


def test_a_missed_frame_is_not_filled_with_another_moment():
    depth = camera("depth", 10)
    del depth[20]
    sent = run(camera("rgb", 10), depth)
    assert [len(frame.skews_s) for frame in between(sent, 1.9, 2.3)] == [2, 1, 2, 2]


def test_the_deadline_adapts_to_a_latency_that_grows():
    depth = camera("depth", span=(0, 2)) + camera("depth", latency_s=0.12, span=(2, 5))
    sent = run(camera("rgb", span=(0, 5)), depth)
    assert all(frame.skews_s.get("depth") == 0 for frame in between(sent, 2.5, 5))


@pytest.mark.parametrize("offset_s", [-5, 5])
def test_a_camera_on_another_clock_is_never_fused_but_can_take_over(offset_s):
    sent = run(camera("rgb", span=(0, 2)), camera("depth", offset_s=offset_s))
    assert all(len(frame.skews_s) == 1 for frame in sent)
    assert len([frame for frame in sent if frame.lead == "rgb"]) >= 58
    assert len([frame for frame in sent if frame.at_s > 3]) == 30


def test_a_looping_bag_goes_on_after_the_jump():
    laps = [camera(n, span=(t, t + 1), offset_s=-t) for n in ("rgb", "depth") for t in (0, 1, 2)]
    sent = run(*laps)
    assert longest_gap_s(sent) < 0.11
    assert len([frame for frame in sent if frame.skews_s == {"rgb": 0, "depth": 0}]) >= 84


@pytest.mark.parametrize("offset_s", [-1e3, -0.1, 1e6])
def test_one_wild_stamp_does_not_silence_the_stream(offset_s):
    rgb = camera("rgb")
    rgb[30] = camera("rgb", offset_s=offset_s)[30]
    assert len(between(run(rgb), 0, 4)) >= 118


@given(
    st.lists(
        st.tuples(
            st.sampled_from([2, 9, 30]), st.floats(0, 0.4), st.floats(0, 0.1), st.floats(0, 0.1)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_whatever_the_rates_nothing_is_repeated_too_old_or_held_long(setups):
    cameras = [
        camera("x" * (index + 1), hz, latency_s, jitter_s, (0, 2), phase_s=phase_s)
        for index, (hz, latency_s, jitter_s, phase_s) in enumerate(setups)
    ]
    arrival_s = {
        (a.expert, round(a.stamp_ns / 1e9 - 100, 6)): a.arrival_s for c in cameras for a in c
    }
    sent = run(*cameras)
    keys = [(frame.lead, round(frame.stamp_s, 6)) for frame in sent]
    assert len(set(keys)) == len(keys) >= 2
    for key, frame in zip(keys, sent, strict=True):
        assert frame.at_s - arrival_s[key] <= SETTINGS.max_wait_s + SETTINGS.max_age_s + 1e-9
        assert max(map(abs, frame.skews_s.values())) <= SETTINGS.max_age_s


def test_a_consumer_that_fell_behind_gets_only_the_newest_frame():
    synchroniser, answers = DeadlineSynchroniser(SETTINGS), camera("rgb")
    for answer in answers:
        synchroniser.add(answer)
    assert synchroniser.poll(["rgb"], answers[-1].arrival_s).lead is answers[-1]
    assert not isinstance(synchroniser.poll(["rgb"], answers[-1].arrival_s), Match)


@pytest.mark.parametrize("victim", ["rgb", "depth"])
def test_a_camera_that_falls_a_second_behind_holds_up_no_frame(victim):
    def frames_of(name):
        if name != victim:
            return camera(name, 10, span=(0, 6))
        late = [replace(answer, age_s=1.0) for answer in camera(name, 10, 1.01, span=(2, 5))]
        return camera(name, 10, span=(0, 2)) + late

    sent = run(frames_of("rgb"), frames_of("depth"))
    assert [round(frame.stamp_s, 1) for frame in sent] == [tenth / 10 for tenth in range(60)]
    assert max(frame.at_s - frame.stamp_s for frame in sent) < 0.1
