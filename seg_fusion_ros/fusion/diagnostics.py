"""What the engine has to say about itself and each expert. Nothing here changes the engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from seg_fusion_ros.experts.heartbeat import Heartbeat, Level
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.roster import TrackedExpert
from seg_fusion_ros.fusion.selection import ExpertState
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.timing import Arrivals

_OFTEN = 0.6
"""An expert that is fused in a smaller share of the frames gets a warning."""
_OTHER_CLOCK_S = 60.0
_NO_LABELS_AFTER_S = 2.0
_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 1.0, 10.0
_NOT_FAILED = ("ok", "warming up", "off", "left out", "no card")


@dataclass(frozen=True)
class Finding:
    expert: str | None
    """None for the fusion node itself."""
    level: Level
    message: str
    values: dict[str, str]
    outage: tuple[str, ...] = ()
    """While there are no labels, the sentences that say why."""


def diagnose(
    engine: Engine, now_s: float, clock_ns: int, warning: str = "", error: str = ""
) -> list[Finding]:
    """The node's finding, then each expert's. `clock_ns` is now on the stamps' clock.

    `warning` and `error` are what the node adds of its own.
    """
    states = engine.states(now_s)
    experts = [_of_expert(engine, name, state, now_s) for name, state in states.items()]
    live = sorted(name for name, own in states.items() if own.state == "ok")
    fused = [name for name in live if _fused_share(engine.roster.experts[name])]
    outage = _outage(engine, live, now_s)
    timing_error, timing_warning = ("", "") if outage else _timing(engine, clock_ns)
    errors = list(filter(None, [outage, timing_error, error]))
    warnings = [f"{one.expert}: {one.message}" for one in experts if one.level != Level.OK]
    warnings += filter(None, [engine.drops.recent_cause(now_s), warning])
    warnings += filter(None, [*_setup_warnings(engine, bool(live), clock_ns), timing_warning])
    heading = f"fusing {', '.join(fused)}" if fused else f"waiting for {', '.join(live)}"
    job = engine.job
    values = {
        "method": job.rule_set.title if job else engine.method,
        "setting": engine.method,
        "calibration": job.rule_set.basis if job else "",
        "registration": job.registration.title if job else "",
        "experts": "" if outage else ",".join(fused),
        "device": engine.kernel.device,
        "rate_hz": f"{engine.job_times.rate_hz(now_s):.1f}",
        "dropped_messages": str(engine.drops.count),
    }
    level = Level.ERROR if errors else Level.WARN if warnings else Level.OK
    message = " | ".join([*(errors or [heading]), *warnings])
    causes = (outage, *(f"{one.expert}: {one.message}" for one in experts)) if outage else ()
    return [Finding(None, level, message, values, causes), *experts]


def _outage(engine: Engine, live: Sequence[str], now_s: float) -> str:
    if not live:
        return "no live expert, so no labels"
    if now_s - engine.job_times.last_s > max(_NO_LABELS_AFTER_S, _window_s(engine.job_times)):
        return f"no usable tensor from {', '.join(live)}, so no labels"
    return ""


def _timing(engine: Engine, clock_ns: int) -> tuple[str, str]:
    """The error or the warning, if the labels are too old or too seldom to open the locks."""
    if clock_ns and (staleness := _staleness(engine)):
        # A recording's stamps are no fault, but are no reason to let a robot move either.
        return ("", staleness) if abs(engine.job_age_s) > _OTHER_CLOCK_S else (staleness, "")
    if (period_s := engine.job_times.period_s or 0) > engine.settings.silent_s:
        return "", (
            f"labels come only every {period_s:.1f} s, so the locks close between them; "
            "use a faster camera or model, or raise fusion.max_age_s"
        )
    return "", ""


def _staleness(engine: Engine) -> str:
    if abs(age_s := engine.job_age_s) <= engine.settings.stale_s:
        return ""
    if 0 < age_s <= _OTHER_CLOCK_S:
        finding = f"the labels are {age_s:.1f} s old when they go out"
        fix = "check the cameras' links and this machine's load; only if their clocks are off,"
    else:
        finding = f"the labels' stamps are {-age_s:+.1f} s from this node's clock"
        fix = "for a bag or a simulator set use_sim_time; for a camera with its own clock"
    return f"{finding}, so the locks are closed; {fix} set stamps: arrival"


def _setup_warnings(engine: Engine, any_live: bool, clock_ns: int) -> list[str]:
    job, preferred, found = engine.job, engine.views.preferred, []
    if (
        job
        and METHODS[method := job.rule_set.method].needs_variance
        and job.rule_set.title != method
    ):
        found.append("no expert supplies variance now, so the live ones are averaged")
    if job and preferred and any_live and job.view != preferred:
        found.append(
            f"the labels are in the frame {job.view.frame_id!r:.80}, since no live camera can be "
            f"registered into {preferred.frame_id!r:.80}; run seg-fusion doctor"
        )
    if not clock_ns:
        found.append("use_sim_time is set, but nothing publishes /clock; play bags with --clock")
    return found


def _of_expert(engine: Engine, name: str, state: ExpertState, now_s: float) -> Finding:
    expert = engine.roster.experts[name]
    arrivals, counters = expert.arrivals, expert.counters
    causes = [state.cause, counters.drops.recent_cause(now_s)]
    if expert.params and engine.rule_cache.is_stale(expert.params):
        causes.append(
            "the rig's joint calibration is for other weights or classes, and is not used for it; "
            "run seg-fusion calibrate"
        )
    values = {
        "rate_hz": f"{arrivals.rate_hz(now_s):.1f}",
        "missed_frames": str(counters.missed_frames),
        "dropped_messages": str(counters.drops.count),
        "lost_tensors": str(counters.lost_tensors),
    }
    if stream := engine.streams.get(name):
        values["latency_ms"] = f"{1000 * stream.newest.age_s:.1f}"
    if counters.skew_s is not None:
        values["skew_ms"] = f"{1000 * counters.skew_s:.1f}"
    if state.state == "ok":
        offset_s, warning = _clock(engine, name)
        if offset_s is not None:
            values["clock_offset_ms"] = f"{-1000 * offset_s:.1f}"
        share, frames = _fused_share(expert), counters.frames
        values["fused_percent"] = f"{100 * share:.0f}"
        if share < _OFTEN and frames and frames[-1][0] - frames[0][0] >= _window_s(arrivals):
            extent = f"fused in {share:.0%} of the frames" if share else "not fused"
            warning = f"{extent}: {_why_unfused(engine, name, now_s, warning)}"
        causes.append(warning)
    if expert.heartbeat:
        values |= _heartbeat_values(expert.heartbeat)
        causes += _heartbeat_warnings(expert.heartbeat, state)
    cause = "; ".join(dict.fromkeys(filter(None, causes)))
    message = f"{state.state}: {cause}" if cause else state.state
    values = {"state": state.state, "cause": cause, **values}
    return Finding(name, _level(state, cause), message, values)


def _level(state: ExpertState, cause: str) -> Level:
    if state.state not in _NOT_FAILED:
        return Level.ERROR
    by_design = state.state == "off" or (state.stands_by_for and not state.unsteady)
    as_intended = (by_design and cause == state.cause) or (state.state == "ok" and not cause)
    return Level.OK if as_intended else Level.WARN


def _heartbeat_values(heartbeat: Heartbeat) -> dict[str, str]:
    return {
        "device": heartbeat.device,
        "inference_ms": f"{heartbeat.inference_ms:.1f}",
        "weight": f"{heartbeat.weight:.2f}",
        "skipped_frames": str(heartbeat.skipped_frames),
        "bad_frames": str(heartbeat.bad_frames),
    }


def _heartbeat_warnings(heartbeat: Heartbeat, state: ExpertState) -> list[str]:
    found = []
    accepted = heartbeat.camera and heartbeat.camera.stamps == "arrival"
    if heartbeat.stamps == "arrival" and not accepted:
        found.append(
            "its frames have no stamps, so their arrival times are used; make the driver "
            "stamp them, or accept that with stamps: arrival in the rig"
        )
    if heartbeat.bad_frame_cause not in state.cause:
        found.append(f"dropped a frame: {heartbeat.bad_frame_cause}")
    return found


def _clock(engine: Engine, name: str) -> tuple[float | None, str]:
    """Its offset from the leader's, and any warning."""
    leader = engine.job.inputs[engine.job.lead].expert if engine.job else ""
    if (comparison := engine.roster.experts[name].counters.clocks.get(leader)) is None:
        return None, ""
    own, other = (
        engine.camera_of(expert) or Camera(name=expert, modality="rgb", topic=f"/{expert}")
        for expert in (name, leader)
    )
    return comparison.offset_s, comparison.warning(own, other, engine.settings.max_skew_s)


