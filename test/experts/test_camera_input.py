from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.experts.camera_input import StampMatcher


def sets_of(*cameras):
    """Each camera is a list of (stamp, arrival) in ms. Returns the sets, as stamps."""
    matcher = StampMatcher(len(cameras), max_skew_s=0.05, max_wait_s=0.2)
    events = sorted((at, n, stamp) for n, own in enumerate(cameras) for stamp, at in own)
    found = (matcher.add(n, round(stamp * 1e6), stamp, at / 1000) for at, n, stamp in events)
    return [tuple(frames) for frames in found if frames]


def camera(period_ms, count, first_ms=0, delay_ms=0):
    return [(first_ms + n * period_ms, first_ms + n * period_ms + delay_ms) for n in range(count)]


@given(st.sets(st.integers(3, 39)), st.sets(st.integers(3, 39)), st.integers(-150, 150))
def test_synchronised_cameras_pair_exactly_whatever_is_lost_or_late(lost, other_lost, delay_ms):
    lost, other_lost = set(list(lost)[:4]), set(list(other_lost)[:3])
    first = [frame for n, frame in enumerate(camera(33, 40)) if n not in lost]
    second = [f for n, f in enumerate(camera(33, 40, 0, delay_ms)) if n not in other_lost]
    whole = [33 * n for n in range(40) if n not in lost | other_lost]
    assert sets_of(first, second) == [(stamp, stamp) for stamp in whole]


@given(st.integers(0, 110), st.integers(0, 80))
def test_each_frame_of_a_slow_camera_meets_the_nearest_of_a_fast_one(phase_ms, delay_ms):
    pairs = sets_of(camera(33, 100), camera(111, 20, 100 + phase_ms, delay_ms))
    assert len(pairs) == 20
    assert max(abs(fast - slow) for fast, slow in pairs) <= 0.55 * 33


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 400)), max_size=60))
def test_any_stamps_give_sets_within_the_skew_that_use_no_frame_twice(frames):
    matcher, used = StampMatcher(3, 0.05, 0.2), []
    for number, (which, stamp_ms) in enumerate(frames):
        if found := matcher.add(which, stamp_ms * 10**6, number, number / 100):
            assert [frames[one][0] for one in found] == [0, 1, 2]
            assert all(abs(frames[one][1] - stamp_ms) <= 50 for one in found)
            used += found
    assert len(used) == len(set(used))


def test_a_camera_that_falls_behind_gives_no_sets_and_a_looping_bag_does():
    assert sets_of(camera(100, 20), camera(100, 20, delay_ms=300)) == []
    laps = [(stamp % 500, at) for stamp, at in camera(100, 15)]
    assert sets_of(laps, laps) == [(stamp, stamp) for stamp, _ in laps]


def test_one_camera_passes_every_frame_on():
    assert sets_of([(5, 0), (5, 1), (0, 2), (900, 3)]) == [(5,), (5,), (0,), (900,)]
