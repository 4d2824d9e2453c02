"""`sync: approximate`: message_filters' ApproximateTimeSynchronizer over the live experts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from std_msgs.msg import Header

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import HISTORY, StampedTensor, Stream
from seg_fusion_ros.fusion.synchroniser import Match
from seg_fusion_ros.nodes import messages


@dataclass(frozen=True)
class _Stamped:
    header: Header
    answer: StampedTensor


class ApproximateSynchroniser:
    """The filter's inputs are fixed, so it is built anew whenever the live set changes."""

    def __init__(self, settings: FusionSettings) -> None:
        try:
            import message_filters
        except ImportError as error:
            raise SetupError(
                "fusion.sync is approximate, but message_filters is not installed; "
                "source a ROS 2 installation that has it, or set fusion.sync to deadline"
            ) from error
        self._library = message_filters
        self._slop_s = settings.max_skew_s
        self._streams: dict[str, Stream] = {}
        self._inputs: dict[str, Any] = {}
        self._ready: Match | None = None
        self._early: dict[str, StampedTensor] = {}
        """Since the last poll, from experts that the filter does not know yet."""

    def add(self, answer: StampedTensor) -> bool:
        stream = self._streams.setdefault(answer.expert, Stream())
        opening, in_order = stream.opening, stream.add(answer)
        if stream.opening is not opening:
            self._connect(list(self._inputs))  # Its queues would keep the stamps before the jump.
        if not stream.held:
            self._signal(answer)
        return in_order

    def forget(self, expert: str) -> None:
        self._streams.pop(expert, None)
        self._early.pop(expert, None)
        if expert in self._inputs:
            self._connect(list(self._inputs))

    def poll(self, live: Sequence[str], now_s: float) -> Match | float:
        if list(live) != list(self._inputs):
            self._connect(live)
            for answer in list(self._early.values()):
                self._signal(answer)
        match, self._ready, self._early = self._ready, None, {}
        return match or math.inf

    def _signal(self, answer: StampedTensor) -> None:
        if answer.expert in self._inputs:
            stamped = _Stamped(messages.header(max(answer.stamp_ns, 0)), answer)
            self._inputs[answer.expert].signalMessage(stamped)
        else:
            self._early[answer.expert] = answer

    def _connect(self, live: Sequence[str]) -> None:
        self._inputs, self._ready = {name: self._library.SimpleFilter() for name in live}, None
        inputs = list(self._inputs.values())
        matcher = self._library.ApproximateTimeSynchronizer(inputs, HISTORY, self._slop_s)
        matcher.registerCallback(self._on_match)

    def _on_match(self, *stamped: _Stamped) -> None:
        self._ready = Match(stamped[0].answer, tuple(entry.answer for entry in stamped))
