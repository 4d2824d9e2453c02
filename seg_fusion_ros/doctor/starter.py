"""Finds the cameras among a system's topics, and writes a first rig for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from seg_fusion_ros.doctor import printable
from seg_fusion_ros.doctor.observation import Observation, discovery_settings
from seg_fusion_ros.errors import MessageError, SetupError, listed
from seg_fusion_ros.names import (
    CAMERA_INFO,
    GROUND_TRUTH,
    IMAGE,
    IMAGE_KINDS,
    absolute_topic,
    camera_info_beside,
    in_namespace,
    without_transport,
)
from seg_fusion_ros.rig import RigFile
from seg_fusion_ros.sensors.decoding import Margins, decode, form_of
from seg_fusion_ros.sensors.decoding.compressed import type_problem
from seg_fusion_ros.sensors.image import MODALITIES, CameraImage, Modality

NO_FRAME = "no frame came; restart the driver, and check the cable and net.core.rmem_max"
_NO_CAMERA = re.compile(
    "/(labels|labels/color|overlay|disagreement|experts/[^/]+/[a-z]+)$|confidence"
)
_LIDAR = re.compile("(range|signal|nearir|reflec[a-z]*)_image")
_BY_PRODUCT = re.compile(
    "amplitude|intensity|mask|segment|semantic|debug|colou?ri[sz]ed|colou?rmap"
)
_THERMAL = re.compile("therm|boson|lepton|lwir|seek(?!er)|optris|temperature")
_DEPTH = re.compile("depth|disparity")
_DEPTH_FORM = re.compile("16uc1|32fc1|64fc1")
_DEEP_FORM = re.compile("^(mono16|16uc1|32fc1|64fc1)")
_GREY = re.compile("^(mono|8uc1)")
_COLOUR = re.compile("rgb|bgr|bayer|yuv|yuyv|uyvy|nv[12]")
_NEAR_INFRARED = re.compile("[/_](ir|infra)[0-9]?([/_]|$)")  # The grey images of a depth camera.
_PANORAMA_ASPECT = 4  # A spinning lidar's panoramas are at least this wide.
_CENTIKELVIN = (23_000, 40_000)  # From -43 to 127 degrees Celsius.
_TELEMETRY_ROWS = 4
_MODELS = {
    "street": {"rgb": "street_rgb", "thermal": "street_thermal"},
    "indoor": {"rgb": "indoor_rgb", "depth": "indoor_depth"},
}


@dataclass(frozen=True)
class FoundCamera:
    topic: str
    form: str
    frame_id: str
    image: CameraImage | None
    """None if it is no camera that we can read."""
    problem: str = ""
    """Why there is no image."""


def camera_topics(kinds: Mapping[str, str], namespace: str = "/") -> set[str]:
    images = (topic for topic, kind in kinds.items() if kind in IMAGE_KINDS)
    return {topic for topic in images if _may_be_a_camera(topic, kinds, namespace)}


def find_cameras(seen: Observation, namespace: str) -> list[FoundCamera]:
    found = []
    for topic, kind in sorted(seen.kinds.items()):
        if not _may_be_a_camera(topic, seen.kinds, namespace):
            continue
        if problem := type_problem(topic, kind):
            found.append(FoundCamera(topic, kind.rpartition("/")[2], "", None, problem))
        elif kind in IMAGE_KINDS:
            found.append(_inspect_topic(topic, seen))
    return found


def starter_rig(found: list[FoundCamera], namespace: str = "/") -> RigFile:
    """One camera of each modality, read by the shipped experts that share their classes."""
    chosen: dict[str, FoundCamera] = {}
    for modality in MODALITIES:
        frame_id = next((one.frame_id for one in chosen.values()), None)
        fitting = [one for one in found if one.image and one.image.modality == modality]
        # Prefer a camera that shares the first one's frame, and of a stereo pair the left.
        fitting.sort(key=lambda c: (_is_second_best(c), c.frame_id != frame_id, "right" in c.topic))
        if fitting:
            chosen[modality] = fitting[0]
    if found and not chosen:
        problems = listed([f"{one.topic}: {printable(one.problem)}" for one in found])
        raise SetupError(f"found no camera that sends readable images. {problems}")
    if not chosen:
        raise SetupError(
            "found no camera; start the drivers and check "
            f"{discovery_settings()}, or give a bag that has some with --source"
        )
    cameras: dict[str, dict[str, object]] = {}
    for name, one in chosen.items():
        assert one.image is not None
        # A relative topic fits the next robot too.
        cameras[name] = {"topic": one.topic.removeprefix(f"{namespace}/")}
        if crop := telemetry_in(one.image).model_dump(exclude_defaults=True):
            cameras[name]["crop"] = crop
    models = _MODELS["street" if "thermal" in chosen else "indoor"]
    experts = {name: {"model": model} for name, model in models.items() if name in chosen}
    return RigFile.model_validate({"version": 1, "cameras": cameras, "experts": experts})


def telemetry_in(image: CameraImage) -> Margins:
    """Rows at the top or bottom of a thermal image that lie far outside the rest's range."""
    counts, rows = image.pixels.astype(np.float32), _TELEMETRY_ROWS
    if image.modality != "thermal" or len(counts) < 4 * rows:
        return Margins()
    low, high = counts[rows:-rows].min(), counts[rows:-rows].max()
    odd = (np.abs(counts - (low + high) / 2) > 1.5 * (high - low) + 1).mean(axis=1) > 0.5
    return Margins(
        top=int(odd[:rows].cumprod().sum()), bottom=int(odd[::-1][:rows].cumprod().sum())
    )


