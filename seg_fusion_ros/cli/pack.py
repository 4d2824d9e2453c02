"""seg-fusion pack"""

from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.cli.options import RIG_HELP
from seg_fusion_ros.cli.terminal import console, progress_bar
from seg_fusion_ros.datasets.split import Sample, label_table
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.writing import claim_outputs
from seg_fusion_ros.names import GROUND_TRUTH, IMAGE
from seg_fusion_ros.recording.bags import STORAGES, write_bag
from seg_fusion_ros.recording.messages import TRUTH_KINDS, SampleRecording, camera_kinds
from seg_fusion_ros.recording.sources import is_bag, open_playlist, refuse_writing_into_a_bag
from seg_fusion_ros.rig import load_rig

_SIMULATED_S = 10.0


def pack(
    source: Annotated[str, typer.Argument(help="A data set split folder, sim/test, or sim.")],
    out_bag: Annotated[Path, typer.Argument(help="The bag folder to make.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    seconds: Annotated[
        float | None, typer.Option(min=0.1, max=86400, help="Default: the whole split; 10 for sim.")
    ] = None,
    storage: Annotated[
        str, typer.Option(help="sqlite3, which Humble reads too, or mcap.")
    ] = "sqlite3",
) -> None:
    """Write a data set or a simulation as a ROS 2 bag, on the rig's topics and with its labels."""
    if storage.lower() not in STORAGES:
        raise SetupError(f"--storage: '{storage}' is not {' or '.join(STORAGES)}")
    if is_bag(source):
        raise FileError(f"{source}: is a file or a bag already; give a split folder, or sim")
    if out_bag.exists():
        raise FileError(f"{out_bag} exists, and a bag is never replaced; choose another name")
    refuse_writing_into_a_bag(out_bag, source)
    claim_outputs([out_bag], force=False)
    loaded = load_rig(rig)
    playlist, cameras = open_playlist(source, loaded), list(loaded.cameras.values())
    truth_ids = label_table(source, playlist.classes, loaded.classes(), "the rig")
    frames = playlist.lap or round(_SIMULATED_S * playlist.rate_hz)
    if seconds is not None:
        frames = max(round(seconds * playlist.rate_hz), 1)

    with progress_bar("packing", frames) as advance:

        def read(index: int) -> Sample:
            advance()
            return playlist.sample(index, playlist.rate_hz, "cycle").relabelled(truth_ids)

        recording = SampleRecording(
            source, loaded.class_names(), cameras, read, frames, playlist.rate_hz
        )
        kinds = camera_kinds(cameras) | TRUTH_KINDS | {GROUND_TRUTH: IMAGE}
        write_bag(out_bag, recording.messages(kinds), storage.lower())
    console.print(f"Wrote {out_bag}: {frames} frames at {playlist.rate_hz:g} Hz.")
