"""`seg-fusion train` on a bag: from a teacher, and from a few labels."""

import numpy as np
import pytest
import yaml
from PIL import Image

from seg_fusion_ros.errors import FileError, SegFusionError
from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.files.folders import models_folder
from seg_fusion_ros.recording.progress import silent
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.training.bag_dataset import BagDataset
from seg_fusion_ros.training.distillation import TeacherThresholds
from support.bags import START_NS, drive, scene
from support.builders import edit_rig, in_process, write_rig
from support.foreign import tensor_of

torch = pytest.importorskip("torch", reason="needs the torch extra")

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.training.expert import build_network
from seg_fusion_ros.training.fine_tuning import BaseExpert
from seg_fusion_ros.training.recipe import load_recipe

SMALL = ("--backbone", "test_resnet", "--no-pretrained", "--size", "64x48", "--device", "cpu")


def turned_and_dark_at_the_end(index, name, pixels):
    if name == "thermal":
        return pixels[::-1, ::-1]
    return pixels // 4 if index >= 24 else pixels


@pytest.fixture
def robot(tmp_path):
    """An RGB expert, and a thermal camera that hangs upside down and has none."""
    rig = write_rig(tmp_path / "rig", ("rgb",))
    edit_rig(
        rig, thermal={"topic": "/thermal/image", "mount": {"parent": "rgb", "rpy_deg": [0, 0, 180]}}
    )
    return rig, drive(tmp_path / "bag", 30, ("rgb", "thermal"), turned_and_dark_at_the_end)


def write_labels(folder, frames):
    folder.mkdir()
    for index in frames:
        Image.fromarray(scene(index)["labels"]).save(folder / f"{START_NS + index * 10**8}.png")
    return folder


def course_of(robot, hold_back=0.0):
    rig = load_rig(robot[0])
    return BagDataset(
        str(robot[1]), rig, [rig.cameras["thermal"]], (64, 48), hold_back, print, silent
    )


