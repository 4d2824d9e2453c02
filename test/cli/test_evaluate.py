import csv
import json
import re
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader

from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.names import IMAGE
from seg_fusion_ros.recording.bags import open_bag, write_bag
from seg_fusion_ros.recording.messages import SampleRecording, camera_kinds
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.image import CameraImage
from support.bags import drive
from support.builders import bands, in_process, seg_fusion, write_dataset, write_expert, write_rig

FIRST_NS = 1_700_000_000 * 10**9
METHODS = ["average", "bayes", "dirichlet", "pooled", "auto"]


class Bench:
    """Eight distinct frames at 10 Hz, three times over, as a split and as a bag."""

    def __init__(self, folder):
        self.folder, self.out, self.bag = folder, folder / "out", folder / "bag"
        self.rig, self.split = write_rig(folder / "rig"), write_dataset(folder / "data", frames=8)
        in_process("pack", self.split, self.bag, "--rig", self.rig, "--seconds", 2.4)

    def evaluate(self, source, *options):
        in_process("evaluate", source, "--rig", self.rig, "--out", self.out, "--force", *options)
        return json.loads((self.out / "report.json").read_text())

    def rows(self):
        with (self.out / "frames.csv").open(newline="") as stream:
            return list(csv.DictReader(stream))

    def without_truth(self, change=lambda recorded: recorded):
        with open_bag(self.bag) as bag:
            kept = map(
                change, bag.messages(camera_kinds(list(load_rig(self.rig).cameras.values())))
            )
            write_bag(self.folder / "bare", sorted(filter(None, kept), key=lambda r: r.time_ns))
        return self.folder / "bare"

    def label(self, name, labels):
        (self.folder / "labels").mkdir(exist_ok=True)
        Image.fromarray(labels).save(self.folder / "labels" / name, "PNG")
        return self.folder / "labels"


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_the_command_prints_a_table_and_two_runs_write_identical_files(bench):
    command = ("evaluate", bench.bag, "--rig", bench.rig, "--fault", "rgb:noise=0.5@1", "--out")
    result = seg_fusion(*command, bench.out)
    assert result.returncode == 0, result.stderr
    in_process(*command, bench.folder / "again")
    for name in ("report.json", "frames.csv", "report.html"):
        assert (bench.out / name).read_bytes() == (bench.folder / "again" / name).read_bytes()
    report = json.loads((bench.out / "report.json").read_text())
    assert (report["frames"], list(report["results"])) == (24, ["rgb", "depth", *METHODS])
    for name, figures in report["results"].items():
        assert figures["miou"] == pytest.approx(np.mean([*figures["iou"].values()]), abs=0.01)
        assert re.search(rf"{name} +{figures['miou']:.1f} ", result.stdout)
        assert {"macc", "mean_precision", "ece", "log_loss"} <= figures.keys()
    with pytest.raises(FileError, match="--force"):
        in_process(*command, bench.out)


def test_a_split_and_its_bags_score_alike_and_follow_the_labels(bench):
    before = bench.evaluate(bench.split)["results"]["rgb"]["iou"]["wall"]
    for path in (bench.split / "labels").iterdir():  # The top quarter says floor throughout.
        labels = np.array(Image.open(path))
        labels[:12] = 0
        Image.fromarray(labels).save(path)
    results = bench.evaluate(bench.split)["results"]
    assert results["rgb"]["iou"]["wall"] == pytest.approx(0.75 * before, abs=1.5)
    for storage in ("sqlite3", "mcap"):
        bag = bench.folder / storage
        in_process("pack", bench.split, bag, "--rig", bench.rig, "--storage", storage)
        assert bench.evaluate(bag)["results"] == results
        with AnyReader([bag]) as reader:
            assert {
                t: i.msgcount for t, i in reader.topics.items() if i.msgtype == IMAGE
            } == dict.fromkeys(("/rgb/image", "/depth/image", "/ground_truth/labels"), 8)


def test_each_network_runs_once_per_distinct_image_even_with_folds(bench):
    report = bench.evaluate(bench.bag, "--folds", 3)
    assert report["calibration_frames_tested"] == 24  # Each fold is the same eight images.
    assert [camera["network_runs"] for camera in report["cameras"].values()] == [8, 8]


def test_folds_never_score_a_frame_under_a_calibration_that_saw_it(bench):
    for path in sorted((bench.split / "labels").iterdir())[4:]:
        Image.fromarray((np.array(Image.open(path)) + 1) % 3).save(path)
    before = {path: path.read_bytes() for path in bench.rig.parent.rglob("*.yaml")}
    report = bench.evaluate(bench.split, "--folds", 2)
    # Each half teaches what is wrong for the other. Any leak would get some of it right.
    assert report["results"]["bayes"]["miou"] < 2 < 30 < report["results"]["rgb"]["miou"]
    assert {path: path.read_bytes() for path in bench.rig.parent.rglob("*.yaml")} == before