def _why_unfused(engine: Engine, name: str, now_s: float, clock_warning: str) -> str:
    arrivals, work_s = engine.roster.experts[name].arrivals, engine.roster.experts[name].work_s
    if now_s - arrivals.last_s > _window_s(arrivals):
        return "no usable tensor arrives"
    wait = "raise fusion.max_wait_s to wait for it"
    if clock_warning:
        return f"{clock_warning}, and {wait}"
    interval_s = arrivals.period_s or 0.0
    if interval_s + work_s <= engine.settings.max_age_s:
        return f"its tensors come late; {wait}"
    cause = f"its camera gives {1 / max(interval_s, 1e-3):.1f} frames a second"
    if work_s > interval_s / 2:
        cause = f"its network takes {1000 * work_s:.0f} ms"
    enough_s = min(math.ceil(12 * (interval_s + work_s)) / 10, 10)
    return (
        f"{cause}, so its tensors grow too old; make it faster, or if the scene changes slowly, "
        f"raise fusion.max_age_s to {enough_s:g}, which also makes the locks slower to close"
    )


def _fused_share(expert: TrackedExpert) -> float:
    return expert.counters.fused_share(_window_s(expert.arrivals))


def _window_s(arrivals: Arrivals) -> float:
    """Long enough to hold one of these messages."""
    return min(max(_SHORTEST_WINDOW_S, 2 * (arrivals.period_s or 0)), _LONGEST_WINDOW_S)
