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
from seg_fusion_ros.fusion.stream import StampedTensor, Streams
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser

Sent = namedtuple("Sent", "at_s stamp_s lead skews_s")
SETTINGS = FusionSettings()


def camera(name, hz=30, latency_s=0.01, jitter_s=0.0, span=(0, 4), offset_s=0.0, phase_s=0.0):
    random = np.random.default_rng(len(name))
    return [
        StampedTensor(
            name,
            round((100 + t + offset_s) * 1e9),
            t + latency_s + random.uniform(0, jitter_s),
            None,
        )
        for t in np.arange(math.ceil(span[0] * hz), math.ceil(span[1] * hz)) / hz + phase_s
    ]


def run(*cameras, settings=SETTINGS):
    live = list(dict.fromkeys(tensors[0].expert for tensors in cameras))
    arrivals = sorted((a for tensors in cameras for a in tensors), key=lambda a: -a.arrival_s)
    synchroniser, sent, wake_s = DeadlineSynchroniser(settings), [], math.inf
    streams = Streams(settings)
    while arrivals or wake_s < math.inf:
        now_s = wake_s
        if arrivals and arrivals[-1].arrival_s <= wake_s:
            now_s = arrivals[-1].arrival_s
            streams.add(arrivals.pop())
        while outcome := synchroniser.poll(streams.of(live), now_s):
            stamp_ns = outcome.lead.stamp_ns
            skews_s = {a.expert: (a.stamp_ns - stamp_ns) / 1e9 for a in outcome.inputs}
            sent.append(Sent(now_s, stamp_ns / 1e9 - 100, outcome.lead.expert, skews_s))
        wake_s = synchroniser.wake_s
        assert wake_s > now_s
    return sent


def between(sent, start_s, end_s):
    frames = [frame for frame in sent if start_s - 1e-6 <= frame.stamp_s < end_s - 1e-6]
    assert frames
    return frames


def longest_gap_s(sent):
    return np.diff([frame.at_s for frame in sent]).max()


@pytest.mark.parametrize("latencies_s", [(0.01, 0.02), (0.02, 0.01), (0.01, 0.15), (0.3, 0.01)])
def test_a_frame_goes_out_the_moment_that_all_have_answered(latencies_s):
    rgb = [replace(a, work_s=latencies_s[0]) for a in camera("rgb", 30, latencies_s[0])]
    sent = run(rgb, camera("depth", 30, latencies_s[1]))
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


def test_a_frame_that_waits_for_a_late_camera_is_not_overtaken_and_lost():
    rgb, thermal = camera("rgb", 15), camera("thermal", 9, 0.02)
    rgb[31] = replace(rgb[31], arrival_s=2.068)
    thermal[18] = replace(thermal[18], arrival_s=2.069)  # It makes frames 30 and 31 ready at once.
    sent = run(rgb, thermal)
    assert [round(15 * frame.stamp_s) for frame in sent] == list(range(60))


def test_a_9_hz_reference_sets_the_pace_until_it_dies():
    sent = run(camera("thermal", 9, span=(0, 2)), camera("rgb"))
    assert [frame.lead for frame in between(sent, 1, 2)] == ["thermal"] * 9
    assert all(abs(frame.skews_s["rgb"]) <= 1 / 60 + 1e-6 for frame in between(sent, 1, 2))
    assert [frame.lead for frame in between(sent, 3, 4)] == ["rgb"] * 30


def aged(tensors, work_s=0.0):
    return [replace(a, age_s=a.arrival_s + 100 - a.stamp_ns / 1e9, work_s=work_s) for a in tensors]