def test_testing_on_calibration_frames_is_said_whatever_file_they_come_in(bench, capsys):
    assert bench.evaluate(bench.bag)["calibration_frames_tested"] == 0
    for path in sorted((bench.split / "labels").iterdir())[2:]:
        path.unlink()
    in_process("calibrate", bench.split, "--rig", bench.rig, "--accept")
    assert bench.evaluate(bench.bag)["calibration_frames_tested"] == 6
    assert "Tested on calibration frames: at least 6 of these 24" in capsys.readouterr().out


def test_calibration_frames_are_known_after_they_were_compressed(bench):
    in_process("calibrate", bench.split, "--rig", bench.rig)
    for path in list((bench.split / "rgb").iterdir()):
        Image.open(path).save(path.with_suffix(".jpg"), quality=90)
        path.unlink()
    assert bench.evaluate(bench.split, "--experts", "rgb")["calibration_frames_tested"] == 8


def test_the_advice_names_an_expert_that_beats_auto(bench):
    for path in (bench.split / "depth").iterdir():  # It looks elsewhere.
        Image.fromarray(np.roll(np.array(Image.open(path)), 24, axis=1)).save(path)
    assert "recalibrate, or use rgb alone" in bench.evaluate(bench.split)["advice"][1]


def test_a_stale_calibration_is_refused(bench):
    in_process("calibrate", bench.split, "--rig", bench.rig)
    write_expert(bench.rig.parent / "depth", "depth", reads=0)
    with pytest.raises(FileError, match=r"rig.calibration.yaml: .*stale.*'depth'"):
        bench.evaluate(bench.bag)
    in_process("calibrate", bench.split, "--rig", bench.rig)
    assert bench.evaluate(bench.bag)["results"]["auto"]["miou"] > 85


@pytest.mark.parametrize("victim", ["rgb", "depth"])
@pytest.mark.parametrize("kind", ["dropout", "black", "saturate", "noise", "freeze", "delay"])
def test_through_a_fault_every_frame_is_labelled_by_the_other_expert(bench, victim, kind):
    report = bench.evaluate(bench.bag, "--fault", f"{victim}:{kind}@0.5-1.5")
    (fault,), other = report["faults"], "depth" if victim == "rgb" else "rgb"
    assert (fault["frames"], fault["availability"], fault["left_out_after_s"]) == (10, 100, 0)
    assert fault["miou"]["auto"] == fault["miou"][other] > 85
    assert fault["back_after_s"] <= 0.3
    assert [row["method"] for row in bench.rows()][4:15] == ["pooled"] + [f"{other} alone"] * 10
    assert report["timeline"][victim][1]["start_s"] == 0.5


def test_in_a_split_neither_a_duplicate_nor_a_black_frame_touches_the_next(bench):
    for folder in ("rgb", "depth", "labels"):
        shutil.copy(bench.split / folder / "f0.png", bench.split / folder / "f1.png")
    Image.new("RGB", (64, 48)).save(bench.split / "rgb" / "f3.png")
    report = bench.evaluate(bench.split)
    assert [row["state:rgb"] for row in bench.rows()] == ["fused"] * 3 + ["black"] + ["fused"] * 4
    assert report["results"]["auto"]["miou"] > 85
    report = bench.evaluate(bench.split, "--fault", "depth:freeze@0.5")
    assert report["faults"][0]["left_out_after_s"] == 0


def test_without_ground_truth_it_reports_rates_agreement_and_availability(bench):
    def thinned(recorded):
        number = (recorded.stamp_ns - FIRST_NS) // 10**8
        silent = number % 2 if recorded.topic == "/depth/image" else 10 <= number < 14
        return None if silent else recorded

    report = bench.evaluate(bench.without_truth(thinned))
    assert (report["results"], report["labelled_frames"], report["frames"]) == ({}, 0, 22)
    assert report["cameras"]["depth"]["rate_hz"] == 5
    assert report["availability"]["rgb"] == pytest.approx(100 * 20 / 22, abs=0.01)
    assert report["availability"]["auto"] > report["availability"]["rgb"]
    assert 50 < report["agreement"]["rgb"]["depth"] < 100
    with pytest.raises(FileError, match=r"0 labelled frames.*its topics are /depth/image"):
        in_process("calibrate", bench.folder / "bare", "--rig", bench.rig)


