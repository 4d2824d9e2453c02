import hashlib

import cv2
import numpy as np
import pytest

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.sensors.image import fingerprint_of, recognised, unlike


@pytest.fixture(scope="module")
def images():
    split = SimulatedSplit("val")
    return [split.read(index).images["rgb"].pixels for index in range(6)]


COPIES = {
    "JPEG": lambda p: cv2.imdecode(cv2.imencode(".jpg", p, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], 1),
    "half the size": lambda p: cv2.resize(p, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "video's range": lambda p: np.uint8(np.rint(16 + p * (219 / 255))),
}


@pytest.mark.parametrize("form", COPIES)
def test_a_copy_is_known_and_another_image_is_not(images, form):
    seen = [fingerprint_of(COPIES[form](image)) for image in images]
    assert recognised(seen, list(map(fingerprint_of, images[:3]))) == set(seen[:3])


def test_a_fingerprint_of_release_0_1_still_knows_its_image(images):
    seen = list(map(fingerprint_of, images))
    assert recognised(seen, [hashlib.sha256(images[1].tobytes()).hexdigest()[:12]]) == {seen[1]}


def test_frames_that_only_look_like_a_stored_one_stay_new(images):
    still = [fingerprint_of(np.minimum(images[0], 250) + np.uint8(k)) for k in range(5)]
    assert recognised(still, still[:1]) == {still[0]}
    assert not recognised(still[3:], still[:3])
    assert recognised(still, unlike(still[:1], still[1:])) == recognised(still[:1], still[:1])
    assert not recognised(still[1:], unlike(still[:1], still[1:]))
