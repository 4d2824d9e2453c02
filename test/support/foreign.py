"""Other people's models: ONNX graphs in their many forms, and Hugging Face folders."""

import json

import numpy as np
import onnx
import onnx.parser

from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.sensors.image import CameraImage

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
PRIMARIES = np.repeat(np.repeat(255 * np.eye(3, dtype=np.uint8)[None], 48, 0), 16, 1)
"""Red, green and blue bands. A network that passes its input on labels them 0, 1 and 2."""


def write_graph(
    path,
    takes="float[1,3,24,32] x",
    gives="float[1,3,24,32] y",
    body="y = Identity(x)",
    opset=17,
    **metadata,
):
    head = f'<ir_version: 8, opset_import: ["" : {opset}, "mine" : 1]>'
    model = onnx.parser.parse_model(f"{head} foreign ({takes}) => ({gives}) {{ {body} }}")
    onnx.helper.set_model_props(model, metadata)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def tensor_of(folder, pixels=PRIMARIES, modality="rgb"):
    return Model(folder, read_card(folder)).infer([CameraImage(modality, pixels)]).tensor


def write_pretrained(folder, kind, classes, size=64):
    """A real architecture, narrowed and randomly initialised. Returns the torch model."""
    import torch
    import transformers as hf

    labels = {"id2label": {k: f"thing {k}" for k in range(classes)}}
    processor = {"do_normalize": True, "size": {"height": size, "width": size}, **IMAGENET}
    if kind == "segformer":
        narrow = {"depths": [1] * 4, "hidden_sizes": [8, 16, 20, 32], "decoder_hidden_size": 16}
        config = hf.SegformerConfig(**narrow, **labels)
    elif kind == "upernet":
        stages = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "out_indices": [1, 2, 3, 4]}
        narrow = {"hidden_size": 8, "use_auxiliary_head": False, "pool_scales": [1, 2]}
        config = hf.UperNetConfig(backbone_config=hf.ConvNextConfig(**stages), **narrow, **labels)
    torch.manual_seed(0)
    model = hf.AutoModelForSemanticSegmentation.from_config(config).eval()
    for weight in model.parameters():  # As initialised, every class would be equally likely.
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model
