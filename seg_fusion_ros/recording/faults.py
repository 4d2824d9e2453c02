"""Faults to inject into a camera's messages: EXPERT:KIND[=SEVERITY][@START[-END]]."""

import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError, SetupError
from seg_fusion_ros.names import IMAGE_KINDS
from seg_fusion_ros.recording.messages import Recorded, with_image
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.image import CameraImage

Values = NDArray[Any]
"""An image's pixels as float32."""

_BLUR_WIDTHS = 1 / 80
_SMEAR_WIDTHS = 1 / 8
_SHADOW_WIDTHS = 1 / 20
_NOISE_RANGE_M = (0.5, 10.0)
_FARTHEST_M = 65.535


def damaged(image: CameraImage, kind: str, severity: float, random: Generator) -> CameraImage:
    values = DAMAGE[kind](image.pixels.astype(np.float32), image, severity, random)
    if image.modality != "depth":
        values = np.clip(np.rint(values), 0, np.iinfo(image.pixels.dtype).max)
    return replace(image, pixels=values.astype(image.pixels.dtype))


def _black(values: Values, image: CameraImage, severity: float, random: Generator) -> Values:
    """The gain falls. Depth loses its farthest returns first."""
    if image.modality == "depth":
        return np.where(values < np.quantile(values, 1 - severity), values, 0)
    return values * (1 - severity)


def _saturate(values: Values, image: CameraImage, severity: float, random: Generator) -> Values:
    """That share of the pixels reaches the top of the range."""
    knee = float(np.quantile(values, 1 - severity))
    if image.modality == "depth":
        return np.where(values < knee, values, _FARTHEST_M)
    top, floor = np.iinfo(image.pixels.dtype).max, float(values.min())
    return np.where(values < knee, (values - floor) * top / max(knee - floor, 1), top)


def _noise(values: Values, image: CameraImage, severity: float, random: Generator) -> Values:
    """Uniform noise takes that share of each value."""
    low, high = _NOISE_RANGE_M if image.modality == "depth" else (0, 255)
    if image.pixels.dtype == np.uint16:
        low, high = values.min(), values.max()
    noise = low + (high - low) * random.random(values.shape, np.float32)
    mixed: Values = values + severity * (noise - values)
    return np.where(values > 0, mixed, 0) if image.modality == "depth" else mixed


def _blur(values: Values, image: CameraImage, severity: float, random: Generator) -> Values:
    sigma_px = severity * _BLUR_WIDTHS * image.size[0]
    return _filtered(values, image, lambda plane: cv2.GaussianBlur(plane, (0, 0), sigma_px))


def _smear(values: Values, image: CameraImage, severity: float, random: Generator) -> Values:
    """Motion blur, as in a fast turn."""
    length_px = round(severity * _SMEAR_WIDTHS * image.size[0]) | 1
    return _filtered(values, image, lambda plane: cv2.blur(plane, (length_px, 1)))


def _cover(values: Values, image: CameraImage, severity: float, random: Generator) -> Values:
    """Something dark and out of focus hides that share of the width, from the left."""
    across = (np.arange(image.size[0], dtype=np.float32) + 0.5) / image.size[0]
    seen = np.clip((across - severity) / _SHADOW_WIDTHS, 0, 1)
    if image.modality == "depth":
        return values * (seen > 0)
    seen = seen[:, None] if image.modality == "rgb" else seen
    shade = 20 if image.modality == "rgb" else np.median(values)
    cover = shade + 1.5 * random.standard_normal(values.shape, np.float32)
    covered: Values = seen * values + (1 - seen) * cover
    return covered


def _filtered(values: Values, image: CameraImage, smooth: Callable[[Values], Values]) -> Values:
    """Holes in depth stay holes, and are not averaged in."""
    if image.modality != "depth":
        return smooth(values)
    valid = (values > 0).astype(np.float32)
    filtered: Values = valid * smooth(values) / np.maximum(smooth(valid), 1e-6)
    return filtered


DAMAGE: dict[str, Callable[[Values, CameraImage, float, Generator], Values]] = {
    "black": _black,
    "saturate": _saturate,
    "noise": _noise,
    "blur": _blur,
    "smear": _smear,
    "cover": _cover,
}


KINDS = ("dropout", *DAMAGE, "freeze", "delay")
FORM = "EXPERT:KIND[=SEVERITY][@START[-END]]"
LONGEST_DELAY_S = 1.0