def accuracy(split):
    """Of the labels, against what the thermal image itself shows."""
    samples = [split.read(index) for index in range(len(split))]
    labels = np.array([sample.labels for sample in samples])
    shown = np.array([(s.images["thermal"].pixels - 29900) // 200 for s in samples])
    return (labels == shown)[labels != 255].mean(), (labels != 255).mean()


def test_the_teachers_labels_are_confident_well_lit_and_in_the_students_view(robot):
    with course_of(robot).taught("rgb", TeacherThresholds(0.9, 50)) as (split, _):
        right, kept = accuracy(split)
        assert (len(split), right > 0.99, 0.5 < kept < 0.97) == (24, True, True)
    with course_of(robot).taught(str(robot[0].parent / "rgb"), TeacherThresholds(0, 0)) as (
        split,
        _,
    ):
        assert (len(split), accuracy(split)[1]) == (30, 1)


def test_what_the_teacher_sees_as_none_of_the_rigs_classes_teaches_nothing(robot):
    content = yaml.safe_load(robot[0].read_text()) | {"classes": ["floor", "wall"]}
    content["experts"]["rgb"]["classes"] = {}
    robot[0].write_text(yaml.safe_dump(content))
    with course_of(robot).taught("rgb", TeacherThresholds(0.8, 50)) as (split, _):
        assert accuracy(split)[0] > 0.93


def test_a_persons_labels_are_carried_into_the_students_view(robot, tmp_path):
    with course_of(robot, 0.2).labelled(write_labels(tmp_path / "labels", range(10))) as splits:
        assert [(len(split), *accuracy(split)) for split in splits] == [(8, 1, 1), (2, 1, 1)]


def test_a_student_is_marked_and_only_frames_that_it_never_saw_calibrate_it(
    robot, tmp_path, capsys
):
    (rig, bag), out = robot, tmp_path / "rig/thermal"
    teach = ("--rig", rig, "--teacher", "rgb", "--modality", "thermal", "--steps", 60, *SMALL)
    in_process("train", bag, *teach, "--out", out)
    assert "20 frames (left out: 6 held back, 4 too dark" in capsys.readouterr().out
    made, unseen = read_card(out), scene(0, shift=2)
    assert (made.calibration, made.provenance.labels) == (None, "model-labelled by rgb")
    assert all(flag in made.provenance.command for flag in ("--min-confidence", "--hold-back"))
    answer = tensor_of(out, unseen["thermal"], "thermal").argmin(axis=2)
    assert (answer == unseen["labels"][2::4, 2::4]).mean() > 0.8
    assert [path.name for path in out.rglob("*.png")] == ["curves.png"]

    rig.write_text(rig.read_text().replace("experts:\n", "experts:\n  thermal: {model: thermal}\n"))
    rig.write_text(rig.read_text().replace("fusion:\n", "fusion:\n  reference: rgb\n"))
    in_process("extract", bag, "--rig", rig, "--frames", 5, "--out", tmp_path / "frames")
    stamps = [int(path.stem) for path in (tmp_path / "frames/JPEGImages").iterdir()]
    assert {(stamp - START_NS) // 10**8 for stamp in stamps} <= {4, 5, 14, 15, *range(24, 30)}
    with pytest.raises(FileError, match="trained on all its labelled frames"):
        in_process("calibrate", bag, "--rig", rig, "--labels", write_labels(tmp_path / "a", [0, 1]))
    in_process("calibrate", bag, "--rig", rig, "--labels", write_labels(tmp_path / "b", range(20)))
    assert load_rig(rig).card_of("thermal").calibration.frames == 4
    assert "trained on were left out: 16" in capsys.readouterr().out

    more = ("--labels", write_labels(tmp_path / "c", range(26, 30)), "--steps", 1)
    in_process("train", bag, "--rig", rig, "--from", out, *more, "--out", tmp_path / "tuned")
    tuned = read_card(tmp_path / "tuned").provenance
    assert (len(tuned.fingerprints), tuned.labels) == (20 + 3, made.provenance.labels)


def test_a_shipped_expert_keeps_in_fine_tuning_what_it_knows_of_the_classes_that_stay():
    base, image = (
        BaseExpert.at(models_folder() / "sim_rgb"),
        SimulatedSplit("val").read(0).images["rgb"],
    )
    classes, recipe = (
        ["cone", *base.card.class_names[::-1]],
        load_recipe(None, from_base=base.recipe_changes()),
    )
    network = build_network(recipe, base.card.inputs, len(classes), pretrained=False)
    base.copy_weights_to(network, classes)
    features = torch.from_numpy(preprocess(image, base.card.inputs[0]).features)[None]
    answer = network.eval()(features)[0, 1:].flip(0).argmax(0).numpy()
    assert (answer == tensor_of(base.folder, image.pixels).argmin(axis=2)).mean() > 0.995


@pytest.mark.parametrize("abstain", [True, False])
def test_fine_tuning_keeps_whether_a_depth_expert_abstains(abstain):
    base = BaseExpert.at(models_folder() / "sim_depth")
    inputs = (base.card.inputs[0].model_copy(update={"abstain": abstain}),)
    base = BaseExpert(base.folder, base.card.model_copy(update={"inputs": inputs}))
    assert load_recipe(None, from_base=base.recipe_changes()).abstain is abstain


def test_fine_tuning_takes_new_classes_from_the_labels_and_calibrates_on_the_rest(robot, tmp_path):
    labels, out = write_labels(tmp_path / "labels", range(15)), tmp_path / "tuned"
    (labels / "dataset.yaml").write_text("classes: [cold, mild, person]")
    tune = ("--from", "street_thermal", "--size", "64x48", "--steps", 20)
    in_process("train", robot[1], "--rig", robot[0], "--labels", labels, *tune, "--out", out)
    made = read_card(out)
    assert made.class_names == ("cold", "mild", "person")
    assert (made.provenance.origin, made.provenance.frames, made.calibration.frames) == (
        "street_thermal",
        12,
        3,
    )
    assert "MFNet" in made.provenance.credit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--modality thermal", "has 0 labelled frames.*--teacher"),
        ("--modality depth --teacher rgb", "has 0 depth cameras"),
        ("--modality thermal --teacher nobody", "--teacher: .* or an expert of the rig: rgb"),
        ("--modality thermal --teacher rgb --min-brightness 200", "0 frames can teach.*too dark"),
        ("--modality thermal --teacher rgb --labels x", "not both"),
        ("--modality thermal --from sim_rgb", "reads rgb"),
        ("--modality thermal --teacher rgb --camera rgb", "--camera: 'rgb' gives no thermal"),
        ("--teacher rgb", "give --modality"),
        ("--from RIG/rgb", "cannot be trained further"),
    ],
)
def test_a_wrong_request_names_its_cause(robot, tmp_path, options, message):
    words = options.replace("RIG", str(robot[0].parent)).split()
    with pytest.raises(SegFusionError, match=message):
        in_process("train", robot[1], "--rig", robot[0], "--out", tmp_path / "out", *words)
    assert not (tmp_path / "out").exists()
