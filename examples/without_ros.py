"""Segments images, fuses probabilities, and evaluates a recording, all without ROS.

python examples/without_ros.py [SOURCE RIG]
"""

import sys

import numpy as np

from seg_fusion_ros.api import Fuser, evaluate

fuser = Fuser("indoor")

# Images by camera. Here the lights are off, and depth sees a floor that runs up to a wall.
rows = np.arange(480)[:, None] + np.zeros(640)
depth_m = np.minimum(600 / np.maximum(rows - 200, 1), 5)
fused = fuser.segment({"rgb": np.zeros((480, 640, 3), np.uint8), "depth": depth_m})
print("fused:", fused.experts, "left out:", fused.left_out)
print("at the bottom:", fuser.classes[fused.labels[-1, 320]])

# Class probabilities by expert, if you run the networks yourself.
chair = np.full((48, 64, 13), 0.02)
chair[:, :, fuser.classes_of("rgb").index("chair")] = 0.76
fused = fuser.fuse({"rgb": chair, "depth": chair}, size=(640, 480))
print(f"{fuser.classes[fused.labels[0, 0]]}, with a confidence of {fused.confidence[0, 0]:.2f}")

source, rig = sys.argv[1:] or ("sim/test", "sim")
print(f"auto scores {evaluate(source, rig)['results']['auto']['miou']:.1f} mIoU")
