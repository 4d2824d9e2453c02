import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.datasets.stamped_labels import stamp_in
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.health_check import HealthCheck
from seg_fusion_ros.names import IMAGE
from seg_fusion_ros.recording.faults import DAMAGE, KINDS, Fault, Injector, damaged, parse_faults
from seg_fusion_ros.recording.messages import SampleRecording
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.image import CameraImage
from support.builders import bands

RIG = load_rig("sim")
SECONDS = st.integers(0, 10**6).map(lambda number: number / 1000)


@given(st.sampled_from(KINDS), st.integers(1, 100), SECONDS, st.one_of(SECONDS, st.just(math.inf)))
def test_a_fault_reads_back_from_its_own_text_in_any_case(kind, percent, start_s, length_s):
    severity = 1.0 if kind == "freeze" else percent / 100
    end_s = round(start_s + length_s + 0.001, 3)
    fault = Fault("depth", tuple(RIG.cameras_of("depth")), kind, severity, start_s, end_s)
    assert parse_faults([str(fault), f" {str(fault).upper()} "], RIG) == [fault]


@given(st.text("rgbnoise:@=-.019s ", max_size=16))
def test_any_text_gives_a_fault_or_our_error(text):
    with contextlib.suppress(SetupError):
        (fault,) = parse_faults([f"rgb:noise{text}"], RIG)
        assert 0 < fault.severity <= 1
        assert fault.start_s < fault.end_s


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("rgb", "write it as EXPERT:KIND"),
        ("lidar:black", "the experts are rgb, depth, thermal"),
        ("rgb:blur=2", "at most 1"),
        ("rgb:black@5-2", "END must be after START"),
    ],
)
def test_a_wrong_fault_names_the_fix(text, fix):
    with pytest.raises(SetupError, match=fix):
        parse_faults([text], RIG)


def test_faults_in_time_strike_one_camera_within_their_window():
    def read(index):
        pixels = bands(index)
        return Sample({m: CameraImage(m, pixels[m]) for m in ("rgb", "thermal")}, None)

    cameras = [RIG.cameras_of(name)[0] for name in ("rgb", "thermal")]
    kinds = {camera.topic: IMAGE for camera in cameras}
    sent = list(SampleRecording("", (), cameras, read, 8, 1.0).messages(kinds))
    faults = parse_faults(["rgb:dropout@1-2", "rgb:freeze@3-5", "rgb:delay=0.5@6"], RIG)
    arrived = list(Injector(faults).apply(sent))
    assert [r.time_ns for r in arrived] == sorted(r.time_ns for r in arrived)
    assert [r.message for r in arrived if r.topic == cameras[1].topic] == [
        r.message for r in sent[1::2]
    ]
    images = [r.message.data.tobytes() for r in sent[::2]]
    story = [
        (r.stamp_ns // 10**9 % 10, images.index(r.message.data.tobytes()), r.time_ns > r.stamp_ns)
        for r in arrived
        if r.topic == cameras[0].topic
    ]
    assert story == [(0, 0, 0), (2, 2, 0), (3, 2, 0), (4, 2, 0), (5, 5, 0), (6, 6, 1), (7, 7, 1)]


@pytest.mark.parametrize("kind", sorted(DAMAGE.keys() - {"smear"}))
def test_at_full_severity_every_camera_is_blind_and_a_slight_one_changes_little(kind):
    for name, image in SimulatedSplit("val").read(0).images.items():
        for severity in (1, 0.005):
            struck = damaged(image, kind, severity, np.random.default_rng(0))
            assert struck.pixels.dtype == image.pixels.dtype
            assert HealthCheck(RIG.card_of(name)).check([struck], 0).usable == (severity < 1), name


@given(st.integers(0, 2**62), st.sampled_from(["", "_night", " Day", "N"]))
def test_a_label_file_gives_its_exact_stamp_in_either_form(stamp_ns, word):
    seconds, fraction = divmod(stamp_ns, 10**9)
    short = f"{fraction:09}".rstrip("0") or "0"
    for stem in (stamp_ns, f"{seconds}.{fraction:09}", f"{seconds}.{short}"):
        assert stamp_in(f"{stem}{word}") == stamp_ns
    assert stamp_in(f"{seconds}_{fraction}") is stamp_in(f"frame{stamp_ns}") is None
