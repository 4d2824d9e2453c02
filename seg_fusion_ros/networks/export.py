"""Exports torch modules as ONNX, and reads their weights back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxscript import optimizer

from seg_fusion_ros.errors import SetupError, brief
from seg_fusion_ros.networks.network import Network

_OPSET = 18
_IR_VERSION = 9  # What ONNX Runtime 1.16 reads.
_MIN_PACKED_VALUES = 4096


def as_onnx(
    module: torch.nn.Module,
    examples: Sequence[torch.Tensor],
    inputs: Sequence[str],
    outputs: Sequence[str],
    dynamic_shapes: Any = None,
) -> onnx.ModelProto:
    # Without the exporter's optimiser the file keeps torch's parameter names and batch norms, so
    # the weights can be read back. The runtime folds the norms when it loads the file.
    program = torch.onnx.export(
        module,
        tuple(examples),
        input_names=inputs,
        output_names=outputs,
        dynamic_shapes=dynamic_shapes,
        opset_version=_OPSET,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    model: onnx.ModelProto = program.model_proto
    model.ir_version = _IR_VERSION
    _strip_metadata(model)
    return model


def export_network(network: Network, inputs: Mapping[str, Sequence[int]], packed: bool) -> bytes:
    """One of our networks, less what only training needs. `inputs` gives each one's (C, H, W)."""
    examples, names = [torch.zeros(1, *shape) for shape in inputs.values()], list(inputs)
    outputs, shapes = ["logits"], None
    if sampler := network.eval().sampler():
        examples.append(torch.ones(2, *sampler.factor_shape(examples[0])))
        names, outputs = [*names, "dropout"], [*outputs, "variance"]
        shapes = (None, {0: torch.export.Dim("passes")})
    try:
        model = as_onnx((sampler or network).eval(), examples, names, outputs, shapes)
    except torch.onnx.OnnxExporterError as error:
        raise SetupError(
            f"the network cannot be exported as ONNX ({brief(error)}). The checkpoint is kept: "
            "upgrade torch and repeat the command, or choose another --backbone"
        ) from error
    if packed:
        _pack_weights(model.graph)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def exported_weights(exported: bytes) -> dict[str, torch.Tensor]:
    """The weights in a file from `export_network`, by their names in torch."""
    stored = onnx.load_model_from_string(exported).graph.initializer
    arrays = {one.name: numpy_helper.to_array(one) for one in stored if not one.external_data}
    for name in [name.removesuffix(".int8") for name in arrays if name.endswith(".int8")]:
        arrays[name] = arrays[f"{name}.int8"] * arrays[f"{name}.scale"]
    return {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}


def _strip_metadata(model: onnx.ModelProto) -> None:
    """The exporter records stack traces, which hold the paths of the training machine."""
    graph = model.graph
    graph.ClearField("value_info")
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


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
