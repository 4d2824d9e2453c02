"""What a student that learned from an unlabelled bag adds to its teacher.

The training frames are dealt out in runs of ten: one half, labelled, to the RGB teacher, and the
other, without its labels, to the student's bag. `val` calibrates and `test` scores.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from seg_fusion_ros.cli.main import app
from seg_fusion_ros.evaluation.comparison import condition_of

_RUN = 10


def measure(
    dataset: Path, student: str, work: Path, steps: int, day_teacher: bool
) -> dict[str, Any]:
    """What `work` holds already is not made again."""
    if not (work / "data").exists():
        _deal(dataset, student, work / "data", day_teacher)
    rig, calibrated, report = work / "rig.yaml", work / "calibrated", work / "report"
    experts = {"rgb": {"model": "teacher"}, student: {"model": "student"}}
    cameras = {name: {"topic": f"/{name}/image"} for name in experts}
    rig.write_text(json.dumps({"cameras": cameras, "experts": experts}))
    train, bag = ["train", "--steps", steps, "--modality"], work / "bag"
    teach = [bag, "--rig", rig, "--teacher", "rgb", "--hold-back", 0]
    commands: dict[Path, list[object]] = {
        work / "teacher/card.yaml": [*train, "rgb", work / "data", "--out", work / "teacher"],
        bag: ["pack", work / "data/unlabelled", bag, "--rig", rig],
        work / "student/card.yaml": [*train, student, *teach, "--out", work / "student"],
        calibrated: ["calibrate", dataset / "val", "--rig", rig, "--out", calibrated],
        report: ["evaluate", dataset / "test", "--rig", calibrated / "rig.yaml", "--out", report],
    }
    for product, command in commands.items():
        if not product.exists():
            app(list(map(str, command)), standalone_mode=False)
    results = json.loads((report / "report.json").read_text())["results"]
    return {
        name: {"miou": results[name]["miou"], **results[name]["conditions"]}
        for name in (*experts, "average", "auto")
    } | {"auto over the best expert": results["auto"]["over_best_expert"]}


def _deal(dataset: Path, student: str, root: Path, day_teacher: bool) -> None:
    """With `day_teacher`, the teacher's night frames go unused."""
    shutil.copytree(dataset / "val", root / "val", ignore=shutil.ignore_patterns(student))
    shutil.copy(dataset / "dataset.yaml", root)
    for number, labels in enumerate(sorted((dataset / "train/labels").iterdir())):
        split, folders = ("train", ("rgb", "labels"))
        if number // _RUN % 2:
            split, folders = ("unlabelled", ("rgb", student))
        elif day_teacher and condition_of(labels.name) == "night":
            continue
        for folder in folders:
            (root / split / folder).mkdir(parents=True, exist_ok=True)
            for image in (dataset / "train" / folder).glob(f"{labels.stem}.*"):
                shutil.copy(image, root / split / folder)
    if day_teacher:
        for path in list((root / "val").glob("*/*")):
            if condition_of(path.name) == "night":
                path.unlink()
