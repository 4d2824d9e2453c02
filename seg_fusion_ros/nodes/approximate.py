"""`sync: approximate`: message_filters' ApproximateTimeSynchronizer over the live experts."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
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
    tensor: StampedTensor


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
        self.wake_s = math.inf
        self._library, self._slop_s = message_filters, settings.max_skew_s
        self._inputs: dict[str, Any] = {}
        self._connected: list[object] = []
        self._newest: dict[str, StampedTensor] = {}
        """By expert, at the last poll."""
        self._polled_s = -math.inf
        self._ready: Match | None = None

    def poll(self, live: Mapping[str, Stream], now_s: float) -> Match | None:
        since_s = -math.inf
        # After a jump of a clock, the filter's queues would keep the stamps from before it.
        wanted: list[object] = [(name, own, own.first_after_jump) for name, own in live.items()]
        if wanted != self._connected:
            self._connect(live)
            self._connected, since_s = wanted, self._polled_s
        for name, stream in live.items():
            for tensor in self._unseen(name, stream, since_s):
                header = messages.header(max(tensor.stamp_ns, 0))
                self._inputs[name].signalMessage(_Stamped(header, tensor))
            self._newest[name] = stream.newest
        match, self._ready, self._polled_s = self._ready, None, now_s
        return match

    def _unseen(self, name: str, stream: Stream, since_s: float) -> list[StampedTensor]:
        seen = self._newest.get(name)
        new = takewhile(lambda one: one is not seen, reversed(stream.tensors))
        return [one for one in new if one.arrival_s >= since_s][::-1]

    def _connect(self, live: Iterable[str]) -> None:
        self._inputs = {name: self._library.SimpleFilter() for name in live}
        self._newest = {name: one for name, one in self._newest.items() if name in self._inputs}
        inputs = list(self._inputs.values())
        matcher = self._library.ApproximateTimeSynchronizer(inputs, HISTORY, self._slop_s)
        matcher.registerCallback(self._on_match)

    def _on_match(self, *stamped: _Stamped) -> None:
        self._ready = Match(stamped[0].tensor, tuple(entry.tensor for entry in stamped))
