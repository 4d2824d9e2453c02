"""Reads an ONNX file whole, and what its graph tells of its input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.runtime import BYTES, INPUT_TYPES, MAX_WEIGHTS_BYTES
from seg_fusion_ros.importing.facts import Facts
from seg_fusion_ros.importing.flags import PRESETS
from seg_fusion_ros.importing.graph import all_nodes
from seg_fusion_ros.importing.sidecars import classes_in

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_CLASS_KEYS = ("classes", "class_names", "names", "labels", "id2label")
GRAPH = "the graph"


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
    for node in all_nodes([*model.graph.node, *(n for one in model.functions for n in one.node)]):
        custom = node.domain not in _DOMAINS and (node.domain, node.op_type) not in own
        if custom or node.op_type == "EPContext":
            raise FileError(
                f"{path}: its operator {node.domain}.{node.op_type} needs code from outside, "
                "which is never run; export the model with standard operators"
            )
    facts.learn("its metadata", classes=own_classes(model))
    if metadata_of(model).get("author") == "Ultralytics" and facts.values["modality"] == "rgb":
        facts.learn("its metadata", order="rgb", mean=PRESETS["unit"][0], std=PRESETS["unit"][1])
    return weights


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key.lower(): entry.value for entry in model.metadata_props}


def own_classes(model: onnx.ModelProto) -> list[str] | None:
    texts = (text for key, text in metadata_of(model).items() if key in _CLASS_KEYS)
    return next(filter(None, map(classes_in, texts)), None)


def learn_input(session: Any, place: str, facts: Facts) -> None:
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
        raise FileError(f"{place}: takes {listing(inputs)}; export it to take one batch of images")
    shape = inputs[0].shape
    places = [a for a in (1, 3) if shape[a] in (1, 3) or "channel" in str(shape[a]).lower()]
    if len(places) == 1:
        facts.insist(GRAPH, "layout", "nchw" if places == [1] else "nhwc")
    elif isinstance(shape[1], int) and isinstance(shape[3], int) and not places:
        raise FileError(f"{place}: takes {listing(inputs)}, which has neither 1 nor 3 channels")
    if inputs[0].type == BYTES and facts.values["modality"] != "depth":
        for key, raw in zip(("mean", "std"), PRESETS["raw"], strict=True):
            facts.insist("its 8-bit input", key, raw)
    if layout := facts.values.get("layout"):
        channels, height, width = shape[1:] if layout == "nchw" else (shape[3], *shape[1:3])
        facts.learn(GRAPH, channels=channels if isinstance(channels, int) else None)
        if isinstance(width, int) and isinstance(height, int):
            facts.insist(GRAPH, "size", (width, height))


def listing(entries: Sequence[Any]) -> str:
    return " and ".join(f"{one.name} {one.type} {one.shape}" for one in entries[:5]) or "nothing"
