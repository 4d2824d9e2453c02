"""Whether a camera's messages decode, and whether its images are of use."""

from collections.abc import Sequence

import numpy as np

from seg_fusion_ros.doctor.drivers import with_driver_fix
from seg_fusion_ros.doctor.sections import Section
from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.card import DepthInput, RgbInput, ThermalInput
from seg_fusion_ros.experts.health_check import CameraCheck, Clock, camera_checks
from seg_fusion_ros.recording.messages import Recorded
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.decoding import Margins, form_of
from seg_fusion_ros.sensors.health import ImageLimits, without_border
from seg_fusion_ros.sensors.image import CameraImage

_WEAK = 0.6
_TELEMETRY_ROWS = 4


def examine_images(
    section: Section, camera: Camera, samples: Sequence[Recorded], rig: Rig, still: bool
) -> CameraImage | None:
    """Returns the newest image that decodes. In a `still` scene, no camera counts as frozen."""
    watch, healths, image, failures = (
        _watch_of(camera, rig, "real" if still else None),
        [],
        None,
        [],
    )
    section.facts["encoding"] = form = form_of(samples[-1].message)
    for sample in samples:
        try:
            image = camera.decode(sample.message)
            healths.append(watch.check(image, sample.time_ns))
        except MessageError as error:
            failures.append(str(error))
    if failures:
        text = f"{len(failures)} of {len(samples)} sampled frames are dropped: {failures[-1]}"
        section.errors.append(with_driver_fix(text, "palette", camera.topic))
    if image is None:
        return None
    section.facts["encoding"] += f", {image.size[0]}x{image.size[1]}"
    if unit := camera.units.thermal or (camera.units.bits and f"{camera.units.bits} bits"):
        section.facts["encoding"] += f", read as {unit}"

    causes = [health.blind_cause for health in healths if health.blind_cause]
    weight = float(np.mean([health.weight.mean() for health in healths]))
    section.facts["picture"] = (
        causes[-1].partition(":")[0] if causes else f"healthy, weight {weight:.2f}"
    )
    if causes:
        text = f"blind in {len(causes)} of {len(healths)} sampled frames: {causes[-1]}"
        lasting = len(causes) > len(healths) / 2
        trouble = with_driver_fix(text, "unit", camera.topic) if "unit" in text else text
        (section.errors if lasting else section.warnings).append(trouble)
    elif healths[-1].still_since_ns is not None:
        section.warnings.append("no pixel changes; unless it is a simulator, restart the driver")
    elif weight < _WEAK:
        section.warnings.append("its images count for little; check focus, exposure and the lens")
    section.warnings += _oddities(camera, form, image)
    return image


def has_changed(camera: Camera, samples: Sequence[Recorded]) -> bool:
    try:
        first, last = (without_border(camera.decode(samples[at].message).pixels) for at in (0, -1))
    except MessageError:
        return False
    return not np.array_equal(first, last)


def telemetry_in(image: CameraImage) -> Margins:
    """Rows at the top or bottom of a thermal image that lie far outside the rest's range."""
    counts, rows = image.pixels.astype(np.float32), _TELEMETRY_ROWS
    if image.modality != "thermal" or len(counts) < 4 * rows:
        return Margins()
    low, high = counts[rows:-rows].min(), counts[rows:-rows].max()
    odd = (np.abs(counts - (low + high) / 2) > 1.5 * (high - low) + 1).mean(axis=1) > 0.5
    return Margins(
        top=int(odd[:rows].cumprod().sum()), bottom=int(odd[::-1][:rows].cumprod().sum())
    )


def _oddities(camera: Camera, form: str, image: CameraImage) -> list[str]:
    found, key = [], f"cameras.{camera.name}"
    if (rows := telemetry_in(image)) != Margins():
        top, bottom = rows.top + camera.crop.top, rows.bottom + camera.crop.bottom
        found.append(
            f"some rows look like telemetry; set {key}.crop: {{top: {top}, bottom: {bottom}}}"
        )
    deep = "16" in form.partition(";")[0]
    if deep and camera.modality == "thermal" and image.pixels.dtype == np.uint8:
        found.append("JPEG leaves 8 of its 16 bits, too few for thermal counts; use PNG or raw")
    return found


def _watch_of(camera: Camera, rig: Rig, clock: Clock | None) -> CameraCheck:
    """As the first expert that reads it would judge, or by the default limits."""
    for name in rig.expert_names:
        if camera in (cameras := rig.cameras_of(name)):
            try:
                watches = camera_checks(
                    rig.card_of(name), rig.file.experts[name].tolerate, clock=clock
                )
            except FileError:
                continue  # The expert's own section says so.
            return watches[cameras.index(camera)]
    spec = {"rgb": RgbInput, "depth": DepthInput, "thermal": ThermalInput}[camera.modality]
    return CameraCheck(spec(width=1, height=1), (), ImageLimits(), clock)
