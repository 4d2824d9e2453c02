"""Any torch module as an ONNX model."""

from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnxscript import optimizer

_OPSET = 18
_IR_VERSION = 9  # What ONNX Runtime 1.16 reads.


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


def _strip_metadata(model: onnx.ModelProto) -> None:
    """The exporter records stack traces, which hold the paths of the training machine."""
    graph = model.graph
    graph.ClearField("value_info")
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
