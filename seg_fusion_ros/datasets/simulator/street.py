"""What stands on the simulated street. x is right, y is up and z is ahead, in metres."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.classes import SemanticClass

_COLORS = {
    "sky": (70, 140, 220),
    "building": (120, 120, 120),
    "road": (130, 70, 140),
    "sidewalk": (240, 110, 220),
    "vegetation": (70, 190, 60),
    "pole": (250, 220, 40),
    "car": (20, 40, 230),
    "person": (240, 30, 40),
    "marking": (255, 255, 255),
}
CLASSES: Sequence[SemanticClass] = [SemanticClass(name=n, color=c) for n, c in _COLORS.items()]
SKY, BUILDING, ROAD, SIDEWALK, VEGETATION, POLE, CAR, PERSON, MARKING = range(len(CLASSES))

BOX, ELLIPSOID = 0, 1
SOLID = np.dtype(
    [
        ("shape", np.int32),
        ("label", np.int32),
        ("centre", np.float64, 3),
        ("half", np.float64, 3),
        ("color", np.float64, 3),
        ("celsius", np.float64),
        ("speed", np.float64),
    ]
)
Solids = NDArray[np.void]
Triple = tuple[float, float, float]

_LOOP_M = 180.0  # The street repeats, so a drive never ends and memory stays flat.
_BEHIND_M = 20.0
_SPEED_M_S = 4.0
_KERB_M = 0.15
_CAR_LANE_M = 1.7


class Street:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._random = np.random.default_rng(seed)
        self._parts: list[tuple[object, ...]] = []
        kerb_x = self._uniform(5.4, 6.6)
        wall_x = kerb_x + self._uniform(2.5, 4.0)
        self._pave(kerb_x, wall_x)
        for side in (-1, 1):
            self._buildings(side, wall_x)
            for z in self._positions(12, 26):
                self._tree(side * (kerb_x + self._uniform(0.9, 1.6)), z)
            for z in self._positions(14, 28):
                self._lamp(side * (kerb_x + 0.3), z)
            for z in self._positions(6, 26):
                self._car(side * (kerb_x - 1.1), z, 0.0)
            for z in self._positions(4, 16):
                self._person(side * self._uniform(kerb_x + 0.4, wall_x - 0.5), _KERB_M, z)
            for z in self._positions(20, 50):
                self._person(side * self._uniform(3.0, 3.3), 0.0, z)
        for z in self._positions(18, 45):
            self._car(-_CAR_LANE_M, z, -6.0)
        self._car(_CAR_LANE_M, self._uniform(12, 25), _SPEED_M_S)
        self._solids: Solids = np.array(self._parts, SOLID)

    def at(self, time_s: float) -> tuple[Solids, NDArray[np.float64]]:
        """The solids, and the (3,) position of the cameras."""
        origin = np.array([1.3 + 0.5 * np.sin(time_s / 3), 1.5, _SPEED_M_S * time_s])
        solids = self._solids.copy()
        ahead_m = solids["centre"][:, 2] + solids["speed"] * time_s - origin[2]
        solids["centre"][:, 2] = origin[2] + (ahead_m + _BEHIND_M) % _LOOP_M - _BEHIND_M
        return solids, origin

    def _pave(self, kerb_x: float, wall_x: float) -> None:
        asphalt, slabs = self._grey(0.2, 0.38), self._grey(0.42, 0.62)
        self._add(ROAD, (0, -0.5, 0), (kerb_x, 0.5, 300), asphalt, 19, speed=_SPEED_M_S)
        for side in (-1, 1):
            centre, half = (side * (kerb_x + 100), 0, 0), (100, _KERB_M, 300)
            self._add(SIDEWALK, centre, half, slabs, self._uniform(17, 19), speed=_SPEED_M_S)
        # Paint is as flat and as warm as the road: only the RGB camera can see it.
        paint = self._grey(0.8, 0.95)
        for z in np.arange(0, _LOOP_M, 6.0):
            self._add(MARKING, (0, 0, z), (0.14, 1e-3, 1.7), paint, 19)
        for z in self._positions(40, 80):
            for x in np.arange(-3.5, 3.6, 1.0):
                self._add(MARKING, (x, 0, z), (0.27, 1e-3, 1.8), paint, 19)

    def _buildings(self, side: int, wall_x: float) -> None:
        z = 0.0
        while z < _LOOP_M:
            length, height = self._uniform(4, 10), self._uniform(2.5, 7.5)
            centre = (side * (wall_x + 6 + self._uniform(0, 1.5)), height, z + length)
            color = self._grey(0.35, 0.75) * self._random.uniform((0.9, 0.8, 0.65), (1.25, 1, 1.05))
            self._add(BUILDING, centre, (6, height, length), color, self._uniform(14, 21))
            z += 2 * length + self._uniform(0, 3)

    def _tree(self, x: float, z: float) -> None:
        trunk, crown = self._uniform(1.2, 1.7), self._uniform(1.2, 2.0)
        leaves = self._random.uniform((0.1, 0.3, 0.05), (0.3, 0.55, 0.2))
        self._add(VEGETATION, (x, trunk, z), (0.17, trunk, 0.17), (0.3, 0.2, 0.12), 15)
        for dx, dy in ((0.0, 0.8), (-0.5, 0.4), (0.5, 0.45)):
            centre = (x + dx * crown, 2 * trunk + dy * crown, z + dx)
            half = (crown * (dy + 0.25),) * 3
            self._add(VEGETATION, centre, half, leaves, self._uniform(11, 14), ELLIPSOID)

    def _lamp(self, x: float, z: float) -> None:
        steel = self._grey(0.2, 0.55)
        self._add(POLE, (x, 2.8, z), (0.11, 2.8, 0.11), steel, 10)
        self._add(POLE, (x - np.sign(x) * 0.6, 5.6, z), (0.7, 0.1, 0.11), steel, 12)

    def _car(self, x: float, z: float, speed: float) -> None:
        paint, roof = self._random.uniform(0.05, 0.85, 3), self._uniform(0.25, 0.5)
        celsius = self._uniform(24, 29) if speed else self._uniform(13, 24)
        self._add(CAR, (x, 0.62, z), (0.88, 0.33, 2.1), paint, celsius, speed=speed)
        glass = 0.3 * paint + (0.05, 0.08, 0.12)
        self._add(CAR, (x, 0.95 + roof, z), (0.76, roof, 1.2), glass, celsius - 4, speed=speed)
        for dx in (-0.78, 0.78):
            for dz in (-1.4, 1.4):
                centre, half = (x + dx, 0.34, z + dz), (0.17, 0.34, 0.34)
                self._add(CAR, centre, half, self._grey(0.03, 0.08), celsius + 5, ELLIPSOID, speed)

    def _person(self, x: float, ground_y: float, z: float) -> None:
        tall, speed = self._uniform(0.85, 1.1), self._uniform(-1.4, 1.4)
        coat, trousers = self._random.uniform(0.03, 0.8, 3), self._random.uniform(0.03, 0.35, 3)
        skin = self._uniform(0.35, 1) * np.array([0.9, 0.68, 0.55])
        for dx, y, half, color, celsius in (
            (-0.11, 0.45, (0.11, 0.5, 0.12), trousers, 28),
            (0.11, 0.45, (0.11, 0.5, 0.12), trousers, 28),
            (0.0, 1.15, (0.3, 0.42, 0.2), coat, 30),
            (0.0, 1.66, (0.12, 0.15, 0.12), skin, 35),
        ):
            centre, scaled = (x + dx * tall, ground_y + y * tall, z), np.multiply(half, tall)
            self._add(PERSON, centre, scaled, color, celsius, ELLIPSOID, speed)

    def _add(
        self,
        label: int,
        centre: Triple,
        half: Triple | NDArray[np.float64],
        color: Triple | NDArray[np.float64],
        celsius: float,
        shape: int = BOX,
        speed: float = 0.0,
    ) -> None:
        self._parts.append((shape, label, centre, half, color, celsius, speed))

    def _positions(self, nearest_m: float, farthest_m: float) -> list[float]:
        along = np.cumsum(self._random.uniform(nearest_m, farthest_m, int(_LOOP_M / nearest_m)))
        return [float(z) for z in along[along < _LOOP_M]]

    def _grey(self, darkest: float, lightest: float) -> NDArray[np.float64]:
        return np.full(3, self._uniform(darkest, lightest))

    def _uniform(self, low: float, high: float) -> float:
        return float(self._random.uniform(low, high))
