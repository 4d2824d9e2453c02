import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.rig import Overrides, load_rig

RIG = """\
classes: [no, on, "010"]
cameras:
  rgb: {topic: front/image}
  heat: {topic: /ir/image, modality: thermal}
experts:
  rgb: {model: street_rgb}
  night: {model: street_thermal, cameras: [heat]}
fusion:
  method: bayes
  reference: night
  max_age_s: 5e-1
"""


def load(folder, text, encoding="utf-8", **overrides):
    (folder / "rig.yaml").write_bytes(text.encode(encoding))
    return load_rig(folder / "rig.yaml", Overrides(**overrides))


def test_a_rig_fills_in_what_names_imply(tmp_path):
    rig = load(tmp_path, RIG)
    assert rig.expert_names == ["night", "rgb"]
    assert [entry.name for entry in rig.classes()] == ["no", "on", "010"]
    camera = rig.cameras_of("rgb")[0]
    assert (camera.modality, camera.topic) == ("rgb", "/front/image")
    assert camera.info_topic == "/front/camera_info"
    assert rig.stored_card_of("night").inputs[0].modality == "thermal"
    assert rig.file.fusion.max_age_s == 0.5


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (RIG, "utf-8-sig"),
        (RIG, "utf-16"),
        (RIG.replace("\n", "\r\n"), "utf-8"),
        (RIG.replace("bayes", "Bayes").replace("thermal}", "THERMAL}"), "utf-8"),
        ("---\n# Mine\n" + RIG + "  sync:\n", "utf-8"),
    ],
    ids=["BOM", "UTF-16", "CRLF", "case", "blank value"],
)
def test_a_rig_as_people_save_it_reads_like_a_clean_one(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding) == load(tmp_path, RIG)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("method:", "metod:", "fusion: unknown key 'metod'; did you mean 'method'"),
        ("bayes", "best", "fusion.method: 'best' is not a method; choose one of average"),
        ("5e-1", "-1", "fusion.max_age_s: Input should be greater than 0"),
        ("reference: night", "reference: day", "fusion.reference: set it to one of rgb, night"),
        (", modality: thermal", "", "cameras.heat.modality: set it to rgb or depth or thermal"),
        ("[heat]", "[ir]", "experts.night.cameras: there is no camera 'ir'; set it to one of"),
        ("front/image", "front image", "cameras.rgb.topic: .* is not a ROS topic; write it like"),
        ("front/image", "front/camera_info", "cameras.rgb.topic: .* is also where a camera_info"),
        ("thermal}", "thermal, aligned_with: cam}", "heat.aligned_with: there is no camera 'cam'"),
        ("thermal}", "thermal, mount: {parent: heat}}", "mount.parent: leads from heat to heat"),
        ("thermal}", "thermal, mount: {parent: rgb, xyz: 1}}", "did you mean 'xyz_m'"),
        ("thermal}", "thermal, encoding: h264}", "heat.encoding: it is H.264 video"),
        ("  night:", "  rgb:", "line 7 repeats the key 'rgb'"),
        ("{model: street_rgb}", "{}", "experts.rgb.model: is missing; add it"),
        ("street_rgb", "mine", "experts.rgb.model: there is no .*mine/card.yaml; give an expert"),
        ("street_rgb", "indoor_depth", "experts.rgb.model: reads depth, but the camera 'rgb'"),
        ("classes:", "version: 2\nnovelty: 1\nclasses:", "reads version 1, not 2; upgrade"),
        ("[no, on,", "[no, No,", "classes: the class 'no' is listed twice"),
    ],
)
def test_a_wrong_rig_gives_the_file_the_key_and_the_fix(tmp_path, old, new, message):
    with pytest.raises(FileError, match=f"rig.yaml: .*{message}"):
        load(tmp_path, RIG.replace(old, new)).card_of("rgb")


@given(st.integers(0, len(RIG)), st.integers(0, 20), st.text(" \n:-[]{},&*!#'a1é", max_size=6))
def test_any_edit_gives_a_rig_or_our_error(tmp_path, start, length, typed):
    with contextlib.suppress(FileError):
        rig = load(tmp_path, RIG[:start] + typed + RIG[start + length :])
        assert all(rig.cameras_of(name)[0].topic.startswith("/") for name in rig.expert_names)


def test_overrides_replace_the_rigs_settings(tmp_path):
    rig = load(tmp_path, RIG, method="average", thermal_topic="/flir/_42/raw")
    assert rig.file.fusion.method == "average"
    assert rig.cameras_of("night")[0].info_topic == "/flir/_42/camera_info"
    with pytest.raises(SetupError, match=r"depth_topic: the rig .* has 0 depth cameras"):
        load(tmp_path, RIG, depth_topic="/d")
    with pytest.raises(SetupError, match=r"fusion\.device: .*'auto', 'cpu' or 'cuda'"):
        load(tmp_path, RIG, device="gpu")


def test_an_unknown_rig_lists_the_built_in_ones():
    with pytest.raises(FileError, match="one of indoor, sim, sim_unaligned, street"):
        load_rig("outdoor")


def test_shipped_models_bring_their_joint_calibration_under_any_names(tmp_path):
    text = "cameras: {rgb: {topic: /a}, thermal: {topic: /b}}\nexperts:\n"
    text += "  heat: {model: street_thermal, cameras: [thermal]}\n"
    assert [fit.experts for fit in load(tmp_path, text).joint_calibration().subsets] == [("heat",)]
    joint = load(tmp_path, text + "  rgb: {model: street_rgb}\n").joint_calibration()
    assert joint.subsets[-1].experts == joint.subsets[-1].auto.experts == ("rgb", "heat")
    assert joint.subsets[-1].pool == load_rig("street").joint_calibration().subsets[-1].pool