def _may_be_a_camera(topic: str, kinds: Mapping[str, str], namespace: str) -> bool:
    try:
        absolute_topic(topic)
    except ValueError:
        return False
    raw = without_transport(topic)
    if raw != topic and kinds.get(raw) == IMAGE:
        return False  # The driver would compress each frame just for us.
    is_result = topic.endswith(GROUND_TRUTH) or _NO_CAMERA.search(raw)
    return topic.startswith(in_namespace("", namespace)) and not is_result


def _inspect_topic(topic: str, seen: Observation) -> FoundCamera:
    if not (samples := seen.traces[topic].samples):
        return FoundCamera(topic, "", "", None, seen.problems.get(topic) or NO_FRAME)
    message = samples[-1].message
    has_info = seen.kinds.get(camera_info_beside(topic)) == CAMERA_INFO
    form, frame_id = form_of(message), message.header.frame_id
    try:
        return FoundCamera(topic, form, frame_id, _image_of(topic.lower(), message, has_info))
    except MessageError as error:
        return FoundCamera(topic, form, frame_id, None, str(error))


def _image_of(topic: str, message: Any, has_info: bool) -> CameraImage:
    """Raises MessageError unless its names, encoding or values tell what camera it is."""
    form, leaf = form_of(message).lower(), "/".join(without_transport(topic).split("/")[-2:])
    if _LIDAR.search(leaf):
        raise MessageError("its name is that of a lidar's panorama")
    if word := _BY_PRODUCT.search(leaf):
        raise MessageError(f"the word '{word[0]}' says that it is not a camera's own image")
    frame_id = message.header.frame_id.lower()
    modality = _named_modality(topic, form) or _named_modality(frame_id, form)
    if not modality and not _DEEP_FORM.search(form):
        modality = "rgb"
    image = decode(message, modality or "thermal")
    if image.size[0] >= _PANORAMA_ASPECT * image.size[1]:
        raise MessageError(f"at {image.size[0]}x{image.size[1]} it is a panorama, as of a lidar")
    if modality:
        return image
    low, high = np.percentile(image.pixels[::4, ::4], (5, 95))
    if "fc1" not in form and _CENTIKELVIN[0] < low and high < _CENTIKELVIN[1]:
        return image
    if has_info and _DEPTH_FORM.search(form):  # The encodings that REP 118 gives to depth cameras.
        return decode(message, "depth")
    raise MessageError(
        "nothing says whether it is thermal, depth or grey; if it is a camera, add it to the rig "
        "with its modality"
    )


def _named_modality(name: str, form: str) -> Modality | None:
    if _THERMAL.search(name):
        return "thermal"
    if _COLOUR.search(form) or _NEAR_INFRARED.search(name):
        return "rgb"
    if _DEPTH.search(f"{name} {form}"):
        return "depth"
    return None


def _is_second_best(one: FoundCamera) -> bool:
    """A grey camera, depth in false colour, or a guess that the topic's name does not bear out."""
    assert one.image is not None
    topic = one.topic.lower()
    if one.image.modality == "rgb":
        return bool(_GREY.match(one.form.lower()) or _DEPTH.search("/".join(topic.split("/")[-2:])))
    return not (_DEPTH if one.image.modality == "depth" else _THERMAL).search(topic)
