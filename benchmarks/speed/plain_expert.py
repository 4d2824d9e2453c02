"""The plain baseline's expert: a shipped network in eager torch, with a full-size softmax."""

from pathlib import Path

import numpy as np
import torch
from sensor_msgs.msg import Image
from torch.nn import functional

from seg_fusion_ros.experts.preprocessing import channels, preprocess
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.networks.network import NetworkSpec
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.schema import Schema
from seg_fusion_ros.sensors.decoding import decode
from seg_fusion_ros.training.fine_tuning import BaseExpert


class PlainExpert:
    """It shares our decoding and preprocessing, and does not judge its images."""

    def __init__(self, folder: Path) -> None:
        parent = BaseExpert.at(folder)
        card, made = parent.card, parent.card.provenance
        assert made.network
        assert made.backbone
        self._spec = card.inputs[0]
        network_spec = NetworkSpec([channels(self._spec)], len(card.classes), made.backbone, False)
        network = NETWORKS[made.network](network_spec, Schema())
        parent.copy_weights_to(network, list(card.class_names))
        # Channels last is the faster layout on a CPU.
        self._network = network.eval().to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def answer(self, image: Image, full_size: bool = True) -> Image:
        """The classes' planes lie below each other, which saves a transposition."""
        features = preprocess(decode(image, self._spec.modality), self._spec).features
        batch = torch.from_numpy(features)[None].contiguous(memory_format=torch.channels_last)
        logits = self._network(batch).contiguous()
        if full_size:
            logits = functional.interpolate(logits, (image.height, image.width), mode="bilinear")
        planes = np.asarray(logits.softmax(1)[0].flatten(0, 1))
        return messages.image(planes, "32FC1", image.header)
