"""What happened at each moment: who was live, what the faults did, and a row for the CSV."""

import csv
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from seg_fusion_ros.evaluation.replay import MomentResult, Setup, TimedJob
from seg_fusion_ros.recording.faults import Fault
from seg_fusion_ros.recording.run import Processed
from seg_fusion_ros.sensors.camera import Camera

FUSED, STANDING_BY = "fused", "standing by"


@dataclass
class Interval:
    state: str
    start_s: float
    end_s: float
    frames: int = 1


@dataclass
class FaultLog:
    fault: Fault
    expert: str
    """Whose states it follows: the one named, or the first that reads the camera named."""
    labels_frames: int = 0
    """Those of its frames for which the rig gave labels."""
    left_out_after_s: float | None = None
    back_after_s: float | None = None
    worst_latency_s: float = 0.0
    states: Counter[str] = field(default_factory=Counter)

    @property
    def frames(self) -> int:
        return self.states.total()


class Timeline:
    def __init__(
        self,
        setup: Setup,
        cameras: Mapping[str, Sequence[Camera]],
        faults: Sequence[Fault],
        table: IO[str],
    ) -> None:
        """It follows the fusion node `setup`. `cameras` are by expert."""
        self.intervals: dict[str, list[Interval]] = {name: [] for name in setup.experts}
        self.weight_sums: defaultdict[str, float] = defaultdict(float)
        self.faults: list[FaultLog] = []
        for fault in faults:
            affected = [name for name, own in cameras.items() if fault.affects(own)]
            self.faults.append(
                FaultLog(fault, fault.target if fault.target in affected else affected[0])
            )
        self.methods: Counter[str] = Counter()
        """Frames with labels, by the method in use."""
        self._setup, self._cameras, self._table = setup, cameras, table
        self._writer: csv.DictWriter[str] | None = None

    def states(self, expert: str) -> Counter[str]:
        frames: Counter[str] = Counter()
        for interval in self.intervals[expert]:
            frames[interval.state] += interval.frames
        return frames

    def add(self, result: MomentResult, mious: Mapping[str, float | None]) -> None:
        moment, timed = result.moment, result.jobs[self._setup]
        states = {name: _state(name, result.experts[name], timed) for name in self.intervals}
        served = {c for name in states if states[name] == FUSED for c in self._cameras[name]}
        for name, cameras in self._cameras.items():
            if states[name] == "not fused" and served.intersection(cameras):
                states[name] = STANDING_BY
        latency_s = timed.time_s - moment.time_s if timed else None
        row = {
            "stamp_ns": moment.stamp_ns,
            "time_s": f"{moment.time_s:.3f}",
            "name": _as_text(moment.labels.name if moment.labels else ""),
            "method": timed.job.rule_set.title if timed else "",
            "experts": ",".join(name for name in sorted(states) if states[name] == FUSED),
            "latency_ms": "" if latency_s is None else f"{1000 * latency_s:.0f}",
        }
        if timed:
            self.methods[timed.job.rule_set.title] += 1
        for name, state in states.items():
            self._extend(self.intervals[name], state, moment.time_s)
            processed, weight = result.experts[name], float(state == FUSED)
            if state == FUSED and processed and processed.output:
                weight = float(processed.output.health.weight.mean())
            self.weight_sums[name] += weight
            row |= {f"state:{name}": state, f"weight:{name}": f"{weight:.2f}"}
        for log in self.faults:
            _follow(log, moment.time_s, states[log.expert], latency_s)
        row |= {f"miou:{n}": "" if miou is None else f"{miou:.2f}" for n, miou in mious.items()}
        if self._writer is None:
            self._writer = csv.DictWriter(self._table, list(row))
            self._writer.writeheader()
        self._writer.writerow(row)

    @staticmethod
    def _extend(intervals: list[Interval], state: str, time_s: float) -> None:
        if intervals:
            intervals[-1].end_s = time_s
        if intervals and intervals[-1].state == state:
            intervals[-1].frames += 1
        else:
            intervals.append(Interval(state, time_s, time_s))


def _state(name: str, processed: Processed | None, timed: TimedJob | None) -> str:
    if timed and name in timed.job.experts:
        return FUSED
    if processed is None:
        return "no frame"
    if processed.output is None:
        return "bad frame"
    health = processed.output.health
    if health.blind_cause:
        return health.blind_cause.partition(":")[0]
    if health.still_since_ns is not None:
        return "frozen"
    return "not fused" if health.usable else "repeat"


def _follow(log: FaultLog, time_s: float, state: str, latency_s: float | None) -> None:
    in_service = state in (FUSED, STANDING_BY)
    if log.fault.is_on(time_s):
        log.labels_frames += latency_s is not None
        log.worst_latency_s = max(log.worst_latency_s, latency_s or 0.0)
        log.states[state] += 1
        if not in_service and log.left_out_after_s is None:
            log.left_out_after_s = time_s - log.fault.start_s
    elif time_s >= log.fault.end_s and in_service and log.back_after_s is None:
        log.back_after_s = time_s - log.fault.end_s


def _as_text(cell: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
