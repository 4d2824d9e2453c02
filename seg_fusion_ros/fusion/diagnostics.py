"""What the engine has to say about itself and each expert."""

import math
from dataclasses import dataclass

from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.methods import VARIANCE
from seg_fusion_ros.fusion.roster import ExpertState
from seg_fusion_ros.sensors.camera import Camera

_OFTEN = 0.6
"""An expert that is fused in a smaller share of the frames gets a warning."""
_OTHER_CLOCK_S = 60.0
_NO_LABELS_AFTER_S = 2.0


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
    engine: Engine, now_s: float, clock_ns: int, remark: str = "", fault: str = ""
) -> list[Finding]:
    """The node's finding, then each expert's. `clock_ns` is the stamps'.

    The node's own `remark` is a warning, and its `fault` an error.
    """
    standings = engine.standings(now_s)
    experts = [_of_expert(engine, name, s, now_s, clock_ns) for name, s in standings.items()]
    live = sorted(name for name, standing in standings.items() if standing.state == "ok")
    rate_hz, sent_s = engine.output.rate_hz(now_s), engine.output.arrivals_s
    remarks = [f"{f.expert}: {f.message}" for f in experts if f.level != Level.OK]
    remarks += filter(None, [engine.output.recent_fault(now_s), remark])
    job, home = engine.job, engine.view_selector.home
    if job and job.recipe.method == VARIANCE != job.recipe.title:
        remarks.append("no expert supplies variance now, so the live ones are averaged")
    if job and home and live and job.view != home:
        remarks.append(
            f"the labels are in the frame {job.view.frame_id!r:.80}, since no live camera can be "
            f"registered into {home.frame_id!r:.80}; run seg-fusion doctor"
        )
    if not clock_ns:
        remarks.append("use_sim_time is set, but nothing publishes /clock; play bags with --clock")
    fused = [name for name in live if engine.records[name].fused_share()]
    outage = ""
    if not live:
        outage = "no live expert, so no labels"
    elif not sent_s or now_s - sent_s[-1] > max(_NO_LABELS_AFTER_S, engine.output.window_s):
        outage = f"no usable tensor from {', '.join(live)}, so no labels"
    elif clock_ns and (staleness := _staleness(engine)):
        # A recording's stamps are no fault, but are no reason to let a robot move either.
        if abs(engine.age_s) > _OTHER_CLOCK_S:
            remarks.append(staleness)
        else:
            fault = " | ".join(filter(None, [staleness, fault]))
    elif (interval_s := engine.output.interval_s or 0) > engine.settings.silent_s:
        remarks.append(
            f"labels come only every {interval_s:.1f} s, so the locks close between them; "
            "use a faster camera or model, or raise fusion.max_age_s"
        )
    level = Level.ERROR if outage or fault else Level.WARN if remarks else Level.OK
    heading = f"fusing {', '.join(fused)}" if fused else f"waiting for {', '.join(live)}"
    message = " | ".join(filter(None, [outage, fault])) or heading
    values = {
        "method": job.recipe.title if job else engine.method,
        "setting": engine.method,
        "calibration": job.recipe.basis if job else "",
        "registration": job.registration.title if job else "",
        "experts": "" if outage else ",".join(fused),
        "device": engine.kernel.device,
        "rate_hz": f"{rate_hz:.1f}",
        "dropped_messages": str(engine.output.dropped_messages),
    }
    causes = [outage, *(f"{f.expert}: {f.message}" for f in experts)] if outage else []
    own = Finding(None, level, " | ".join([message, *remarks]), values, tuple(causes))
    return [own, *experts]


def _staleness(engine: Engine) -> str:
    if abs(age_s := engine.age_s) <= engine.settings.stale_s:
        return ""
    if 0 < age_s <= _OTHER_CLOCK_S:
        finding = f"the labels are {age_s:.1f} s old when they go out"
        fix = "check the cameras' links and this machine's load; only if their clocks are off,"
    else:
        finding = f"the labels' stamps are {-age_s:+.1f} s from this node's clock"
        fix = "for a bag or a simulator set use_sim_time; for a camera with its own clock"
    return f"{finding}, so the locks are closed; {fix} set stamps: arrival"