def test_labels_may_be_named_by_the_time_of_recording_and_a_near_miss_is_said(bench):
    bag = bench.without_truth(lambda r: replace(r, time_ns=r.time_ns + 70_000_123))
    labels = bench.label(f"{FIRST_NS + 70_000_123}.png", bands()["labels"])
    assert bench.evaluate(bag, "--labels", labels)["results"]["rgb"]["miou"] > 85
    bench.label(f"{FIRST_NS + 220_000_000}.png", bands(16)["labels"])
    assert "went to the nearest: 1" in " ".join(bench.evaluate(bag, "--labels", labels)["notes"])


def test_a_slow_camera_is_calibrated_as_stale_as_it_is_fused(bench):
    """The bands move fast, so depth's old frames are wrong although its own are right."""
    cameras = list(load_rig(bench.rig).cameras.values())

    def read(index):
        pixels = bands(8 * index)
        images = {"rgb": CameraImage("rgb", pixels["rgb"])}
        if index % 3 == 0:
            images["depth"] = CameraImage("depth", pixels["depth"] / np.float32(1000))
        return Sample(images, pixels["labels"])

    kinds = camera_kinds(cameras) | {"/ground_truth/labels": IMAGE}
    write_bag(
        bench.folder / "mixed", SampleRecording("", (), cameras, read, 90, 30).messages(kinds)
    )
    in_process("calibrate", bench.folder / "mixed", "--rig", bench.rig)
    report = bench.evaluate(bench.folder / "mixed")
    promised = load_rig(bench.rig).joint_calibration().subsets[-1].cross_validated_miou
    assert promised["depth alone"] == pytest.approx(report["results"]["depth"]["miou"] - 15, abs=12)
    assert report["results"]["auto"]["over_best_expert"]["gain"] > -0.5
    assert report["results"]["rgb"]["miou"] > 85


def test_a_camera_whose_clock_is_ahead_is_named_and_costs_the_other_nothing(bench):
    def ahead(recorded):
        if "depth" in recorded.topic:
            sec, nanosec = divmod(recorded.stamp_ns + 6 * 10**8, 10**9)
            recorded.message.header.stamp.sec, recorded.message.header.stamp.nanosec = sec, nanosec
        return recorded

    labels = bench.label(f"{FIRST_NS + 10**9}.png", bands(16)["labels"])
    report = bench.evaluate(bench.without_truth(ahead), "--labels", labels)
    assert report["results"]["rgb"]["miou"] > 85
    assert "/depth/image: its stamps are +600 ms" in " ".join(report["notes"])


def test_a_few_labels_named_by_stamp_are_scored_and_strays_are_said(bench):
    bench.label(f"{FIRST_NS + 10**8}.PNG", bands(8)["labels"])
    bench.label("1700000000.3001_night.png", bands(24)["labels"])
    bench.label("5.png", bands()["labels"])
    labels = bench.label("preview.png", bands()["rgb"])
    (labels / "Thumbs.db").write_text("")
    report = bench.evaluate(bench.without_truth(), "--labels", labels)
    assert (report["frames"], report["replayed_frames"]) == (2, 24)
    assert report["results"]["auto"]["conditions"]["night"] > 85
    assert [number for number, row in enumerate(bench.rows()) if row["miou:auto"]] == [1, 3]
    assert all(any(name in note for note in report["notes"]) for name in ("5.png", "preview.png"))


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        (f"{FIRST_NS}.png", bands()["labels"] + 5, "holds the id 5, but the rig lists 3"),
        (f"{FIRST_NS}.png", bands(size=(32, 24))["labels"], "32x24 is another shape"),
        (f"{FIRST_NS}.png", bands()["rgb"] & np.uint8([255, 0, 0]), "is no class's; repaint it"),
        ("12.png", bands()["labels"], f"no label has an image's stamp.*from {FIRST_NS}"),
    ],
)
def test_wrong_labels_name_the_file_and_leave_nothing(bench, name, labels, message):
    with pytest.raises(FileError, match=f"labels/{name}: .*{message}"):
        bench.evaluate(bench.bag, "--labels", bench.label(name, labels))
    assert not bench.out.exists()


def test_a_missing_topic_lists_the_bags_and_nothing_is_written_into_it(bench):
    with pytest.raises(FileError, match="inside the bag"):
        in_process("evaluate", bench.bag, "--rig", bench.rig, "--out", bench.bag / "report")
    with pytest.raises(FileError, match="inside the bag"):
        in_process("evaluate", bench.bag / "bag.db3", "--rig", bench.rig, "--out", bench.bag)
    with pytest.raises(FileError, match="never replaced"):
        in_process("pack", bench.split, bench.bag, "--rig", bench.rig)
    bench.rig.write_text(bench.rig.read_text().replace("/depth/image", "/other"))
    with pytest.raises(FileError, match=r"on /other; its topics are /depth/image .*/rgb/image"):
        bench.evaluate(bench.bag)
    assert list(bench.evaluate(bench.bag, "--experts", "rgb")["results"]) == ["rgb", *METHODS]