@given(st.floats(0.3, 3), st.floats(0, 0.1), st.sampled_from([10, 30]))
def test_a_reference_with_a_slow_camera_yields_and_counts_while_it_is_valid(rgb_hz, latency_s, hz):
    rgb = aged(camera("rgb", rgb_hz, latency_s, span=(0, 12)))
    frames = between(run(rgb, aged(camera("depth", hz, span=(0, 12)))), 7, 11)
    assert [frame.lead for frame in frames] == ["depth"] * 4 * hz
    for frame in frames:
        assert frame.at_s - frame.stamp_s < 0.02 + 1 / hz
        arrived = (a for a in rgb if a.arrival_s <= frame.at_s)
        skew_s = min(abs(a.stamp_ns / 1e9 - 100 - frame.stamp_s) for a in arrived)
        assert ("rgb" in frame.skews_s) == (skew_s < 0.25) or skew_s == pytest.approx(0.25)


@pytest.mark.parametrize("work_s", [0, 0.9])
def test_a_longer_maximum_age_fuses_a_slow_reference_in_every_frame_of_the_other(work_s):
    rgb, depth = camera("rgb", 1, work_s + 0.01, span=(0, 9)), camera("depth", 10, span=(0, 9))
    sent = run(aged(rgb, work_s), aged(depth), settings=FusionSettings(max_age_s=2.3))
    assert [(f.lead, len(f.skews_s)) for f in between(sent, 4, 8)] == [("depth", 2)] * 40


@given(st.floats(0.23, 3), st.sampled_from([10, 30]))
def test_a_reference_that_comes_late_yields_to_a_prompt_camera(late_s, hz):
    cameras = (camera("rgb", hz, late_s, span=(0, 8)), camera("depth", hz, span=(0, 12)))
    frames = between(run(*map(aged, cameras)), 4, 7)
    assert [frame.lead for frame in frames] == ["depth"] * 3 * hz
    assert max(frame.at_s - frame.stamp_s for frame in frames) < 0.02


@pytest.mark.parametrize(("work_s", "lead"), [(0.31, "rgb"), (0.6, "depth")])
def test_a_slow_network_on_the_reference_leads_while_the_locks_stay_open(work_s, lead):
    rgb = aged(camera("rgb", 1 / work_s, work_s + 0.02, span=(0, 6)), work_s)
    frames = between(run(rgb, aged(camera("depth", span=(0, 6)))), 2, 5)
    assert {frame.lead for frame in frames} == {lead}
    assert all("depth" in frame.skews_s for frame in frames)
    assert longest_gap_s(frames) < SETTINGS.silent_s
    assert max(frame.at_s - frame.stamp_s for frame in frames) < SETTINGS.stale_s


@given(st.floats(0.15, 0.36), st.sampled_from([10, 30]))
def test_each_tensor_of_a_slow_network_serves_a_frame(work_s, hz):
    depth = aged(camera("depth", 1 / work_s, work_s, span=(0, 8)), work_s)
    frames = between(run(aged(camera("rgb", hz, span=(0, 8))), depth), 2, 7)
    served = {round(f.stamp_s + f.skews_s["depth"], 3) for f in frames if "depth" in f.skews_s}
    assert len(served) >= 0.9 * 5 / work_s - 1
    assert max(frame.at_s - frame.stamp_s for frame in frames) <= 0.011 + SETTINGS.max_wait_s
    assert longest_gap_s(frames) < 0.31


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


@pytest.mark.parametrize("names", [("rgb",), ("rgb", "depth"), ("rgb", "depth", "thermal")])
@pytest.mark.parametrize(("hz", "lap_s"), [(10, 0.3), (30, 1), (10, 3)])
def test_each_lap_of_a_looping_bag_gives_the_same_frames(names, hz, lap_s):
    def laps(name, latency_s):
        lap = camera(name, hz, latency_s, span=(0, lap_s - 1e-6))
        return [replace(a, arrival_s=a.arrival_s + n * lap_s) for n in range(4) for a in lap]

    sent = run(*map(laps, names, (0.012, 0.01, 0.015)))
    frames = round(hz * lap_s)
    assert [round(frame.stamp_s * hz) for frame in sent][-3 * frames :] == [*range(frames)] * 3
    assert all(frame.skews_s == dict.fromkeys(names, 0) for frame in sent[-3 * frames :])


