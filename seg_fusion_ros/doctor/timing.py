"""A camera's rate, its stamps, and its clock against the reference's."""

from itertools import pairwise

import numpy as np

from seg_fusion_ros.doctor.drivers import with_driver_fix
from seg_fusion_ros.doctor.observation import Observation
from seg_fusion_ros.doctor.sections import Section
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.timing import compare_clocks

_LOSSY, _ENOUGH_INFOS = 0.7, 10


def examine_timing(
    section: Section, camera: Camera, lead: Camera, seen: Observation, settings: FusionSettings
) -> None:
    _rate(section, camera, seen, settings)
    _stamps(section, camera, seen, settings)
    own, leads = (
        [(arrival_ns, c.corrected_ns(stamp_ns, arrival_ns)) for arrival_ns, stamp_ns in trace.times]
        for c, trace in ((c, seen.traces[c.topic]) for c in (camera, lead))
    )
    if camera == lead:
        section.facts["skew"] = "none: the others are measured against it"
        return
    stamps_ns = np.array([stamp_ns for _, stamp_ns in leads], float)
    skew_ms = np.median([np.abs(stamps_ns - stamp_ns).min() for _, stamp_ns in own]) / 1e6
    section.facts["skew"] = f"{skew_ms:.0f} ms from the nearest frame of {lead.name}"
    watch = compare_clocks(own, leads, camera.delay_s - lead.delay_s)
    if watch.offset_s is not None:
        section.facts["skew"] += f"; clock offset {round(-1000 * watch.offset_s):+d} ms"
    if warning := watch.warning(camera, lead, settings.max_skew_s):
        unfused = abs(watch.offset_s or 0) > settings.max_wait_s
        text = with_driver_fix(warning, "clock", (lead if watch.blames_other else camera).topic)
        (section.errors if unfused else section.warnings).append(text)


def _rate(section: Section, camera: Camera, seen: Observation, settings: FusionSettings) -> None:
    trace, infos = seen.traces[camera.topic], seen.traces[camera.info_topic]
    section.facts["rate"] = f"{trace.rate_hz:.1f} Hz" if trace.rate_hz else "one frame only"
    if trace.rate_hz and trace.rate_hz * settings.max_age_s < 1:
        section.warnings.append(
            "it is too slow to serve every frame of a faster camera; "
            f"raise fusion.max_age_s to {min(1.2 / trace.rate_hz, 10):.2g}"
        )
    sent_hz = infos.rate_hz if seen.live and len(infos.times) >= _ENOUGH_INFOS else None
    if sent_hz and (trace.rate_hz or 0) < _LOSSY * sent_hz:
        text = (
            f"its CameraInfo comes at {sent_hz:.0f} Hz, so images get lost on the way; "
            "make the driver reliable, or raise net.core.rmem_max and wmem_max to 4194304"
        )
        section.warnings.append(with_driver_fix(text, "lost", camera.topic))


def _stamps(section: Section, camera: Camera, seen: Observation, settings: FusionSettings) -> None:
    times, fix = seen.traces[camera.topic].times, f"set cameras.{camera.name}.stamps: arrival"
    stamps_ns = [stamp_ns for _, stamp_ns in times]
    if camera.stamps == "arrival":
        return
    if not all(stamps_ns):
        section.warnings.append(
            f"its frames have no stamps, so their arrival times are used; fix the driver, or {fix}"
        )
    elif len(times) > 1 and len(set(stamps_ns)) == 1:
        section.errors.append(f"its stamp stands still; fix the driver, or {fix}")
    elif back := sum(later <= earlier for earlier, later in pairwise(stamps_ns)):
        section.warnings.append(
            f"its stamps go back {back} times, and late frames are dropped; unless a bag loops, "
            f"check for a second publisher, or {fix}"
        )
    age_s = np.median([arrival - camera.corrected_ns(at, arrival) for arrival, at in times]) / 1e9
    if seen.live and abs(age_s) > settings.stale_s and "/clock" not in seen.kinds:
        section.warnings.append(
            f"its stamps are {-age_s:+.1f} s from this host's clock, so its labels open no "
            f"lock; synchronise the hosts, or {fix}, or "
            "play a bag with --clock and launch with use_sim_time:=true"
        )