_NUMBER = r"(?:[0-9]{1,9}\.?[0-9]{0,9}|\.[0-9]{1,9})"
_FAULT = re.compile(
    rf"(?P<expert>\w+):(?P<kind>[a-z]+)(?:=(?P<severity>{_NUMBER}))?"
    rf"(?:@(?P<start>{_NUMBER})s?(?:-(?:(?P<end>{_NUMBER})s?)?)?)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Fault:
    """Times are seconds from the source's first image."""

    target: str
    """An expert, or a camera."""
    cameras: tuple[Camera, ...]
    kind: str
    severity: float = 1.0
    start_s: float = 0.0
    end_s: float = math.inf

    def __str__(self) -> str:
        severity = f"={_decimal(self.severity)}" if self.severity < 1 else ""
        end = f"-{_decimal(self.end_s)}" if self.end_s < math.inf else ""
        window = f"@{_decimal(self.start_s)}{end}" if self.start_s or end else ""
        return f"{self.target}:{self.kind}{severity}{window}"

    def is_on(self, elapsed_s: float) -> bool:
        return self.start_s <= elapsed_s < self.end_s

    def affects(self, cameras: Iterable[Camera]) -> bool:
        return any(one.name == other.name for one in cameras for other in self.cameras)


def parse_faults(texts: Iterable[str], rig: Rig, experts: Sequence[str] = ()) -> list[Fault]:
    """`experts` are those in use, if not all of the rig's."""
    return list(dict.fromkeys(_parse(text, rig, experts or rig.expert_names) for text in texts))


def _parse(text: str, rig: Rig, experts: Sequence[str]) -> Fault:
    def refuse(fix: str) -> SetupError:
        return SetupError(f"--fault {text!r:.80}: {fix}")

    if not (match := _FAULT.fullmatch("".join(text.split()))):
        raise refuse(f"write it as {FORM}, such as rgb:noise@2-5")
    target, kind = match["expert"], match["kind"].lower()
    targets = {name: tuple(rig.cameras_of(name)) for name in experts}
    targets |= {c.name: (c,) for c in rig.cameras_for(experts) if c.name not in targets}
    if target not in targets:
        target = next((name for name in targets if name.lower() == target.lower()), "")
    if not target:
        raise refuse(f"the experts are {', '.join(experts)}; a camera's name serves too")
    if kind not in KINDS:
        raise refuse(f"the kinds are {', '.join(KINDS)}")
    severity, start_s = float(match["severity"] or 1), float(match["start"] or 0)
    end_s = float(match["end"] or math.inf)
    if not 0 < severity <= 1 or (kind == "freeze" and severity != 1):
        raise refuse("a severity is above 0 and at most 1, and freeze has none")
    if end_s <= start_s:
        raise refuse("END must be after START; both are seconds from the first image")
    return Fault(target, targets[target], kind, severity, start_s, end_s)


class Injector:
    """`faults` may be replaced at any time. The same messages always meet the same noise."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = faults
        self._random = np.random.default_rng(0)
        self._last: dict[str, Any] = {}

    def apply(self, messages: Iterable[Recorded]) -> Iterator[Recorded]:
        origin_ns = None
        late: list[tuple[int, int, Recorded]] = []
        for number, recorded in enumerate(messages):
            while late and late[0][0] <= recorded.time_ns:
                yield heapq.heappop(late)[2]
            if recorded.kind not in IMAGE_KINDS:
                yield recorded
                continue
            origin_ns = recorded.time_ns if origin_ns is None else origin_ns
            if changed := self._inject(recorded, max(recorded.time_ns - origin_ns, 0) / 1e9):
                if changed.time_ns > recorded.time_ns:
                    heapq.heappush(late, (changed.time_ns, number, changed))
                else:
                    yield changed
        yield from (entry[2] for entry in sorted(late))

    def _inject(self, recorded: Recorded, elapsed_s: float) -> Recorded | None:
        message, time_ns = recorded.message, recorded.time_ns
        for fault in self.faults:
            camera = next((c for c in fault.cameras if c.topic == recorded.topic), None)
            if camera is None or not fault.is_on(elapsed_s):
                continue
            if fault.kind == "dropout":
                if self._random.random() < fault.severity:
                    return None
            elif fault.kind == "delay":
                time_ns += round(fault.severity * LONGEST_DELAY_S * 1e9)
            elif fault.kind == "freeze":
                message = replace(self._last.get(recorded.topic, message), header=message.header)
            else:
                message = self._damaged(message, camera, fault)
        self._last[recorded.topic] = message
        return replace(recorded, time_ns=time_ns, message=message)

    def _damaged(self, message: Any, camera: Camera, fault: Fault) -> Any:
        try:
            image = camera.decode(message)
        except MessageError:
            return message  # Its expert reports it.
        image = damaged(image, fault.kind, fault.severity, self._random)
        return with_image(message, image, camera)


def _decimal(value: float) -> str:
    return np.format_float_positional(value, trim="-")
