import numpy as np
import pytest

from seg_fusion_ros.experts.health_check import ImageHealth
from seg_fusion_ros.experts.pipeline import ExpertOutput
from seg_fusion_ros.experts.status import ExpertStatus
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import View
from seg_fusion_ros.sensors.health import Measures

VIEW = View("/cam", (64, 48), "camera")


def on_topics(*topics):
    return [Camera(name="rgb", modality="rgb", topic=topic) for topic in topics]


@pytest.fixture
def status():
    loading = ExpertStatus("rgb", "{}", on_topics("/cam"))
    assert loading.heartbeat(0).state == "warming up"
    loading.loaded("cpu")
    return loading


def work(status, times_s, duration_s=0.01, cause=""):
    health = ImageHealth(not cause, cause, False, np.ones((1, 1)), Measures())
    for now_s in times_s:
        status.frame_arrived(now_s)
        status.work_started(now_s)
        status.frame_processed(now_s + duration_s, ExpertOutput(5, VIEW, None, health))


def test_a_silent_camera_is_named_and_its_return_is_noticed(status):
    work(status, np.arange(0, 1, 0.1))
    assert status.heartbeat(1.3).state == "ok"
    assert (status.heartbeat(1.5).state, "/cam" in status.heartbeat(1.5).cause) == (
        "no input",
        True,
    )
    work(status, [9])
    assert status.heartbeat(9.1).state == "ok"
    assert status.heartbeat(9.6).state == "no input"


def test_a_slow_camera_and_a_slow_network_are_healthy(status):
    work(status, [0, 2, 4], duration_s=1.5)
    assert status.heartbeat(5.9).state == "ok"
    status.frame_arrived(6)
    status.work_started(6)
    assert status.heartbeat(7.4).state == "ok"
    assert status.heartbeat(11).state == "stuck"


def test_one_bad_frame_is_reported_for_a_while_and_only_bad_frames_are_no_input(status):
    work(status, [0, 0.1])
    for now_s in np.arange(0.2, 1, 0.1):
        status.frame_arrived(now_s)
        status.frame_dropped(now_s, "torn")
        assert status.heartbeat(now_s).bad_frame_cause == "torn"
        assert status.heartbeat(now_s).state == ("ok" if now_s < 0.65 else "no input")
    work(status, [7])
    beat = status.heartbeat(7)
    assert (beat.state, beat.bad_frames, beat.bad_frame_cause) == ("ok", 8, "")


def test_blindness_from_the_first_frame_on_is_named_and_each_change_is_sent_at_once(status):
    work(status, [0], cause="black: cap")
    assert (
        status.take_heartbeat(0.02, periodic=False).cause,
        status.take_heartbeat(0.03, periodic=False),
    ) == (
        "black: cap",
        None,
    )
    work(status, [0.1])
    assert status.take_heartbeat(0.12, periodic=False).state == "ok"


def test_of_two_cameras_the_silent_one_is_named_and_so_are_stamps_that_never_match():
    def after(seconds, cameras, matched):
        status = ExpertStatus("both", "{}", on_topics("/left", "/right"))
        status.loaded("cpu")
        status.frame_arrived(0, 1)
        for tick in range(10 * seconds):
            for camera in cameras:
                status.frame_arrived(tick / 10, camera, matched)
        return status.heartbeat(seconds).cause

    assert after(2, [0], False).startswith("no frame on /right for 2 s")
    assert after(2, [0, 1], False).startswith("the frames on /left, /right do not match in time")
    assert after(2, [0, 1], True) == "working on the first frame"


def test_switched_on_again_it_serves_from_its_next_tensor_even_of_a_still_image(status):
    work(status, [0])
    status.set_enabled(False)
    assert status.heartbeat(0.1).state == "off"
    status.set_enabled(True)
    assert status.heartbeat(0.1).state == "warming up"
    status.work_started(0.1)
    repeated = ImageHealth(True, "", True, np.ones((1, 1)), Measures())
    status.frame_processed(0.1, ExpertOutput(6, VIEW, None, repeated))
    assert status.heartbeat(0.1).state == "ok"
