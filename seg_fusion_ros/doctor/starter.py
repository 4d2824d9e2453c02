"""Finds the cameras among a system's topics, and writes a first rig for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from seg_fusion_ros.doctor.images import telemetry_in
from seg_fusion_ros.doctor.observation import Observation, discovery_settings
from seg_fusion_ros.doctor.sections import printable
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
from seg_fusion_ros.sensors.decoding import decode, form_of
from seg_fusion_ros.sensors.decoding.compressed import type_problem
from seg_fusion_ros.sensors.image import MODALITIES, CameraImage, Modality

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
_WIDEST = 4  # Times the height. A spinning lidar's panoramas are at least this wide.
_CENTIKELVIN = (23_000, 40_000)  # From -43 to 127 degrees Celsius.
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
    """Why not."""


def camera_topics(kinds: Mapping[str, str], namespace: str = "/") -> set[str]:
    """Where the raw topic is there too, a driver would compress each frame just for us."""
    images = (topic for topic, kind in kinds.items() if kind in IMAGE_KINDS)
    return {topic for topic in images if _is_of_interest(topic, kinds, namespace)}


def _is_of_interest(topic: str, kinds: Mapping[str, str], namespace: str) -> bool:
    raw = without_transport(topic)
    other = topic.endswith(GROUND_TRUTH) or _NO_CAMERA.search(raw)
    twin = raw != topic and kinds.get(raw) == IMAGE
    return (
        _is_valid(topic) and topic.startswith(in_namespace("", namespace)) and not (other or twin)
    )


def candidates(seen: Observation, namespace: str) -> list[FoundCamera]:
    found = []
    for topic, kind in sorted(seen.kinds.items()):
        if not _is_of_interest(topic, seen.kinds, namespace):
            continue
        if problem := type_problem(topic, kind):
            found.append(FoundCamera(topic, kind.rpartition("/")[2], "", None, problem))
        elif kind in IMAGE_KINDS:
            found.append(_candidate(topic, seen))
    return found


def _candidate(topic: str, seen: Observation) -> FoundCamera:
    if not (samples := seen.traces[topic].samples):
        silence = "no frame came; restart the driver, and check the cable and net.core.rmem_max"
        return FoundCamera(topic, "", "", None, seen.obstacles.get(topic) or silence)
    message, has_info = (
        samples[-1].message,
        seen.kinds.get(camera_info_beside(topic)) == CAMERA_INFO,
    )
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
    modality = _named_modality(topic, form) or _named_modality(
        message.header.frame_id.lower(), form
    )
    if not modality and not _DEEP_FORM.search(form):
        modality = "rgb"
    image = decode(message, modality or "thermal")
    if image.size[0] >= _WIDEST * image.size[1]:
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


def starter_rig(found: list[FoundCamera], namespace: str = "/") -> RigFile:
    """One camera of each modality, read by the shipped experts that share their classes."""
    chosen: dict[str, FoundCamera] = {}
    for modality in MODALITIES:
        frame_id = next((c.frame_id for c in chosen.values()), None)
        ranked = {
            (_is_second_best(c), c.frame_id != frame_id, "right" in c.topic, n): c
            for n, c in enumerate(found)
            if c.image and c.image.modality == modality
        }
        if ranked:
            chosen[modality] = ranked[min(ranked)]
    if found and not chosen:
        problems = listed([f"{one.topic}: {printable(one.problem)}" for one in found])
        raise SetupError(f"found no camera that sends readable images. {problems}")
    if not chosen:
        raise SetupError(
            "found no camera; start the drivers and check "
            f"{discovery_settings()}, or give a bag that has some with --source"
        )
    cameras: dict[str, dict[str, object]] = {
        name: {"topic": one.topic.removeprefix(f"{namespace}/")}  # So it fits the next robot too.
        for name, one in chosen.items()
    }
    for name, candidate in chosen.items():
        assert candidate.image is not None
        if crop := telemetry_in(candidate.image).model_dump(exclude_defaults=True):
            cameras[name]["crop"] = crop
    models = _MODELS["street" if "thermal" in chosen else "indoor"]
    experts = {name: {"model": model} for name, model in models.items() if name in chosen}
    return RigFile.model_validate({"version": 1, "cameras": cameras, "experts": experts})


def _is_second_best(one: FoundCamera) -> bool:
    """A grey camera, depth in false colour, or a guess that the topic's name does not bear out."""
    assert one.image is not None
    topic = one.topic.lower()
    if one.image.modality == "rgb":
        return bool(_GREY.match(one.form.lower()) or _DEPTH.search("/".join(topic.split("/")[-2:])))
    return not (_DEPTH if one.image.modality == "depth" else _THERMAL).search(topic)


def _is_valid(topic: str) -> bool:
    try:
        return bool(absolute_topic(topic))
    except ValueError:
        return False
