import re

import numpy as np
import pytest

from seg_fusion_ros.doctor.cameras import CameraChecks
from seg_fusion_ros.doctor.observation import Observation
from seg_fusion_ros.doctor.starter import find_cameras, starter_rig
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.rig import load_rig
from support import forms
from support.bags import START_NS, bag_of, stream
from support.builders import bands, edit_rig, image_fields, in_process, seg_fusion, write_rig


def sections_of(text):
    return {part.splitlines()[0]: part for part in re.split(r"\n\n+", text) if part.strip()}


@pytest.fixture
def doctor(capsys):
    def run(*arguments):
        in_process("doctor", *arguments)
        return sections_of(capsys.readouterr().out)

    return run


def test_a_healthy_rig_gets_its_facts_and_no_complaint(doctor, tmp_path):
    rig = write_rig(tmp_path)
    bag = bag_of(tmp_path / "bag", stream("rgb"), stream("depth"), stream("labels"))
    in_process("calibrate", bag, "--rig", rig, "--accept")  # Nothing moves in it.
    doctor(rig, "--source", bag)
    said = doctor(rig, "--source", bag)
    assert "Errors: 0. Warnings: 0." in said
    for fact in (
        "/depth/image",
        "msg/Image",
        "16UC1, 64x48",
        "10.0 Hz",
        "0 ms from",
        "healthy",
        "aligned with rgb",
    ):
        assert fact in said["camera depth"]
    assert re.search(r"3 classes\n.*on 20 frames of bag\n +device +cpu", said["expert rgb"])


def telemetry(counts):
    return np.pad(counts, ((0, 2), (0, 0)))


