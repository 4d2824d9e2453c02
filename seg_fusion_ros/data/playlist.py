"""An endless sequence of samples to publish: a drive through the simulator, or a split in laps."""

from collections.abc import Sequence
from typing import Protocol

from seg_fusion_ros.data.sources import SIMULATOR, SPLIT_RATE_HZ, is_simulated, open_split
from seg_fusion_ros.data.split import Sample, Split
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.rig import Rig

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
        from seg_fusion_ros.data.simulator import Car, street  # Imports numba.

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
            f"{source}: its pictures arrive together, but {rig.path} shifts the arrival times of "
            f"{shifted[0]}; use a rig without that time_offset_s"
        )
    if source == SIMULATOR:
        return _Drive(rig)
    if not is_simulated(source) and (
        apart := [c for c in rig.cameras.values() if c.mount or c.lens]
    ):
        raise SetupError(
            f"{source}: a split's pictures all show one view, but {rig.path} gives "
            f"{apart[0].name} its own, which the nodes would warp; use a rig without mount and lens"
        )
    modalities = [camera.modality for camera in rig.cameras.values()]
    return _Laps(open_split(source, modalities, labelled=False, rig=rig))
