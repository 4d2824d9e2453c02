"""From a 640x480 camera message to a tensor, on one core. The baseline is the network alone."""

import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from benchmarks.frames import camera_messages, flicker
from seg_fusion_ros.experts.card import CARD_FILE, read_card
from seg_fusion_ros.experts.lookout import Lookout
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.resources import models_folder
from seg_fusion_ros.sensors.decoding import ImageFields, decode

_ROUNDS, _RUNS = 20, 20

Work = Callable[[], object]


def measure() -> dict[str, Any]:
    cv2.setNumThreads(1)
    frames = camera_messages()
    works: dict[str, tuple[Work, Work]] = {}
    for path in sorted(models_folder().glob(f"*/{CARD_FILE}")):
        expert = Expert(path.parent, read_card(path.parent))
        works[path.parent.name] = _works(expert, frames[expert.card.inputs[0].modality])

    # The models take turns, so that a busy spell of the machine touches all alike.
    times_ms: dict[Work, list[float]] = {work: [] for pair in works.values() for work in pair}
    for _ in range(_ROUNDS):
        for work, samples in times_ms.items():
            for _ in range(_RUNS):
                start_s = time.perf_counter()
                work()
                samples.append(1000 * (time.perf_counter() - start_s))
    return {
        name: {
            "median_ms": round(float(np.median(times_ms[whole])), 2),
            "p95_ms": round(float(np.percentile(times_ms[whole], 95)), 2),
            "over_network": round(float(np.median(times_ms[whole]) / np.median(times_ms[bare])), 2),
        }
        for name, (whole, bare) in works.items()
    }


def _works(expert: Expert, frame: ImageFields) -> tuple[Work, Work]:
    spec = expert.card.inputs[0]
    features = preprocess(decode(frame, spec.modality), spec).features
    lookout = Lookout(expert.card)

    def whole() -> object:
        flicker(frame)
        _, tensor = lookout.answer([decode(frame, spec.modality)], 0, expert.infer)
        assert tensor is not None
        return tensor

    return whole, lambda: expert.network.run([features])
