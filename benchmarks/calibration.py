"""How accuracy on `test` depends on what was calibrated on `val`."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.evaluating import evaluate
from seg_fusion_ros.calibration.calibrator import Calibrator
from seg_fusion_ros.calibration.store import RIG_FILE, Destination
from seg_fusion_ros.experts.card import CARD_FILE, WEIGHTS_FILE, read_card
from seg_fusion_ros.files.folders import models_folder
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.fusion.methods import METHODS, VARIANCE
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.rig import ExpertEntry, Rig, load_rig
from seg_fusion_ros.sensors.camera import CameraEntry

_DRAWS = 5
_METHODS = [name for name in METHODS if name != VARIANCE]
_FOREIGN = {"indoor": "indoor_rgb", "street": "sim_thermal"}
"""A network that never saw what it will be given: depth for the one, real streets for the other."""


def by_frames(rig_name: str, dataset: Path) -> dict[str, Any]:
    """Each small calibration is drawn at random, several times."""
    rig, figures, random = load_rig(rig_name), {}, np.random.default_rng(0)
    with open_run(rig, str(dataset / "val")) as run, TemporaryDirectory() as folder:
        calibrator, labelled = Calibrator(run), run.index.labelled
        for count, draws in ((5, _DRAWS), (20, _DRAWS), (len(labelled), 1)):
            results = []
            for _ in range(draws):
                chosen = sorted(random.choice(len(labelled), count, replace=False))
                Destination(rig, Path(folder)).store(
                    calibrator.fit([labelled[i] for i in chosen]).joint
                )
                calibrated = load_rig(Path(folder, RIG_FILE))
                results.append(evaluate(calibrated, str(dataset / "test"), (), _METHODS).results)
            figures[str(count)] = {
                **{name: _spread([r[name].miou for r in results]) for name in _METHODS},
                "auto ece": _spread([r["auto"].ece or 0.0 for r in results]),
            }
    return figures


def with_useless_expert(rig_name: str, dataset: Path) -> dict[str, Any]:
    """After Table IV of Blum et al. 2018, whose depth expert had only seen synthetic streets."""
    rig, figures = load_rig(rig_name), {}
    first, second = rig.expert_names
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        foreign = models_folder() / _FOREIGN[rig_name]
        weights = read_card(foreign).weights
        card = rig.card_of(second).model_copy(update={"weights": weights, "calibration": None})
        write_yaml(folder / "useless" / CARD_FILE, card)
        shutil.copy(foreign / WEIGHTS_FILE, folder / "useless")
        camera = CameraEntry(topic="/useless/image", modality=rig.cameras_of(second)[0].modality)
        trials = {
            f"{first} + useless": ([first], []),
            f"{first} + {second} + useless": ([first, second], []),
            "the same, useless calibrated apart": ([first, second], ["useless"]),
        }
        for title, (kept, calibrating) in trials.items():
            experts = {name: rig.file.experts[name] for name in kept}
            changes = {
                "cameras": {**{name: rig.file.cameras[name] for name in kept}, "useless": camera},
                "experts": experts | {"useless": ExpertEntry(model="useless")},
            }
            wider = Rig(folder / RIG_FILE, rig.file.model_copy(update=changes))
            with open_run(wider, str(dataset / "val"), calibrating) as run:
                Destination(wider, folder / "out").store(
                    Calibrator(run).fit(run.index.labelled).joint
                )
            report = evaluate(
                load_rig(folder / "out" / RIG_FILE), str(dataset / "test"), (), _METHODS
            )
            figures[title] = {name: result.miou for name, result in report.results.items()}
    without = evaluate(rig, str(dataset / "test"), (), _METHODS).results
    return {"without": {name: result.miou for name, result in without.items()}, **figures}


def _spread(values: list[float]) -> dict[str, float]:
    return {"mean": round(float(np.mean(values)), 1), "min": min(values), "max": max(values)}
