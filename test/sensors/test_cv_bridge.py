"""Our decoding against cv_bridge's, which runs in the Python that its binaries were built for."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from seg_fusion_ros.experts.tensor import tensor_encoding
from seg_fusion_ros.sensors.decoding import decode, form_of
from support import forms
from support.builders import image_fields, uniform_tensor

READER = """
import json, sys, types, cv_bridge
bridge, results = cv_bridge.CvBridge(), []
for fields, wanted in json.load(sys.stdin):
    message = types.SimpleNamespace(**dict(fields, data=bytes.fromhex(fields["data"])))
    read = bridge.compressed_imgmsg_to_cv2 if "format" in fields else bridge.imgmsg_to_cv2
    results.append(read(message, wanted).tolist())
json.dump(results, sys.stdout)
"""
RANDOM = np.random.default_rng(0)
RGB, COUNTS = (
    RANDOM.integers(0, 256, (6, 8, 3), np.uint8),
    RANDOM.integers(0, 65536, (6, 8), np.uint16),
)


@pytest.fixture(scope="module")
def cv_bridge():
    def run(python, environment, cases):
        text = json.dumps([(vars(m) | {"data": m.data.hex()}, wanted) for m, wanted in cases])
        command = [python, "-c", READER]
        return subprocess.run(command, input=text, env=environment, capture_output=True, text=True)

    for python, environment in ((sys.executable, os.environ), ("/usr/bin/python3", {})):
        probe = [(image_fields(RGB, "rgb8"), "bgr8")]
        if os.path.exists(python) and not run(python, environment, probe).returncode:
            break
    else:
        pytest.skip("needs cv_bridge: a full ROS install, or Debian's python3-cv-bridge")

    def read(messages, wanted):
        result = run(python, environment, [(message, wanted) for message in messages])
        assert not result.returncode, result.stderr
        return list(map(np.array, json.loads(result.stdout)))

    return read


def test_colour_agrees(cv_bridge):
    patterns = ("rggb", "bggr", "gbrg", "grbg")
    messages = [
        *forms.lossless_rgb(RGB)[:8],
        image_fields(RGB[:, :, 0], "mono8"),
        *(image_fields(forms.mosaic(RGB, pattern), f"bayer_{pattern}8") for pattern in patterns),
        *(image_fields(COUNTS, f"bayer_{pattern}16") for pattern in patterns),
        forms.yuv(RGB, "yuv422"),
        forms.image_file("jpg", RGB, "JPEG"),
        forms.image_file("rgb8; png compressed bgr8", RGB),
    ]
    for message, expected in zip(messages, cv_bridge(messages, "rgb8"), strict=True):
        # It divides 16 bits by 257, where we keep the upper 8.
        tolerance = int("bayer" in form_of(message) and "16" in form_of(message))
        assert decode(message, "rgb").pixels == pytest.approx(expected, abs=tolerance), form_of(
            message
        )


def test_counts_and_depth_agree_in_either_byte_order(cv_bridge):
    messages = [
        image_fields(COUNTS, "mono16"),
        image_fields(COUNTS.astype(">u2"), "mono16", is_bigendian=1),
        image_fields(COUNTS, "16UC1"),
        forms.compressed("mono16; png compressed ", COUNTS),
    ]
    for message, expected in zip(messages, cv_bridge(messages, "passthrough"), strict=True):
        assert np.array_equal(decode(message, "thermal").pixels, expected)
        assert decode(message, "depth").pixels == pytest.approx(expected / 1000)


def test_it_reads_the_kinds_of_image_that_we_publish(cv_bridge):
    from seg_fusion_ros.nodes import messages

    tensor = uniform_tensor(np.arange(1, 10) / 45)
    arrays = {
        tensor_encoding(tensor): tensor,
        "mono8": RGB[:, :, 0],
        "rgb8": RGB,
        "32FC1": np.float32(COUNTS),
    }
    sent = [
        messages.image(array, encoding, messages.header(0)) for encoding, array in arrays.items()
    ]
    plain = [
        image_fields(np.empty((m.height, m.width)), m.encoding, step=m.step, data=bytes(m.data))
        for m in sent
    ]
    assert all(map(np.array_equal, cv_bridge(plain, "passthrough"), arrays.values()))
