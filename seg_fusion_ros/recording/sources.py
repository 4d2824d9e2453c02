"""Turns the SOURCE that users type into a split, a recording or a playlist."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from seg_fusion_ros.datasets import modalities_at, open_folder
from seg_fusion_ros.datasets.class_lists import LABELMAP
from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.datasets.split import Sample, Split
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.recording.bags import METADATA, holds_a_bag, open_bag
from seg_fusion_ros.recording.messages import Recording, SampleRecording
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera, CameraEntry
from seg_fusion_ros.sensors.image import MODALITIES, Modality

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
    from seg_fusion_ros.datasets.simulator import SPLITS, SimulatedSplit  # Imports numba.

    if (split := source.removeprefix(SIMULATOR).strip("/")) not in SPLITS:
        choices = ", ".join(f"{SIMULATOR}/{name}" for name in SPLITS)
        raise FileError(f"{source}: the simulator's splits are {choices}")
    return SimulatedSplit(split, rig)


LIGHTS = ("cycle", "day", "night")
_DUSK_S = 1.5
_DAY_S = 20.0


class Playlist(Protocol):
    classes: Sequence[str]
    rate_hz: float
    lap: int | None
    """The number of frames until it repeats."""

    def sample(self, index: int, rate_hz: float, light: str) -> Sample:
        """Only the simulator heeds the rate and the light."""


class _Drive:
    rate_hz = 15.0
    lap: int | None = None

    def __init__(self, rig: Rig) -> None:
        from seg_fusion_ros.datasets.simulator import Car, street  # Imports numba.

        self.classes: Sequence[str] = [entry.name for entry in street.CLASSES]
        self._car, self._street = Car(rig), street.Street(seed=0)
        self._darkness = 0.0

    def sample(self, index: int, rate_hz: float, light: str) -> Sample:
        time_s = index / rate_hz
        night = light == "night" or (light == "cycle" and time_s // _DAY_S % 2 == 1)
        step = (1 if night else -1) / (rate_hz * _DUSK_S)
        self._darkness = min(max(self._darkness + step, 0.0), 1.0)
        return self._car.render(self._street, time_s, self._darkness, 1 / rate_hz)


class _Laps:
    rate_hz = SPLIT_RATE_HZ

    def __init__(self, split: Split) -> None:
        self.classes: Sequence[str] = [entry.name for entry in split.classes]
        self.lap: int | None = len(split)
        self._split = split

    def sample(self, index: int, rate_hz: float, light: str) -> Sample:
        return self._split.read(index % len(self._split))


def open_playlist(source: str, rig: Rig) -> Playlist:
    if shifted := [
        c.name for c in rig.cameras.values() if c.stamps == "arrival" and c.time_offset_s
    ]:
        raise SetupError(
            f"{source}: its images arrive together, but {rig.path} shifts the arrival times of "
            f"{shifted[0]}; use a rig without that time_offset_s"
        )
    if source == SIMULATOR:
        return _Drive(rig)
    if not is_simulated(source) and (
        apart := [c for c in rig.cameras.values() if c.mount or c.lens]
    ):
        raise SetupError(
            f"{source}: a split's images all show one view, but {rig.path} gives "
            f"{apart[0].name} its own, which the nodes would warp; use a rig without mount and lens"
        )
    modalities = [camera.modality for camera in rig.cameras.values()]
    return _Laps(open_split(source, modalities, labelled=False, rig=rig))