def test_a_cut_off_bag_is_scored_and_marked_partial(bench):
    file = bench.bag / "bag.db3"
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    report = bench.evaluate(bench.bag)
    assert report["partial"]
    assert 10 < report["frames"] < 20
    assert "bag (partial)" in (bench.out / "report.html").read_text()


def test_a_gap_of_years_and_a_camera_that_is_recorded_late_are_replayed(bench):
    def moved(recorded):
        years_ns = 10**17 * (recorded.stamp_ns >= FIRST_NS + 10**9)
        return replace(
            recorded, time_ns=recorded.time_ns + years_ns + 10**7 * ("depth" in recorded.topic)
        )

    report = bench.evaluate(bench.without_truth(moved))
    assert report["availability"]["auto"] == 100
    assert bench.rows()[0]["experts"] == bench.rows()[-1]["experts"] == "depth,rgb"


def test_a_users_own_method_joins_the_comparison_or_fails_with_its_cause(bench, monkeypatch):
    (bench.folder / "my_fusion.py").write_text(
        "def mean(p): return sum(p.values())\n"
        "def shifted(p): return p['rgb'][:, :, [1, 2, 0]]\n"
        "def broken(p): return p['sonar']\n"
        "def labels(p): return p['rgb'].argmax(2)\n"
        "def logs(p): return p['rgb'] - 1\n"
    )
    monkeypatch.chdir(bench.folder)
    with_method = partial(bench.evaluate, bench.split, "--method")
    results = with_method("my_fusion:mean", "--method", "my_fusion.py:shifted")["results"]
    assert results["my_fusion:mean"]["miou"] == pytest.approx(results["average"]["miou"], abs=0.1)
    assert results["my_fusion.py:shifted"]["miou"] < 2
    for spec, cause in {
        "my_fusion:broken": r"raised KeyError: 'sonar' \(.*my_fusion.py, line 3",
        "my_fusion:labels": r"shape \(6, 8\), not \(6, 8, 3\)",
        "my_fusion:logs": "return probabilities",
        "my_fusion:absent": "has no function 'absent'",
        "nowhere:mean": "cannot be imported: ModuleNotFoundError",
    }.items():
        with pytest.raises(SetupError, match=cause):
            with_method(spec)


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    classes = ("<script>alert(1)</script>", "[bold]", '"chair"')
    rig, split = write_rig(tmp_path / "rig", classes=classes), write_dataset(tmp_path / "d")
    (tmp_path / "d" / "dataset.yaml").write_text(json.dumps({"classes": classes}))
    for path in split.glob("*/f0.png"):
        path.rename(path.with_name("=<b>x.png"))
    in_process("evaluate", split, "--rig", rig, "--out", tmp_path, "--fault", "rgb:black@0.2")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "=&lt;b&gt;x.png" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    sections = (
        "Scores,IoU by class,Faults,Timeline,Agreement,Reliability,Confusion matrices,Worst frames"
    )
    assert re.findall("<h2>(.*)</h2>", page) == sections.split(",")
    assert ",'=<b>x.png," in (tmp_path / "frames.csv").read_text()


@pytest.mark.parametrize(("rig", "name"), [("indoor", "nyuv2"), ("street", "mfnet")])
def test_on_real_frames_auto_beats_the_best_expert_with_honest_confidence(
    tmp_path, real_data, rig, name
):
    in_process("evaluate", real_data / name / "test", "--rig", rig, "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    auto = report["results"]["auto"]
    assert report["calibration_frames_tested"] == 0
    assert auto["over_best_expert"]["gain"] > 0
    assert all(gain["high"] >= 0 for gain in report["auto_over"].values())
    assert all(result["ece"] <= 3 for result in (auto, *report["subsets"].values()))
    assert all(camera["states"]["fused"] >= 99 for camera in report["cameras"].values())
    assert list(auto["conditions"]) == (["day", "night"] if name == "mfnet" else [])


def test_a_labels_topic_that_is_asked_for_must_be_there_even_under_its_usual_name(tmp_path):
    bag, rig = drive(tmp_path / "bag", 3), write_rig(tmp_path / "rig")
    options = ("--out", tmp_path / "out", "--labels-topic", "/ground_truth/labels")
    with pytest.raises(FileError, match="has no images on /ground_truth/labels"):
        in_process("evaluate", bag, "--rig", rig, *options)
