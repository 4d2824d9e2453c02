"""Turns the SOURCE and DATASET that users type into splits and recordings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from seg_fusion_ros.data.bags.files import METADATA, holds_a_bag
from seg_fusion_ros.data.bags.reading import open_bag
from seg_fusion_ros.data.cvat import LABELMAP
from seg_fusion_ros.data.layouts import modalities_at, open_folder
from seg_fusion_ros.data.layouts.images import find_entry
from seg_fusion_ros.data.recording import Recording, SampleRecording
from seg_fusion_ros.data.split import Split
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files import typed_path
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera, CameraEntry
from seg_fusion_ros.sensors.picture import MODALITIES, Modality

SIMULATOR = "sim"
SPLIT_RATE_HZ = 10.0
"""A split's frames show unrelated scenes. At this rate they lie outside the default max_skew_s,
so a late tensor is left out instead of being fused with the wrong scene."""


def is_simulated(source: str) -> bool:
    """`sim` and `sim/<split>`. A folder of that name is `./sim`."""
    return source.partition("/")[0] == SIMULATOR


def modalities_in(source: str) -> list[Modality]:
    return list(MODALITIES) if is_simulated(source) else modalities_at(typed_path(source))


def is_bag(source: str) -> bool:
    if is_simulated(source):
        return False
    path = typed_path(source)
    return (
        path.is_file()
        or (path / METADATA).is_file()
        or (holds_a_bag(path) and not modalities_in(source))
    )


def rig_for(source: str, rig: Rig) -> Rig:
    """Samples are all taken at one moment, and those of a split folder show one view."""
    if is_bag(source):
        return rig
    timing, placing = ("stamps", "time_offset_s", "delay_s"), ("lens", "mount", "aligned_with")
    void = timing if is_simulated(source) else (*timing, *placing)
    defaults = {key: CameraEntry.model_fields[key].default for key in void}
    return rig.with_cameras({n: c.model_copy(update=defaults) for n, c in rig.file.cameras.items()})


@contextmanager
def open_recording(
    source: str, rig: Rig, cameras: Sequence[Camera], labelled: bool = False
) -> Iterator[Recording]:
    """These cameras must be in it. With `labelled`, a split gives only its labelled frames."""
    refuse_an_export(source)
    if is_bag(source):
        with open_bag(typed_path(source)) as bag:
            if problem := bag.lacking([camera.topic for camera in cameras]):
                raise FileError(
                    f"{problem}; set the rig's topics, or leave out the experts that read them"
                )
            yield bag
    else:
        split = open_split(source, [camera.modality for camera in cameras], labelled, rig)
        classes = [entry.name for entry in split.classes]
        cameras = list(rig.cameras.values()) if is_simulated(source) else cameras
        yield SampleRecording(split.name, classes, cameras, split.read, len(split), SPLIT_RATE_HZ)


def refuse_an_export(source: str) -> None:
    path = typed_path(source)
    if not is_simulated(source) and (path.suffix.lower() == ".zip" or find_entry(path, LABELMAP)):
        raise FileError(
            f"{source}: holds labels, but not the cameras' frames; give the bag that they were "
            f"extracted from, and add --labels {source}"
        )


def refuse_writing_into_a_bag(out: Path, source: str) -> None:
    """A bag's folder is the source itself, or one with metadata beside storage files."""
    bag = typed_path(source).resolve() if is_bag(source) else None
    for folder in (out.resolve(), *out.resolve().parents):
        if folder == bag or ((folder / METADATA).is_file() and holds_a_bag(folder)):
            raise FileError(
                f"{out} is inside the bag {folder}, which is never written to; choose another place"
            )


def open_split(
    source: str, modalities: Sequence[Modality], labelled: bool, rig: Rig | None = None
) -> Split:
    """The simulator places its cameras as `rig` does."""
    if not is_simulated(source):
        return open_folder(typed_path(source), modalities, labelled)
    from seg_fusion_ros.data.simulator import SPLITS, SimulatedSplit  # Imports numba.

    if (split := source.removeprefix(SIMULATOR).strip("/")) not in SPLITS:
        choices = ", ".join(f"{SIMULATOR}/{name}" for name in SPLITS)
        raise FileError(f"{source}: the simulator's splits are {choices}")
    return SimulatedSplit(split, rig)
