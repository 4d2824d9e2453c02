"""Which frames the synchroniser would fuse, worked out from their times alone."""

import math
from collections import deque
from collections.abc import Mapping

import numpy as np

from seg_fusion_ros.evaluation.feed import Feed
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import Answer
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser, Match

_NO_TENSOR = np.zeros((0, 0, 0), np.uint8)


def pairings(feeds: Mapping[str, Feed], settings: FusionSettings) -> dict[int, dict[str, int]]:
    """By the fused frame's stamp, each expert's stamp. A slower camera's is often an old one."""
    origin_ns = min(feed.first_time_ns for feed in feeds.values())
    answers = [
        Answer(
            name,
            s.stamp_ns,
            (s.time_ns - origin_ns) / 1e9,
            _NO_TENSOR,
            s.age_s,
            delay_s=feed.camera.delay_s,
        )
        for name, feed in feeds.items()
        for s in feed.shots
    ]
    arrivals = deque(sorted(answers, key=lambda answer: answer.arrival_s))
    synchroniser, frames, wake_s = DeadlineSynchroniser(settings), {}, math.inf
    while (now_s := min(wake_s, arrivals[0].arrival_s if arrivals else math.inf)) < math.inf:
        while arrivals and arrivals[0].arrival_s <= now_s:
            synchroniser.add(arrivals.popleft())
        while isinstance(outcome := synchroniser.poll(list(feeds), now_s), Match):
            frames[outcome.lead.stamp_ns] = {a.expert: a.stamp_ns for a in outcome.answers}
        wake_s = outcome
    return frames
