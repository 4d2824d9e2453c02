"""What `config/nav2.yaml` marks in a costmap of 5 cm cells, on the scenes of an NYUv2 split.

The costmap here follows the rules of Nav2's semantic layer. Each scene is held for a second.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from seg_fusion_ros.api import Fuser
from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.files.folders import share_folder
from seg_fusion_ros.fusion.cloud import CostmapPoints, CostmapSampler, ground_plane
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.sensors.camera_model import Floats, rays
from seg_fusion_ros.sensors.image import Intrinsics
from seg_fusion_ros.sensors.poses import Pose

_NAV2 = yaml.safe_load((share_folder() / "config" / "nav2.yaml").read_bytes())
LAYER = _NAV2["local_costmap"]["local_costmap"]["ros__parameters"]["semantic_layer"]["fusion"]
CELL_M, SIDE = 0.05, 220
"""The camera stands over the middle of the grid."""
_LENS = Intrinsics.centred(260 / 320, (320, 240))
_FRAMES, _OBSTACLE_M, _LEAST_FLOOR = 15, 0.1, 0.05

Cells = NDArray[np.bool_]
"""(SIDE * SIDE,) row by row, with x along a row."""


@dataclass(frozen=True)
class Scene:
    sample: Sample
    camera: Pose
    """In the costmap's axes, from the floor that the ground truth shows."""
    truth: dict[str, Cells]


def measure(source: str) -> dict[str, Any]:
    fuser = Fuser("indoor")
    sampler, first, held = CostmapSampler(fuser.classes), [], []
    for scene in scenes(source):
        pixels = {name: image.pixels for name, image in scene.sample.images.items()}
        fused = fuser.segment({str(name): array for name, array in pixels.items()})
        confidence = np.rint(255 * fused.confidence).astype(np.uint8)
        frames = [
            sampler.sample(fused.labels, confidence, _LENS, pixels["depth"]) for _ in range(_FRAMES)
        ]
        first.append((scene, _lethal(frames[:1], scene.camera, fuser.classes)))
        held.append((scene, _lethal(frames, scene.camera, fuser.classes)))
    return {"scenes": len(held), "lethal": shares(held), "after_one_frame": shares(first)}


def shares(marked: Iterable[tuple[Scene, Cells]]) -> dict[str, float]:
    """Of each kind of cell, the percentage that is lethal."""
    lethal, cells = Counter[str](), Counter[str]()
    for scene, costmap in marked:
        for kind, truth in scene.truth.items():
            lethal[kind] += int((costmap & truth).sum())
            cells[kind] += int(truth.sum())
    return {kind: round(100 * lethal[kind] / cells[kind], 2) for kind in cells}


def scenes(source: str) -> Iterator[Scene]:
    """Those that show enough floor to place the camera."""
    split = open_split(source, ["rgb", "depth"], labelled=True)
    names, random = [entry.name for entry in split.classes], np.random.default_rng(0)
    for sample in map(split.read, range(len(split))):
        assert sample.labels is not None
        labels, depth = sample.labels.ravel(), sample.images["depth"]
        points = (rays(_LENS, depth.size) * depth.pixels).reshape(3, -1).T
        floor, free, solid = (
            np.isin(labels, [names.index(name) for name in classes])
            for classes in (["floor"], LAYER["free"]["classes"], LAYER["solid"]["classes"])
        )
        plane = ground_plane(points[floor], points[floor], random)
        # A wall is labelled as floor in some.
        if floor.mean() < _LEAST_FLOOR or plane is None or plane[0][1] > -0.7:
            continue
        up, height_m = plane
        left = np.cross(up, (0, 0, 1)) / np.hypot(up[0], up[1])
        camera = Pose.of(np.stack([np.cross(left, up), left, up]), (0, 0, height_m))
        cells, raised = _cells_of(points, camera), points @ up + height_m > _OBSTACLE_M
        truth = {
            "obstacle": _marked(cells[solid & raised]),
            "solid_at_any_height": _marked(cells[solid]),
            "floor": _marked(cells[floor]) & ~_marked(cells[~free]),
        }
        yield Scene(sample, camera, truth)


def _cells_of(points: Floats, camera: Pose) -> NDArray[np.intp]:
    """Of (N, 3) points. Those out of the layer's range get -1."""
    x, y = np.floor(camera.apply(points.T)[:2] / CELL_M).astype(np.intp) + SIDE // 2
    range_m = np.linalg.norm(points, axis=1)
    near, far = LAYER["min_obstacle_distance"], LAYER["max_obstacle_distance"]
    return np.where((near < range_m) & (range_m < far), y * SIDE + x, -1)


def _marked(cells: NDArray[np.intp]) -> Cells:
    return np.bincount(cells[cells >= 0], minlength=SIDE * SIDE) > 0


def _lethal(frames: Iterable[CostmapPoints], camera: Pose, classes: tuple[str, ...]) -> Cells:
    """A solid sighting takes a cell at once, and the free ones since must outnumber it."""
    rule = LAYER["solid"]
    assert (rule["dominant_priority"], rule["base_cost"], rule["max_cost"]) == (True, 254, 254)
    is_solid = np.isin(classes, rule["classes"])
    solids, frees = np.zeros((2, SIDE * SIDE), int)
    for frame in frames:
        cells = _cells_of(structured_to_unstructured(frame.xyz), camera)
        solid = _marked(cells[is_solid[frame.labels]])
        frees = (frees + (_marked(cells) & ~solid)) * ~(solid & (solids == 0))
        solids = np.where(solid, solids + 1, solids * (frees <= solids))
    return np.asarray(solids > 0)
