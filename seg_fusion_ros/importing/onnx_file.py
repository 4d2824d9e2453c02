"""Reads an ONNX file whole, and what its graph tells of its input and output."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.runtime import BYTES, INPUT_TYPES, MAX_WEIGHTS_BYTES, as_input
from seg_fusion_ros.importing.facts import Facts
from seg_fusion_ros.importing.flags import PRESETS
from seg_fusion_ros.importing.sidecars import classes_in

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_CLASS_KEYS = ("classes", "class_names", "names", "labels", "id2label")
_GRAPH = "the graph"


def read_onnx(path: Path, facts: Facts) -> bytes:
    """With any weights that lie in files beside it."""
    if path.stat().st_size > MAX_WEIGHTS_BYTES:
        raise FileError(f"{path}: is over 2 GiB; use a smaller model")
    try:
        model = onnx.load(path, format="protobuf")
        weights: bytes = model.SerializeToString()
    except Exception as error:  # protobuf's and ONNX's share no other base.
        raise FileError(
            f"{path}: is not a whole ONNX model under 2 GiB ({brief(error)}); any weights "
            "in other files must lie beside it, and not be links"
        ) from error
    if not model.graph.node:
        raise FileError(f"{path}: is not an ONNX model: it has no graph")
    own = {(function.domain, function.name) for function in model.functions}
    for node in _nodes([*model.graph.node, *(n for one in model.functions for n in one.node)]):
        custom = node.domain not in _DOMAINS and (node.domain, node.op_type) not in own
        if custom or node.op_type == "EPContext":
            raise FileError(
                f"{path}: its operator {node.domain}.{node.op_type} needs code from outside, "
                "which is never run; export the model with standard operators"
            )
    for entry in model.metadata_props:
        if entry.key.lower() in _CLASS_KEYS:
            facts.learn("its metadata", classes=classes_in(entry.value))
    return weights


def learn_input(session: Any, place: str, facts: Facts) -> None:
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
        raise FileError(
            f"{place}: takes {_listing(inputs)}; export it to take one batch of pictures"
        )
    shape = inputs[0].shape
    places = [a for a in (1, 3) if shape[a] in (1, 3) or "channel" in str(shape[a]).lower()]
    if len(places) == 1:
        facts.insist(_GRAPH, "layout", "nchw" if places == [1] else "nhwc")
    elif isinstance(shape[1], int) and isinstance(shape[3], int) and not places:
        raise FileError(f"{place}: takes {_listing(inputs)}, which has neither 1 nor 3 channels")
    if inputs[0].type == BYTES and facts.values["modality"] != "depth":
        for key, raw in zip(("mean", "std"), PRESETS["raw"], strict=True):
            facts.insist("its 8-bit input", key, raw)
    if layout := facts.values.get("layout"):
        channels, height, width = shape[1:] if layout == "nchw" else (shape[3], *shape[1:3])
        facts.learn(_GRAPH, channels=channels if isinstance(channels, int) else None)
        if isinstance(width, int) and isinstance(height, int):
            facts.insist(_GRAPH, "size", (width, height))


def learn_output_name(session: Any, place: str, facts: Facts) -> None:
    outputs = session.get_outputs()
    scores = [
        o.name for o in outputs if len(o.shape) in (0, 4) and o.type in INPUT_TYPES.keys() - {BYTES}
    ]
    if not scores:
        raise FileError(
            f"{place}: gives {_listing(outputs)}, but fusing needs a batch of scores for each "
            "class and pixel; export the model without its final argmax"
        )
    usual = scores if len(scores) == 1 else [name for name in scores if name in ("out", "logits")]
    facts.learn(_GRAPH, output_name=usual[0] if len(usual) == 1 else None)
    if (name := facts.need("output_name", f"--output-name {' or '.join(scores)}")) not in (
        None,
        *scores,
    ):
        raise FileError(
            f"--output-name: {place} has no scores '{name}'; choose {' or '.join(scores)}"
        )


def learn_from_trial(session: Any, features: NDArray[np.float32], place: str, facts: Facts) -> int:
    """Runs it on a (C, H, W) input. Returns the width of its scores."""
    values, entry = facts.values, session.get_inputs()[0]
    batch = features[None] if values["layout"] == "nchw" else np.moveaxis(features, 0, -1)[None]
    try:
        (output,) = session.run([values["output_name"]], {entry.name: as_input(batch, entry.type)})
    except Exception as error:
        raise FileError(f"{place}: fails on an input of {batch.shape}: {brief(error)}") from error
    if output.ndim != 4 or len(output) != 1 or not output.size:
        raise FileError(f"{place}: gives the shape {output.shape}, not one map of scores per class")
    if not np.isfinite(output).all():
        raise FileError(
            f"{place}: gives NaN or infinity for the sample; check the export and --std"
        )
    if 1 in output.shape[1::2] and output.max() > 1 and (output == np.rint(output)).all():
        raise FileError(f"{place}: gives class ids, not scores; export it without its final argmax")
    count, sides = len(values["classes"]), output.shape
    aspect = features.shape[2] / features.shape[1]
    mismatch = {1: sides[3] / sides[2] / aspect, 3: sides[2] / sides[1] / aspect}
    # The classes lie along the axis that leaves the picture's shape to the other two.
    axes = [axis for axis in (1, 3) if 0.75 < mismatch[axis] < 1.33] or [1, 3]
    axes.sort(reverse=values["layout"] == "nhwc")
    if not (fitting := [a for a in axes if sides[a] == count or (sides[a], count) == (1, 2)]):
        raise FileError(
            f"{place}: gives {sides[axes[0]]} classes in the shape {sides}, but "
            f"{facts.origins['classes']} names {count}; give one name for each with --classes"
        )
    scores = np.moveaxis(output[0], fitting[0] - 1, 0).astype(np.float32)
    facts.learn("the sample", output_layout="nchw" if fitting[0] == 1 else "nhwc")
    bounded = scores.min() >= 0 and scores.max() <= 1.001
    summed = bounded and (len(scores) == 1 or np.allclose(scores.sum(axis=0), 1, atol=0.02))
    if not bounded and values.get("output") == "probabilities":
        raise FileError(f"--output: {place} gives values outside 0 to 1, so they are logits")
    if summed or not bounded:
        facts.learn("the sample", output="probabilities" if summed else "logits")
    facts.need(
        "output", "--output logits or probabilities: its scores are 0 to 1, but do not sum to 1"
    )
    return int(scores.shape[2])


def _nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nodes(graph.node)


def _listing(entries: Sequence[Any]) -> str:
    return " and ".join(f"{one.name} {one.type} {one.shape}" for one in entries[:5]) or "nothing"