def test_a_paused_bag_goes_on_where_it_stopped():
    def paused(name):
        return [
            replace(a, arrival_s=a.arrival_s + 60 * (n >= 60)) for n, a in enumerate(camera(name))
        ]

    sent = run(paused("rgb"), paused("depth"))
    assert [round(30 * frame.stamp_s) for frame in sent] == list(range(120))
    assert all(len(frame.skews_s) == 2 for frame in sent[62:])


@pytest.mark.parametrize("speed", [0.2, 5])
def test_a_bag_may_play_at_any_speed(speed):
    cameras = (camera("rgb", latency_s=0.001), camera("depth", latency_s=0.002))
    sent = run(*([replace(a, arrival_s=a.arrival_s / speed) for a in own] for own in cameras))
    assert [len(frame.skews_s) for frame in between(sent, 1, 4)] == [2] * 90


@given(st.sampled_from([-1e9, -1e3, -2, -0.1, 0.5, 2, 1e6]), st.sampled_from(["rgb", "depth"]))
def test_one_wild_stamp_costs_its_own_frame_at_most_and_is_never_published(offset_s, victim):
    cameras = {name: camera(name) for name in ("rgb", "depth")}
    cameras[victim][30] = camera(victim, offset_s=offset_s)[30]
    for sent in (run(*cameras.values()), run(cameras[victim])):
        stamps = [round(30 * frame.stamp_s) for frame in sent]
        assert stamps == sorted(set(stamps))
        assert set(range(120)) - {30} <= set(stamps) <= set(range(120))


@given(st.integers(10, 100), st.integers(1, 2), st.integers(1, 5))
def test_frames_that_come_out_of_order_are_dropped_and_are_no_jump(first, count, overtaken):
    def shuffled(name):
        tensors = camera(name)
        after_s = tensors[first + count + overtaken - 1].arrival_s
        for late in range(first, first + count):
            tensors[late] = replace(tensors[late], arrival_s=after_s + late * 1e-5)
        return tensors

    for sent in (run(shuffled("rgb")), run(shuffled("rgb"), shuffled("depth"))):
        stamps = [round(30 * frame.stamp_s) for frame in sent]
        assert stamps == [n for n in range(120) if not first <= n < first + count]


@pytest.mark.parametrize("step_s", [-100, -0.3, 100])
def test_a_clock_that_is_set_costs_three_frames_at_most(step_s):
    sent = run(camera("rgb", span=(0, 2)) + camera("rgb", span=(2, 4), offset_s=step_s))
    assert len(sent) >= 117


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
    synchroniser, streams = DeadlineSynchroniser(SETTINGS), Streams(SETTINGS)
    tensors = camera("rgb")
    for tensor in tensors:
        streams.add(tensor)
    assert synchroniser.poll(streams, tensors[-1].arrival_s).lead is tensors[-1]
    assert synchroniser.poll(streams, tensors[-1].arrival_s) is None


@pytest.mark.parametrize("victim", ["rgb", "depth"])
def test_a_camera_that_falls_a_second_behind_holds_up_no_frame(victim):
    def frames_of(name):
        if name != victim:
            return camera(name, 10, span=(0, 6))
        late = [replace(tensor, age_s=1.0) for tensor in camera(name, 10, 1.01, span=(2, 5))]
        return camera(name, 10, span=(0, 2)) + late

    sent = run(frames_of("rgb"), frames_of("depth"))
    assert [round(frame.stamp_s, 1) for frame in sent] == [tenth / 10 for tenth in range(60)]
    assert max(frame.at_s - frame.stamp_s for frame in sent) < 0.1


def test_a_reference_that_sends_each_stamp_twice_keeps_the_lead():
    rgb = camera("rgb", 10, span=(0, 6))
    twice = [replace(one, stamp_ns=rgb[k & ~1].stamp_ns) for k, one in enumerate(rgb)]
    assert {
        frame.lead for frame in between(run(twice, camera("depth", 10, span=(0, 6))), 2, 5)
    } == {"rgb"}
