"""Finds the cameras among a system's topics, and writes a first rig for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from seg_fusion_ros.doctor.observation import Observation, discovery_settings
from seg_fusion_ros.doctor.pictures import telemetry_in
from seg_fusion_ros.errors import MessageError, SetupError
from seg_fusion_ros.names import (
    GROUND_TRUTH,
    IMAGE,
    PICTURE_KINDS,
    absolute_topic,
    in_namespace,
    without_transport,
)
from seg_fusion_ros.rig_file import RigFile
from seg_fusion_ros.sensors.decoding import decode, form_of
from seg_fusion_ros.sensors.picture import MODALITIES, Modality, Picture

_NO_CAMERA = re.compile("/(labels|labels/color|overlay|experts/[^/]+/[a-z]+)$|confidence")
_THERMAL = re.compile("therm|boson|lepton|lwir|seek|optris")
_DEPTH = re.compile("depth|disparity|16uc1|32fc1|64fc1")
_GREY = re.compile("^(mono|8uc1)")
_COLOUR = re.compile("rgb|bgr|bayer|yuv|yuyv|uyvy|nv[12]")
_NEAR_INFRARED = re.compile("[/_](ir|infra)[0-9]?([/_]|$)")  # The grey pictures of a depth camera.
_MODELS = {
    "street": {"rgb": "street_rgb", "thermal": "street_thermal"},
    "indoor": {"rgb": "indoor_rgb", "depth": "indoor_depth"},
}


@dataclass(frozen=True)
class Candidate:
    topic: str
    form: str
    frame_id: str
    picture: Picture | None
    """None if it is no camera that we can read."""


def camera_topics(kinds: Mapping[str, str], namespace: str = "/") -> set[str]:
    """Where the raw topic is there too, a driver would compress each frame just for us."""
    topics = set()
    for topic in (topic for topic, kind in kinds.items() if kind in PICTURE_KINDS):
        raw = without_transport(topic)
        other, twin = (
            topic.endswith(GROUND_TRUTH) or _NO_CAMERA.search(raw),
            raw != topic and kinds.get(raw) == IMAGE,
        )
        if (
            _is_valid(topic)
            and topic.startswith(in_namespace("", namespace))
            and not other
            and not twin
        ):
            topics.add(topic)
    return topics


def candidates(seen: Observation, namespace: str) -> list[Candidate]:
    found = []
    for topic in sorted(camera_topics(seen.kinds, namespace)):
        if not (samples := seen.traces[topic].samples):
            found.append(Candidate(topic, "no frame came", "", None))
            continue
        message = samples[-1].message
        form, frame_id = form_of(message), message.header.frame_id
        try:
            picture = decode(message, _modality_of(topic.lower(), form.lower()))
        except MessageError:
            picture = None
        found.append(Candidate(topic, form, frame_id, picture))
    return found


def starter_rig(found: list[Candidate]) -> RigFile:
    """One camera of each modality, read by the shipped experts that share their classes."""
    chosen: dict[str, Candidate] = {}
    for modality in MODALITIES:
        frame_id = next((c.frame_id for c in chosen.values()), None)
        ranked = {
            (_is_second_best(c), c.frame_id != frame_id, "right" in c.topic, n): c
            for n, c in enumerate(found)
            if c.picture and c.picture.modality == modality
        }
        if ranked:
            chosen[modality] = ranked[min(ranked)]
    if not chosen:
        raise SetupError(
            "found no camera that sends readable pictures; start the drivers and check "
            f"{discovery_settings()}, or give a bag that has some with --source"
        )
    cameras: dict[str, dict[str, object]] = {name: {"topic": c.topic} for name, c in chosen.items()}
    for name, candidate in chosen.items():
        assert candidate.picture is not None
        if crop := telemetry_in(candidate.picture).model_dump(exclude_defaults=True):
            cameras[name]["crop"] = crop
    models = _MODELS["street" if "thermal" in chosen else "indoor"]
    experts = {name: {"model": model} for name, model in models.items() if name in chosen}
    return RigFile.model_validate({"version": 1, "cameras": cameras, "experts": experts})


def _is_second_best(one: Candidate) -> bool:
    """A grey camera, or floats that only their encoding makes look like depth."""
    assert one.picture is not None
    if one.picture.modality == "depth":
        return not _DEPTH.search(one.topic.lower())
    return bool(_GREY.match(one.form.lower()))


def _modality_of(topic: str, form: str) -> Modality:
    if _THERMAL.search(topic):
        return "thermal"
    if _COLOUR.search(form) or _NEAR_INFRARED.search(topic):
        return "rgb"
    if _DEPTH.search(topic) or _DEPTH.search(form):
        return "depth"
    return "thermal" if form.startswith("mono16") else "rgb"


def _is_valid(topic: str) -> bool:
    try:
        return bool(absolute_topic(topic))
    except ValueError:
        return False
