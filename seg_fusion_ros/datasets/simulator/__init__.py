"""A seeded street, seen from a moving car in RGB, depth and thermal, with exact labels."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from seg_fusion_ros.datasets.simulator.eyes import PLAIN, Exposure, SimCamera, cameras_of, expose
from seg_fusion_ros.datasets.simulator.street import CLASSES, Street
from seg_fusion_ros.datasets.split import Sample, Take
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.rig import Rig

# Every frame of a split has its own street, and no street is in two splits or in the demo.
SPLITS = {"train": range(1000, 1800), "val": range(2000, 2100), "test": range(3000, 3100)}


class Car:
    """It carries a rig's cameras. Without a rig, three that show one view."""

    def __init__(self, rig: Rig | None = None) -> None:
        self._cameras = list(rig.cameras.values()) if rig else []
        self._eyes = cameras_of(rig) if rig else {}
        self._reference = self._eyes[rig.reference_camera.name] if rig else PLAIN

    def render(
        self, street: Street, time_s: float, darkness: float, step_s: float | None = None
    ) -> Sample:
        """`darkness` runs from 0 (day) to 1 (night). The labels are in the reference's view.

        In a drive with `step_s` between samples, a slower camera gives an image only if it took
        one within that step.
        """

        @cache
        def exposure(eye: SimCamera, at_s: float) -> Exposure:
            return expose(eye, street, at_s, darkness)

        takes = {}
        for camera in self._cameras:
            age_s, rate_hz = 0.0, camera.simulate and camera.simulate.rate_hz
            if step_s and rate_hz and rate_hz * step_s < 1:
                age_s = max(round(time_s - math.floor(time_s * rate_hz + 1e-6) / rate_hz, 9), 0)
                if age_s >= step_s - 1e-6:
                    continue
            image = exposure(self._eyes[camera.name], time_s - age_s).images[camera.modality]
            takes[camera.name] = Take(image, age_s)
        light = "day" if darkness == 0 else "night" if darkness == 1 else "dusk"
        name = f"{street.seed}_{time_s:.2f}_{light}"
        return Sample(*exposure(self._reference, time_s), name, takes if self._cameras else None)


class SimulatedSplit:
    """Unrelated frames: two fifths by day, two fifths by night and the rest in between."""

    def __init__(self, split: str, rig: Rig | None = None) -> None:
        self.name = f"sim/{split}"
        self.classes: Sequence[SemanticClass] = CLASSES
        self.unlabelled: Sequence[Path] = ()
        self._seeds, self._car = SPLITS[split], Car(rig)

    def __len__(self) -> int:
        return len(self._seeds)

    def read(self, index: int) -> Sample:
        time, light = np.random.default_rng(self._seeds[index]).random(2)
        darkness = float(np.clip(5 * light - 2, 0, 1))
        return self._car.render(Street(self._seeds[index]), 60 * time, darkness)
