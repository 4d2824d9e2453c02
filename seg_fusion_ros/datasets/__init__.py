"""Data sets on disk. A new layout is a PublishedSplit, and an entry in LAYOUTS."""

from collections.abc import Sequence
from pathlib import Path

from seg_fusion_ros.datasets.folder import DATASET_FILE, FolderSplit
from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.datasets.published import (
    CityscapesSplit,
    MfnetSplit,
    PublishedSplit,
    SynthiaSplit,
)
from seg_fusion_ros.datasets.split import PairedSplit
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.sensors.image import MODALITIES, Modality

LAYOUTS: tuple[type[PublishedSplit], ...] = (MfnetSplit, CityscapesSplit, SynthiaSplit)
"""Their splits are named ROOT/train, ROOT/val and ROOT/test, whether or not those are folders."""


def open_folder(path: Path, modalities: Sequence[Modality], labelled: bool) -> PairedSplit:
    if layout := _layout_of(path.parent):
        return layout(path.parent, path.name.lower(), modalities, labelled)
    if _layout_of(path):
        raise FileError(f"{path}: is a whole data set; give a split such as {path / 'val'}")
    return FolderSplit(path, modalities, labelled)


def modalities_at(path: Path) -> list[Modality]:
    if layout := _layout_of(path.parent):
        return list(layout.modalities)
    return [name for name in MODALITIES if find_entry(path, name)]


def _layout_of(root: Path) -> type[PublishedSplit] | None:
    if find_entry(root, DATASET_FILE):
        return None
    return next((layout for layout in LAYOUTS if layout.lies_in(root)), None)
