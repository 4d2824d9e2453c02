"""Data sets on disk. A layout is one file, and one entry in LAYOUTS."""

from collections.abc import Sequence
from pathlib import Path

from seg_fusion_ros.datasets.folder import DATASET_FILE, FolderSplit
from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.datasets.mfnet import MfnetSplit
from seg_fusion_ros.datasets.paired import PairedSplit, PublishedSplit
from seg_fusion_ros.datasets.urban import CityscapesSplit, SynthiaSplit
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.sensors.image import MODALITIES, Modality

LAYOUTS: tuple[type[PublishedSplit], ...] = (MfnetSplit, CityscapesSplit, SynthiaSplit)
"""Besides our own. Their splits are named ROOT/train, ROOT/val and ROOT/test, folders or not."""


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
