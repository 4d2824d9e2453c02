import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.sensors.timing import Arrivals, longest_silence_s, period_of


@given(st.floats(0.005, 2), st.sets(st.integers(1, 14), max_size=3), st.integers(0, 12))
def test_lost_and_repeated_frames_do_not_move_the_period(period_s, lost, repeated):
    times_s = [k * period_s for k in range(16) if k not in lost]
    times_s.insert(repeated, times_s[repeated])
    assert period_of(times_s) == pytest.approx(period_s)


def test_one_time_has_no_period():
    assert period_of([]) is period_of([5]) is period_of([5, 5]) is None


@given(st.floats(0.03, 2), st.integers(0, 99))
def test_jitter_does_not_make_a_stream_late_but_a_lost_frame_does(period_s, seed):
    arrivals, jitter = Arrivals(), np.random.default_rng(seed).uniform(0, 0.1, 40)
    for k, now_s in enumerate((np.arange(40) + jitter) * period_s):
        assert k < 2 or now_s - arrivals.last_s < longest_silence_s(arrivals.period_s)
        arrivals.add(now_s)
    assert longest_silence_s(arrivals.period_s) < 2 * period_s


@given(st.floats(0.001, 0.026))
def test_a_fast_stream_may_be_20_ms_late_whatever_its_period(period_s):
    assert longest_silence_s(period_s) == pytest.approx(period_s + 0.02)


def test_the_rate_counts_lost_frames_and_ends_with_the_stream():
    arrivals = Arrivals()
    for k in range(31):
        if k % 5 != 2:
            arrivals.add(k / 10)
    assert (arrivals.period_s, arrivals.rate_hz(3)) == pytest.approx((0.1, 8))
    assert arrivals.rate_hz(6) == 0
