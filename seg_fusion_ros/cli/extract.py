"""seg-fusion extract"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.cli.options import RIG_HELP, names_in
from seg_fusion_ros.cli.terminal import console, progress_bar
from seg_fusion_ros.datasets.class_lists import UNCHECKED
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.writing import new_folder
from seg_fusion_ros.recording.sources import is_bag, refuse_writing_into_a_bag
from seg_fusion_ros.rig import DEFAULT_RIG, load_rig


def extract(
    bag: Annotated[str, typer.Argument(help="The bag to pick frames from.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)] = DEFAULT_RIG,
    frames: Annotated[int, typer.Option(min=1, max=2000, help="How many to pick.")] = 30,
    out: Annotated[Path, typer.Option(help="A new folder.")] = Path("frames"),
    experts: Annotated[str, typer.Option(help="Only these, separated by commas.")] = "",
) -> None:
    """Pick varied frames on which the experts disagree, with masks to correct in CVAT."""
    from seg_fusion_ros.experts.backends import open_alone  # Imports ONNX Runtime.
    from seg_fusion_ros.recording.reader import open_cameras
    from seg_fusion_ros.training.extraction import ARCHIVE, Extraction, labelmap_for, write_task

    if not is_bag(bag):
        raise FileError(f"{bag}: is not a bag; seg-fusion pack makes one from a data set or sim")
    loaded = load_rig(rig)
    names, labelmap = loaded.in_order(names_in(experts)), labelmap_for(loaded.classes())
    refuse_writing_into_a_bag(out, bag)
    with new_folder(out) as draft:
        models = {name: open_alone(loaded.config_of(name)) for name in names}
        cameras = [loaded.reference_camera, *loaded.cameras_for(names)]
        with open_cameras(loaded, bag, cameras, loaded.classes(), None, progress_bar) as reader:
            extraction = Extraction(reader, loaded, models)
            written = write_task(draft, labelmap, extraction.frames(frames))
    for line in reader.notes:
        console.print(line)
    for camera in extraction.unregistered:
        console.print(f"{camera} has no view, since it is not registered; see seg-fusion align.")
    if extraction.learned:
        console.print(
            f"Experts were trained on {extraction.learned} of these frames, which cannot "
            "calibrate. For more, extract from another bag, or teach with a larger --hold-back."
        )
    if written < frames:
        console.print(f"The bag has only {written} different frames from all its cameras.")
    calibrate = ["seg-fusion", "calibrate", bag, "--rig", rig]
    calibrate += ["--experts", experts] if experts else []
    console.print(
        f"Wrote {written} frames with model-labelled masks to {out}.\n"
        f"1. In a new CVAT project, import {out / ARCHIVE} as Segmentation mask 1.1, "
        "without converting masks to polygons.\n"
        f"2. Correct each frame, then delete its box {UNCHECKED}. Only those frames count.\n"
        "3. Export it in the same format, and run:\n"
        f"   {shlex.join(calibrate)} --labels EXPORT.zip"
    )
