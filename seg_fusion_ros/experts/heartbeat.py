"""The heartbeat format: an expert's state, as the key-value pairs of a DiagnosticStatus."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.card import MAX_INPUTS, Sha256
from seg_fusion_ros.names import Name, Topic
from seg_fusion_ros.schema import Schema, Version, explain
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.image import MAX_SIDE, Size

HEARTBEAT_PERIOD_S = 0.1
_MAX_CAMERA_CHARACTERS = 4096

State = Literal["warming up", "ok", "no input", "blind", "stuck", "off"]
Text = Annotated[str, BeforeValidator(lambda text: text[:500])]
Count = Annotated[int, Field(ge=0, lt=2**63)]
SideOrZero = Annotated[int, Field(ge=0, le=MAX_SIDE)]


class Level(IntEnum):
    """Of a DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


def _from_json(camera: object) -> object:
    if isinstance(camera, str) and len(camera) > _MAX_CAMERA_CHARACTERS:
        raise ValueError(f"is over {_MAX_CAMERA_CHARACTERS} characters")
    return Camera.model_validate_json(camera) if isinstance(camera, str) else camera


class Heartbeat(Schema):
    name: Name
    version: Version
    instance: Annotated[str, Field(min_length=1, max_length=100)]
    """Changes with every start of the expert's process."""
    card_hash: Sha256
    state: State
    cause: Text = ""
    cameras: Annotated[tuple[Topic, ...], Field(max_length=MAX_INPUTS)] = ()
    camera: Annotated[Camera | None, BeforeValidator(_from_json)] = None
    """The first of them as its rig describes it, if that says more than the topic."""
    stamps: Literal["header", "arrival"] = "header"
    """`arrival` if its newest frame had no stamp."""
    source_width: SideOrZero = 0
    source_height: SideOrZero = 0
    frame_id: Text = ""
    """Of its camera. A blind reference sends no tensor, yet gives the labels their frame."""
    last_stamp_ns: Count = 0
    still_since_ns: Count | None = None
    """Set while it sends tensors for an image that has not changed since this stamp."""
    moved_ns: Count | None = None
    """Set while its scene is at rest: the stamp at which that last moved, or 0."""
    device: Text = ""
    inference_ms: Annotated[float, Field(ge=0)] = 0.0
    weight: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The mean weight of its newest image. The tensor holds it already."""
    sent_tensors: Count = 0
    skipped_frames: Count = 0
    bad_frames: Count = 0
    bad_frame_cause: Text = ""
    """Why a frame was dropped, while that is recent."""

    @property
    def source_size(self) -> Size | None:
        size = (self.source_width, self.source_height)
        return size if all(size) else None


def heartbeat_values(heartbeat: Heartbeat) -> dict[str, str]:
    """Everything but the name, which is the status's own."""
    plain = heartbeat.model_dump(exclude={"name", "camera"}, exclude_none=True)
    values = {key: str(value) for key, value in plain.items()}
    if heartbeat.camera:
        values["camera"] = heartbeat.camera.model_dump_json(exclude_defaults=True)
    return values | {"cameras": ",".join(heartbeat.cameras)}


def read_heartbeat(name: str, values: Mapping[str, str]) -> Heartbeat:
    """Keys that this release does not know are left aside, so that experts may add their own."""
    known = {key: value for key, value in values.items() if key in Heartbeat.model_fields}
    cameras = [topic for topic in values.get("cameras", "")[:1000].split(",") if topic]
    try:
        heartbeat = Heartbeat.model_validate({**known, "name": name, "cameras": cameras})
    except ValidationError as error:
        raise MessageError(f"malformed heartbeat: {explain(error)}") from error
    if heartbeat.state == "ok" and heartbeat.source_size is None:
        raise MessageError("malformed heartbeat: state ok needs source_width and source_height")
    return heartbeat
