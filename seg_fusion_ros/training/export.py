"""One of our networks as a compact ONNX file."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from seg_fusion_ros.errors import SetupError, brief
from seg_fusion_ros.experts.card import Input
from seg_fusion_ros.experts.preprocessing import channels
from seg_fusion_ros.networks.export import as_onnx
from seg_fusion_ros.networks.network import Network

_MIN_PACKED_VALUES = 4096


def export_onnx(network: Network, specs: Sequence[Input], packed: bool = False) -> bytes:
    """The network as ONNX, for one frame at the card's size, less what only training needs."""
    examples = [torch.zeros(1, channels(spec), spec.height, spec.width) for spec in specs]
    inputs: list[str] = [spec.modality for spec in specs]
    outputs, shapes = ["logits"], None
    if sampler := network.eval().sampler():
        examples.append(torch.ones(2, *sampler.factor_shape(examples[0])))
        inputs, outputs = [*inputs, "dropout"], [*outputs, "variance"]
        shapes = (None, {0: torch.export.Dim("passes")})
    try:
        model = as_onnx((sampler or network).eval(), examples, inputs, outputs, shapes)
    except torch.onnx.OnnxExporterError as error:
        raise SetupError(
            f"the network cannot be exported as ONNX ({brief(error)}). The checkpoint is kept: "
            "upgrade torch and repeat the command, or choose another --backbone"
        ) from error
    if packed:
        _pack_weights(model.graph)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _pack_weights(graph: onnx.GraphProto) -> None:
    """Store large 1x1 kernels as 8 bits with a scale per filter: a quarter of the file size.

    The runtime unpacks them once, when it loads the file, and computes in float32. The other
    kernels are small and less tolerant, so they stay as they are.
    """
    for initializer in list(graph.initializer):
        kernel = numpy_helper.to_array(initializer)
        if kernel.shape[2:] != (1, 1) or kernel.size < _MIN_PACKED_VALUES:
            continue
        name = initializer.name
        scale = np.maximum(np.abs(kernel).max(axis=1, keepdims=True), 1e-12) / 127
        packed = np.rint(kernel / scale).astype(np.int8)
        initializer.CopyFrom(numpy_helper.from_array(packed, f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scale.astype(np.float32), f"{name}.scale"))
        cast = helper.make_node("Cast", [f"{name}.int8"], [f"{name}.f"], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, cast)
        graph.node.insert(1, helper.make_node("Mul", [f"{name}.f", f"{name}.scale"], [name]))
