"""A 640x480 camera message to a tensor message, on one core."""

from typing import Any

from sensor_msgs.msg import Image

from benchmarks.frames import camera_messages, flicker
from benchmarks.speed.plain_expert import PlainExpert
from benchmarks.speed.timing import Work, take_turns
from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.pipeline import ExpertPipeline
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.experts.tensor import tensor_encoding
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.rig import Rig, load_rig
from seg_fusion_ros.sensors.decoding import decode


def measure(rounds: int) -> dict[str, Any]:
    frames, experts = camera_messages(), {}
    for rig in map(load_rig, ("indoor", "street", "sim")):
        for name in rig.expert_names:
            times = take_turns(_works(rig, name, frames[rig.cameras[name].modality]), rounds)
            ours = times["ours"]
            experts[rig.folder_of(name).name] = {
                **{key: timing._asdict() for key, timing in times.items()},
                "speedup": ours.speedup_over(times["baseline"]),
                "speedup_over_torch_at_tensor_size": ours.speedup_over(times["small"]),
            }
    return {"speedup": min(own["speedup"]["median"] for own in experts.values()), **experts}


def _works(rig: Rig, name: str, frame: Image) -> dict[str, Work]:
    expert, plain = Model(rig.folder_of(name), rig.card_of(name)), PlainExpert(rig.folder_of(name))
    config, spec = rig.config_of(name), expert.card.inputs[0]
    pipeline = ExpertPipeline(config, expert, rig.geometry())
    features = preprocess(decode(frame, spec.modality), spec).features

    def ours(_: int) -> Image:
        flicker(frame)
        tensor = pipeline.process([CameraFrame(config.cameras[0], frame, 0)]).tensor
        assert tensor is not None
        return messages.image(tensor, tensor_encoding(tensor), frame.header)

    return {
        "ours": ours,
        "network": lambda _: expert.network.run([features]),
        "baseline": lambda _: plain.answer(frame),
        "small": lambda _: plain.answer(frame, full_size=False),
    }
