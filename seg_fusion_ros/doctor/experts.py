"""Examines each expert's device, model and calibration, and the fusion node's."""

import time
from collections.abc import Sequence

from seg_fusion_ros.doctor import Section
from seg_fusion_ros.doctor.cameras import CameraChecks
from seg_fusion_ros.doctor.observation import Observation
from seg_fusion_ros.errors import SegFusionError
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.camera_input import require_one_view
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.experts.class_mapping import joined
from seg_fusion_ros.experts.classes import some_of
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.fusion.selection import ExpertState, select_experts
from seg_fusion_ros.rig import Rig

_CALIBRATE = "run seg-fusion calibrate"
_TIMED_RUNS = 3


def examine_expert(name: str, rig: Rig, cameras: CameraChecks, seen: Observation) -> Section:
    section, entry = Section(f"expert {name}"), rig.file.experts[name]
    try:
        card = rig.card_of(name)
        reads = " and ".join(f"{i.modality} at {i.width}x{i.height}" for i in card.inputs)
        section.facts["model"] = f"{entry.model}: reads {reads}, {len(card.classes)} classes"
        _check_calibration(section, card)
        expert = open_model(rig.folder_of(name), card, rig.placement_of(name))
        section.facts["device"] = "; ".join([expert.network.device, *expert.skipped_backends])
        if rig.mapping_of(name).partial:
            section.facts["knows only"] = ", ".join(card.class_names)
        own = rig.cameras_of(name)
        if all(camera.name in cameras.images for camera in own):
            require_one_view([cameras.views[camera.name] for camera in own], cameras.geometry)
            took_s = []
            for _ in range(_TIMED_RUNS):
                start_s = time.perf_counter()
                expert.infer([cameras.images[camera.name] for camera in own])
                took_s.append(time.perf_counter() - start_s)
            section.facts["device"] += f", {1000 * min(took_s):.0f} ms a frame"
            if min(took_s) * min(seen.traces[c.topic].rate_hz or 0 for c in own) > 1:
                section.warnings.append(
                    "it is slower than its camera, and will skip frames; "
                    f"raise experts.{name}.threads, or use a GPU or a smaller model"
                )
    except SegFusionError as error:
        section.errors.append(str(error))
    return section


def examine_fusion(rig: Rig, seen: Observation) -> Section:
    settings = rig.file.fusion
    section = Section("fusion", {"method": settings.method})
    try:
        section.facts["device"] = open_kernel(settings.device, settings.gpu_kernel).device
        rig.check_method()
        _check_joint_calibration(section, rig)
        _check_every_expert_is_used(section, rig)
    except SegFusionError as error:
        section.errors.append(str(error))
    if seen.live:
        section.facts["running"] = "yes" if seen.complaints else "no"
    if seen.live and "/clock" in seen.kinds:
        section.facts["clock"] = "simulated: launch with use_sim_time:=true"
    section.warnings += [f"{node} says: {text}" for node, text in seen.complaints.items() if text]
    return section


def _check_calibration(section: Section, card: Card) -> None:
    if made := card.valid_calibration:
        section.facts["calibration"] = f"on {made.frames} frames of {made.source}"
        return
    state = "for other weights or classes" if card.calibration else "none"
    section.facts["calibration"] = state
    section.warnings.append(
        f"its calibration is {state}, so it is left out beside a calibrated expert that knows "
        f"its classes; {_CALIBRATE}"
    )


def _check_joint_calibration(section: Section, rig: Rig) -> None:
    joint, names = rig.joint_calibration(), rig.expert_names
    section.facts["calibration"] = (
        f"on {joint.frames} frames of {joint.source}" if joint else "none"
    )
    fitted = joint.weights_sha256 if joint else {}
    unfitted = [name for name in names if fitted.get(name) != rig.card_of(name).digest]
    if unfitted and len(names) > 1:
        section.warnings.append(
            f"no joint calibration covers the weights of {', '.join(unfitted)}, "
            f"so the experts are fused by their separate calibrations; {_CALIBRATE}"
        )


def _check_every_expert_is_used(section: Section, rig: Rig) -> None:
    """Asks the fusion node's rules: with every camera working, then with only an expert's own."""
    classes, settings = rig.class_names(), rig.file.fusion
    experts, trusted = list(map(rig.params_of, rig.expert_names)), settings.trust_uncalibrated
    rule_cache = RuleCache(classes, rig.joint_calibration())

    def state_of(name: str, working: Sequence[ExpertParams]) -> ExpertState:
        return select_experts(working, settings.method, rule_cache, trusted)[name]

    for expert in experts:
        name, own = expert.name, set(expert.cameras)
        last = state_of(name, [other for other in experts if own.issuperset(other.cameras)])
        if state_of(name, experts).state != "ok" and last.state != "ok":
            fix = f"; {_CALIBRATE} to fuse both, or remove one" if last.stands_by_for else ""
            section.errors.append(
                f"{name} can never be fused, whichever cameras work: {last.cause}{fix}"
            )
    named = joined(tuple(expert.mapping for expert in experts)).named
    if unnamed := [name for k, name in enumerate(classes) if k not in named]:
        section.warnings.append(
            f"no expert can name {some_of(unnamed)}, so the labels never will; "
            "add an expert or a class map, or shorten the rig's classes"
        )
