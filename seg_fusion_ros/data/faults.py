"""Faults to inject into a camera's messages: EXPERT:KIND[=SEVERITY][@START[-END]]."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seg_fusion_ros.data.damage import DAMAGE, damaged
from seg_fusion_ros.data.messages import with_picture
from seg_fusion_ros.data.recording import Recorded
from seg_fusion_ros.errors import MessageError, SetupError
from seg_fusion_ros.names import PICTURE_KINDS
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera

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
    """Times are seconds from the source's first picture."""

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

    def strikes(self, cameras: Iterable[Camera]) -> bool:
        return any(one.name == other.name for one in cameras for other in self.cameras)


def parse_faults(texts: Iterable[str], rig: Rig, experts: Sequence[str] = ()) -> list[Fault]:
    """`experts` are those in use, if not all of the rig's."""
    return list(dict.fromkeys(_parse(text, rig, experts or rig.expert_names) for text in texts))


def _parse(text: str, rig: Rig, experts: Sequence[str]) -> Fault:
    def refuse(cure: str) -> SetupError:
        return SetupError(f"--fault {text!r:.80}: {cure}")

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
        raise refuse("END must be after START; both are seconds from the first picture")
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
            if recorded.kind not in PICTURE_KINDS:
                yield recorded
                continue
            origin_ns = recorded.time_ns if origin_ns is None else origin_ns
            if struck := self._strike(recorded, max(recorded.time_ns - origin_ns, 0) / 1e9):
                if struck.time_ns > recorded.time_ns:
                    heapq.heappush(late, (struck.time_ns, number, struck))
                else:
                    yield struck
        yield from (entry[2] for entry in sorted(late))

    def _strike(self, recorded: Recorded, elapsed_s: float) -> Recorded | None:
        image, time_ns = recorded.message, recorded.time_ns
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
                image = replace(self._last.get(recorded.topic, image), header=image.header)
            else:
                image = self._damaged(image, camera, fault)
        self._last[recorded.topic] = image
        return replace(recorded, time_ns=time_ns, message=image)

    def _damaged(self, image: Any, camera: Camera, fault: Fault) -> Any:
        try:
            picture = camera.decode(image)
        except MessageError:
            return image  # Its expert reports it.
        picture = damaged(picture, fault.kind, fault.severity, self._random)
        return with_picture(image, picture, camera)


def _decimal(value: float) -> str:
    return np.format_float_positional(value, trim="-")
