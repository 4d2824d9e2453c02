"""Turns the SOURCE and DATASET that users type into splits."""

from collections.abc import Sequence

from seg_fusion_ros.data.folder import FolderSplit, find_entry
from seg_fusion_ros.data.split import Split
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files import typed_path
from seg_fusion_ros.sensors.picture import MODALITIES, Modality

SIMULATOR = "sim"


def is_simulated(source: str) -> bool:
    """`sim` and `sim/<split>`. A folder of that name is `./sim`."""
    return source.partition("/")[0] == SIMULATOR


def modalities_in(source: str) -> list[Modality]:
    folder = typed_path(source)
    return [name for name in MODALITIES if is_simulated(source) or find_entry(folder, name)]


def open_split(source: str, modalities: Sequence[Modality], labelled: bool) -> Split:
    if not is_simulated(source):
        return FolderSplit(typed_path(source), modalities, labelled)
    from seg_fusion_ros.data.simulator import SPLITS, SimulatedSplit  # Imports numba.

    if (split := source.removeprefix(SIMULATOR).strip("/")) not in SPLITS:
        choices = ", ".join(f"{SIMULATOR}/{name}" for name in SPLITS)
        raise FileError(f"{source}: the simulator's splits are {choices}")
    return SimulatedSplit(split)
