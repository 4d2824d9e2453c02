import numpy as np
import pytest

from seg_fusion_ros.experts.health_check import ImageHealth
from seg_fusion_ros.experts.status import ExpertStatus
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.health import Measures


def on_topics(*topics):
    return [Camera(name="rgb", modality="rgb", topic=topic) for topic in topics]


@pytest.fixture
def vitals():
    loading = ExpertStatus("rgb", "{}", on_topics("/cam"))
    assert loading.heartbeat(0).state == "warming up"
    loading.loaded("cpu")
    return loading


def work(vitals, times_s, duration_s=0.01, cause=""):
    health = ImageHealth(not cause, cause, False, np.ones((1, 1)), Measures())
    for now_s in times_s:
        vitals.frame_arrived(now_s)
        vitals.work_started(now_s)
        vitals.frame_judged(now_s + duration_s, 5, (64, 48), health)


def test_a_silent_camera_is_named_and_its_return_is_noticed(vitals):
    work(vitals, np.arange(0, 1, 0.1))
    assert vitals.heartbeat(1.3).state == "ok"
    assert (vitals.heartbeat(1.5).state, "/cam" in vitals.heartbeat(1.5).cause) == (
        "no input",
        True,
    )
    work(vitals, [9])
    assert vitals.heartbeat(9.1).state == "ok"
    assert vitals.heartbeat(9.6).state == "no input"


def test_a_slow_camera_and_a_slow_network_are_healthy(vitals):
    work(vitals, [0, 2, 4], duration_s=1.5)
    assert vitals.heartbeat(5.9).state == "ok"
    vitals.frame_arrived(6)
    vitals.work_started(6)
    assert vitals.heartbeat(7.4).state == "ok"
    assert vitals.heartbeat(11).state == "stuck"


def test_one_bad_frame_is_reported_for_a_while_and_only_bad_frames_are_no_input(vitals):
    work(vitals, [0, 0.1])
    for now_s in np.arange(0.2, 1, 0.1):
        vitals.frame_arrived(now_s)
        vitals.frame_dropped(now_s, "torn")
        assert vitals.heartbeat(now_s).bad_frame_cause == "torn"
        assert vitals.heartbeat(now_s).state == ("ok" if now_s < 0.65 else "no input")
    work(vitals, [7])
    beat = vitals.heartbeat(7)
    assert (beat.state, beat.bad_frames, beat.bad_frame_cause) == ("ok", 8, "")


def test_blindness_from_the_first_frame_on_is_named_and_each_change_is_sent_at_once(vitals):
    work(vitals, [0], cause="black: cap")
    assert (vitals.news(0.02, tick=False).cause, vitals.news(0.03, tick=False)) == (
        "black: cap",
        None,
    )
    work(vitals, [0.1])
    assert vitals.news(0.12, tick=False).state == "ok"


def test_of_two_cameras_the_silent_one_is_named_and_so_are_stamps_that_never_match():
    def after(seconds, cameras, matched):
        vitals = ExpertStatus("both", "{}", on_topics("/left", "/right"))
        vitals.loaded("cpu")
        vitals.frame_arrived(0, 1)
        for tick in range(10 * seconds):
            for camera in cameras:
                vitals.frame_arrived(tick / 10, camera, matched)
        return vitals.heartbeat(seconds).cause

    assert after(2, [0], False).startswith("no frame on /right for 2 s")
    assert after(2, [0, 1], False).startswith("the frames on /left, /right do not match in time")
    assert after(2, [0, 1], True) == "working on the first frame"


def test_switched_on_again_it_serves_from_its_next_tensor_even_of_a_still_image(vitals):
    work(vitals, [0])
    vitals.switch(False)
    assert vitals.heartbeat(0.1).state == "off"
    vitals.switch(True)
    assert vitals.heartbeat(0.1).state == "warming up"
    vitals.work_started(0.1)
    vitals.frame_judged(0.1, 6, (64, 48), ImageHealth(True, "", True, np.ones((1, 1)), Measures()))
    assert vitals.heartbeat(0.1).state == "ok"