@pytest.mark.parametrize(
    ("name", "oddity", "complaint"),
    [
        (
            "depth",
            {"topic": "/depth/image/compressedDepth"},
            "ERROR.*set the topic to /depth/image/compressedDepth",
        ),
        (
            "depth",
            {"form": lambda mm: image_fields(np.float32(mm), "32FC1")},
            "ERROR.*about 3000 m.*depth_unit_m",
        ),
        ("depth", {"form": lambda mm: image_fields(mm, "16UC1", step=4)}, "ERROR.*step is 4"),
        ("depth", {"lens": None}, "WARNING.*focal length is assumed"),
        (
            "depth",
            {"frame_id": "camera_depth_optical_frame"},
            "ERROR.*tf_static.*align_depth.enable:=true",
        ),
        ("depth", {"clock": lambda at: at - 450_000_000}, r"ERROR.*-450 ms.*time_offset_s: 0\.450"),
        ("depth", {"clock": lambda at: at + (at - START_NS) // 50}, r"WARNING.*drifted \+"),
        ("depth", {"clock": lambda _: 0}, "WARNING.*no stamps"),
        ("depth", {"clock": lambda _: START_NS}, "ERROR.*stands still.*stamps: arrival"),
        ("depth", {"frame_id": "\x1b[2Jx"}, r"ERROR.*\\x1b"),
        ("rgb", {"pixels": lambda rgb: 0 * rgb}, "ERROR.*black: check the lens cap"),
        ("rgb", {"pixels": lambda rgb: np.repeat(rgb[:1], 48, 0)}, r"ERROR.*tolerate: \[frozen\]"),
        ("thermal", {"pixels": telemetry}, "WARNING.*crop: {top: 0, bottom: 2}"),
        (
            "thermal",
            {
                "form": lambda c: forms.compressed(
                    "mono16; jpeg compressed mono8", np.uint8(c >> 8), "jpg"
                )
            },
            "WARNING.*JPEG leaves 8",
        ),
    ],
)
def test_each_fault_is_named_at_its_camera_with_a_fix(doctor, tmp_path, name, oddity, complaint):
    names = ["rgb", "depth", "thermal"]
    bag = bag_of(tmp_path / "bag", *(stream(n, 40, **oddity if n == name else {}) for n in names))
    said = doctor(write_rig(tmp_path, names), "--source", bag, "--seconds", 4)
    assert re.search(complaint, said.pop(f"camera {name}"))
    assert not any("ERROR" in text for text in said.values())


def test_a_stated_offset_ends_the_complaint(doctor, tmp_path):
    rig = write_rig(tmp_path)
    edit_rig(rig, depth={"time_offset_s": 0.45})
    bag = bag_of(
        tmp_path / "bag", stream("rgb"), stream("depth", clock=lambda at: at - 450_000_000)
    )
    assert not re.search("ERROR|WARNING", doctor(rig, "--source", bag)["camera depth"])


def test_models_and_calibrations_are_examined_too(doctor, tmp_path):
    rig = write_rig(tmp_path, calibrated=False)
    (tmp_path / "depth/model.onnx").write_bytes(b"other weights")
    said = doctor(rig, "--source", bag_of(tmp_path / "bag", stream("rgb"), stream("depth")))
    assert re.search("WARNING.*calibration is none.*seg-fusion calibrate", said["expert rgb"])
    assert re.search("ERROR.*sha256: does not match", said["expert depth"])
    assert "no joint calibration" in said["fusion"]


def test_without_a_rig_it_writes_one_for_the_cameras_it_sees_and_never_over_another(
    doctor, tmp_path
):
    bag = bag_of(
        tmp_path / "bag",
        stream("rgb", topic="/front/image_raw"),
        stream(
            "rgb", topic="/front/image_raw/compressed", form=lambda p: forms.image_file("png", p)
        ),
        stream(
            "rgb", topic="/a/infra1/image_raw", form=lambda p: image_fields(p[:, :, 0], "mono8")
        ),
        stream("depth", topic="/a/depth/image_raw", frame_id="other"),
        stream("depth", topic="/b/aligned_depth"),
        stream("thermal", topic="/lepton/image", pixels=telemetry),
        stream("labels"),
        stream("labels", topic="/seg_fusion/labels"),
    )
    out = tmp_path / "rig.yaml"
    listing = "".join(doctor("--source", bag, "--out", out).values())
    assert "/a/infra1/image_raw" in listing
    assert "labels" not in listing
    rig = load_rig(out)
    topics = {name: camera.topic for name, camera in rig.cameras.items()}
    assert topics == {
        "rgb": "/front/image_raw",
        "depth": "/b/aligned_depth",
        "thermal": "/lepton/image",
    }
    assert (rig.expert_names, rig.cameras["thermal"].crop.bottom) == (["rgb", "thermal"], 2)
    with pytest.raises(FileError, match="exists"):
        doctor("--source", bag, "--out", out)
    with pytest.raises(SetupError, match="found no camera"):
        doctor("--source", bag_of(tmp_path / "bare", stream("labels")), "--out", tmp_path / "new")


def test_the_other_images_of_a_depth_camera_are_not_taken_for_depth_or_thermal(doctor, tmp_path):
    def floats(millimetres):
        return image_fields(np.float32(millimetres / 1000), "32FC1")

    bag = bag_of(
        tmp_path / "bag",
        stream("rgb", topic="/depth_camera/color/image_raw"),
        stream("depth", topic="/cam/confidence/confidence_map", form=floats),
        stream("depth", topic="/cam/amplitude", form=floats),
        stream("depth", topic="/cam/depth/depth_registered", form=floats),
        stream("thermal", topic="/cam/ir/image_raw"),
    )
    doctor("--source", bag, "--out", tmp_path / "rig.yaml")
    topics = [camera.topic for camera in load_rig(tmp_path / "rig.yaml").cameras.values()]
    assert topics == ["/depth_camera/color/image_raw", "/cam/depth/depth_registered"]


def test_the_starter_rig_takes_only_what_shows_itself_to_be_a_camera(doctor, tmp_path):
    def grey(counts):
        return 40 * (counts - 30000)

    bag = bag_of(
        tmp_path / "bag",
        stream("rgb", topic="/rgb/image/zstd", form=lambda p: forms.zstd_image(p, "rgb8")),
        stream("depth"),
        stream("thermal", topic="/os/nearir_image"),
        stream("thermal", topic="/scanner/image", pixels=lambda p: np.tile(p, 4)),
        stream("thermal", topic="/left/image_raw", pixels=grey),
        stream("depth", topic="/a/values"),
    )
    said = "".join(doctor("--source", bag, "--out", tmp_path / "rig.yaml").values())
    rig = load_rig(tmp_path / "rig.yaml")
    assert [camera.topic for camera in rig.cameras.values()] == ["/rgb/image/zstd", "/depth/image"]
    assert (rig.expert_names, rig.cameras["rgb"].info_topic) == (
        ["rgb", "depth"],
        "/rgb/camera_info",
    )
    for cause in ("nearir_image: .*lidar", "image: .*panorama", "image_raw: nothing says whether"):
        assert re.search(cause, said)


@pytest.mark.parametrize(
    ("name", "keys", "modality"),
    [
        ("thermal", {}, "thermal"),
        ("thermal", {"pixels": lambda p: p - 25000, "frame_id": "boson_optical"}, "thermal"),
        (
            "thermal",
            {"form": lambda p: image_fields(np.uint8(p // 2), "mono8"), "frame_id": "lepton"},
            "thermal",
        ),
        ("depth", {"topic": "/rgb/plane"}, "depth"),
    ],
)
def test_values_a_frame_or_a_camera_info_are_evidence_too(doctor, tmp_path, name, keys, modality):
    bag = bag_of(tmp_path / "bag", stream("rgb"), stream(name, **{"topic": "/cam/raw"} | keys))
    doctor("--source", bag, "--out", tmp_path / "rig.yaml")
    assert list(load_rig(tmp_path / "rig.yaml").cameras) == ["rgb", modality]


def test_what_cannot_be_read_is_named_with_its_own_cause(doctor, tmp_path):
    bag = bag_of(
        tmp_path / "bag",
        stream("rgb", topic="/a/h264", form=lambda p: forms.compressed("h264", p, "bmp")),
        stream("rgb", topic="/b/color", form=lambda p: image_fields(p, "rgb8", step=4)),
    )
    with pytest.raises(SetupError, match=r"/a/h264: it is H.264.*\n.*/b/color: step is 4") as said:
        doctor("--source", bag, "--out", tmp_path / "rig.yaml")
    assert "ROS_DOMAIN_ID" not in str(said.value)

    kinds = {"/rgb/image/ffmpeg": "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"}
    seen, fix = Observation(True, kinds), "republish .* -r in/ffmpeg:=/rgb/image/ffmpeg"
    with pytest.raises(SetupError, match=fix):
        starter_rig(find_cameras(seen, "/"))
    assert re.search(
        fix, CameraChecks(load_rig(write_rig(tmp_path)), seen).sections["rgb"].errors[0]
    )


def test_cameras_that_are_all_still_get_a_warning_and_no_error(doctor, tmp_path):
    still = (stream(name, pixels=lambda _, name=name: bands()[name]) for name in ("rgb", "depth"))
    said = doctor(write_rig(tmp_path), "--source", bag_of(tmp_path / "bag", *still))
    assert "unless it is a simulator" in " ".join(said["camera depth"].split())


def test_live_it_reads_the_qos_and_a_running_nodes_diagnostics_and_fails_on_an_error(
    graph, tmp_path
):
    rig = write_rig(tmp_path)
    graph.add_cameras("rgb", reliable=False)
    graph.start(rig, ["rgb"])
    graph.fuses("rgb")
    result = seg_fusion("doctor", rig, "--seconds", 2)
    said = sections_of(result.stdout)
    assert result.returncode == 1
    assert re.search(
        r"best effort, volatile\n.*rgb8, 64x48\n.*healthy.*\n.* Hz", said["camera rgb"]
    )
    assert "nothing publishes it; start the driver" in said["camera depth"]
    assert "expert_depth says: absent" in said["fusion"]