def _of_expert(
    engine: Engine, name: str, standing: ExpertState, now_s: float, clock_ns: int
) -> Finding:
    record, member = engine.records[name], engine.roster.members[name]
    heartbeat = member.heartbeat
    causes = [standing.cause, record.recent_fault(now_s)]
    if member.profile and engine.rule_cache.is_stale(member.profile.voter):
        causes.append(
            "the rig's joint calibration is for other weights or classes, and is not used for it; "
            "run seg-fusion calibrate"
        )
    values = {
        "rate_hz": f"{record.rate_hz(now_s):.1f}",
        "missed_frames": str(record.missed_frames),
        "dropped_messages": str(record.dropped_messages),
        "lost_tensors": str(record.lost_tensors),
    }
    if record.arrivals_s:
        latency_s = (clock_ns - record.stamp_ns) / 1e9 - (now_s - record.arrivals_s[-1])
        values["latency_ms"] = f"{1000 * latency_s:.1f}"
    if record.skew_s is not None:
        values["skew_ms"] = f"{1000 * record.skew_s:.1f}"
    if standing.state == "ok":
        offset_s, warning = _clock(engine, name)
        if offset_s is not None:
            values["clock_offset_ms"] = f"{-1000 * offset_s:.1f}"
        share, frames = record.fused_share(), record.frames
        values["fused_percent"] = f"{100 * share:.0f}"
        if share < _OFTEN and frames and frames[-1][0] - frames[0][0] >= record.window_s:
            extent = f"fused in {share:.0%} of the frames" if share else "not fused"
            warning = f"{extent}: {_why_unfused(engine, name, now_s, warning)}"
        causes.append(warning)
    if heartbeat:
        values |= {
            "device": heartbeat.device,
            "inference_ms": f"{heartbeat.inference_ms:.1f}",
            "weight": f"{heartbeat.weight:.2f}",
            "skipped_frames": str(heartbeat.skipped_frames),
            "bad_frames": str(heartbeat.bad_frames),
        }
        if heartbeat.stamps == "arrival" and not (
            heartbeat.camera and heartbeat.camera.stamps == "arrival"
        ):
            causes.append(
                "its frames have no stamps, so their arrival times are used; make the driver "
                "stamp them, or accept that with stamps: arrival in the rig"
            )
        if heartbeat.bad_frame_cause not in standing.cause:
            causes.append(f"dropped a frame: {heartbeat.bad_frame_cause}")

    cause = "; ".join(dict.fromkeys(filter(None, causes)))
    level = Level.ERROR
    if standing.state in ("ok", "warming up", "off", "left out", "no card"):
        level = Level.WARN if cause or standing.state != "ok" else Level.OK
    by_design = standing.state == "off" or (standing.stands_by and not standing.unsteady)
    if by_design and cause == standing.cause:
        level = Level.OK  # The rig works as it was meant to.
    message = f"{standing.state}: {cause}" if cause else standing.state
    return Finding(name, level, message, {"state": standing.state, "cause": cause, **values})


def _clock(engine: Engine, name: str) -> tuple[float | None, str]:
    """Its offset from the leader's, and any warning."""
    leader = engine.job.answers[engine.job.lead].expert if engine.job else ""
    if (watch := engine.records[name].clocks.get(leader)) is None:
        return None, ""
    own, other = (
        engine.camera_of(expert) or Camera(name=expert, modality="rgb", topic=f"/{expert}")
        for expert in (name, leader)
    )
    return watch.offset_s, watch.warning(own, other, engine.settings.max_skew_s)


def _why_unfused(engine: Engine, name: str, now_s: float, clock_warning: str) -> str:
    record, work_s = engine.records[name], engine.roster.members[name].work_s
    if not record.arrivals_s or now_s - record.arrivals_s[-1] > record.window_s:
        return "no usable tensor arrives"
    wait = "raise fusion.max_wait_s to wait for it"
    if clock_warning:
        return f"{clock_warning}, and {wait}"
    interval_s = record.interval_s or 0.0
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
