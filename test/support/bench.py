"""A fusion engine, and experts that exist only as their messages."""

import numpy as np

from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.fusion.diagnostics import diagnose
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.geometry import Geometry
from support.builders import CLASSES, NO_WEIGHTS, card, heartbeat_of, image_fields, uniform_tensor

WALL = uniform_tensor([0.1, 0.8, 0.1])


class Bench:
    """Drives an engine at 10 Hz with the experts that have joined."""

    def __init__(self, joint=None, cameras=(), **settings):
        self.engine = Engine(
            CLASSES,
            ["rgb"],
            FusionSettings(**settings),
            open_kernel("cpu"),
            None,
            joint,
            Geometry(cameras),
        )
        self.experts, self.frames, self.now_s = {}, {}, 0.0
        self.variances, self.mute, self.clock = {}, set(), lambda _: None

    def join(self, name, made=None, tensor=WALL, offset_s=0.0, **beat):
        made = made or card()
        self.experts[name] = (heartbeat_of(made, **beat), tensor, offset_s)
        self.engine.on_heartbeat(name, self.experts[name][0], self.now_s)
        self.engine.on_card(name, card_to_json(made), self.now_s)
        return self

    def frame(self, ticks=2):
        for _ in range(ticks):
            self.now_s += 0.1
            for name, (beat, tensor, offset_s) in self.experts.items():
                self.engine.on_heartbeat(name, beat, self.now_s)
                image, stamp_ns = (
                    image_fields(tensor, f"8UC{tensor.shape[2]}"),
                    round((self.now_s + offset_s) * 1e9),
                )
                if name not in self.mute:
                    self.engine.on_tensor(
                        name,
                        image,
                        stamp_ns,
                        self.frames.get(name, "camera"),
                        self.now_s,
                        self.clock(self.now_s),
                    )
                if name in self.variances:
                    variance = np.full(tensor.shape[:2], self.variances[name], np.float32)
                    self.engine.on_variance(
                        name, image_fields(variance, "32FC1"), stamp_ns, self.now_s
                    )
            job = self.engine.poll(self.now_s)
        return self.engine.fuse(job) if job else None

    def says(self, name=None):
        return next(f for f in diagnose(self.engine, self.now_s, 1) if f.expert == name)


def joint_for(names=("rgb", "again"), method="pooled", sha256=NO_WEIGHTS):
    """With one fit, for them all. `sha256` is the last one's."""
    pool = {"weights": [[0.5] * 3] * len(names), "bias": [0] * 3}
    fit = {
        "experts": names,
        "pool": pool,
        "confidence": {},
        "auto": {"method": method, "experts": names},
    }
    hashes = dict.fromkeys(names, NO_WEIGHTS) | {names[-1]: sha256}
    return JointCalibration(
        version=1, source="", frames=1, classes=CLASSES, weights_sha256=hashes, subsets=[fit]
    )
