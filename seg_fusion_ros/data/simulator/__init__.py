"""A seeded street, seen from a moving car in RGB, depth and thermal, with exact labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seg_fusion_ros.data.simulator.cameras import photograph
from seg_fusion_ros.data.simulator.raycast import cast
from seg_fusion_ros.data.simulator.street import CLASSES, Street
from seg_fusion_ros.data.split import Sample
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.sensors.picture import Intrinsics, Picture, Size

SIZE: Size = (480, 360)
INTRINSICS = Intrinsics.centred(0.81, SIZE)

# Every frame of a split has its own street, and no street is in two splits or in the demo.
SPLITS = {"train": range(1000, 1800), "val": range(2000, 2100), "test": range(3000, 3100)}


def render(street: Street, time_s: float, darkness: float) -> Sample:
    """What the three cameras see. `darkness` runs from 0 (day) to 1 (night)."""
    solids, eye = street.at(time_s)
    random = np.random.default_rng([street.seed, round(time_s * 1000)])
    hits = cast(solids, eye, SIZE[0], SIZE[1], INTRINSICS.fx * SIZE[0])
    rgb, depth_m, counts, labels = photograph(solids, eye, hits, darkness, random)
    pictures = (
        Picture("rgb", rgb, INTRINSICS),
        Picture("depth", depth_m, INTRINSICS),
        Picture("thermal", counts, INTRINSICS),
    )
    light = "day" if darkness == 0 else "night" if darkness == 1 else "dusk"
    name = f"{street.seed}_{time_s:.2f}_{light}"
    return Sample({picture.modality: picture for picture in pictures}, labels, name)


class SimulatedSplit:
    """Unrelated frames: two fifths by day, two fifths by night and the rest in between."""

    def __init__(self, split: str) -> None:
        self.name = f"sim/{split}"
        self.classes: Sequence[SemanticClass] = CLASSES
        self.unlabelled: Sequence[Path] = ()
        self._seeds = SPLITS[split]

    def __len__(self) -> int:
        return len(self._seeds)

    def read(self, index: int) -> Sample:
        time, light = np.random.default_rng(self._seeds[index]).random(2)
        return render(Street(self._seeds[index]), 60 * time, float(np.clip(5 * light - 2, 0, 1)))
