"""Finds a model's files, and reads the facts in them: in Hugging Face's JSON, and in ONNX."""

import json
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

import onnx
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.errors import FileError, SetupError, brief
from seg_fusion_ros.experts.card import Positive, Side
from seg_fusion_ros.experts.classes import some_of
from seg_fusion_ros.experts.runtime import BYTES, INPUT_TYPES, MAX_WEIGHTS_BYTES
from seg_fusion_ros.files.yaml import read_text, typed_path
from seg_fusion_ros.importing.facts import PRESETS, Facts, class_names
from seg_fusion_ros.importing.graph import all_nodes, metadata_of, own_classes
from seg_fusion_ros.schema import explain
from seg_fusion_ros.sensors.image import Size

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
GRAPH = "the graph"
"""The origin of the facts that the ONNX graph gives."""

_EXPORT = "onnx/model.onnx"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".h5", ".keras")
_NO_PICKLE = "could run code when loaded, and is never opened"
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_SIDE_MULTIPLE = 32

_Extent = Side | tuple[Side, Side] | dict[str, Annotated[int, Field(ge=1)] | None] | None


def locate(model: str, revision: str | None) -> Path:
    """An ONNX file, a safetensors file, or the index of several."""
    path = typed_path(model)
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) or path.suffix.lower() == ".onnx":
            raise FileError(f"{model}: no such file or folder, and not a name like OWNER/MODEL")
        path = _download(model, revision)
    if path.is_file() and path.suffix.lower() in _PICKLES:
        raise FileError(f"{path}: {_NO_PICKLE}; export the model as ONNX")
    if path.is_file() and path.name.lower() != CONFIG:
        return path
    folder = path.parent if path.is_file() else path
    files = [one for one in sorted(folder.iterdir()) if not one.name.startswith(".")]
    for pattern in (WEIGHTS, INDEX, "*.safetensors", "*.onnx"):
        found = [one for one in files if fnmatch(one.name.lower(), pattern)]
        if len(found) > 1:
            raise FileError(f"{model}: holds {some_of([one.name for one in found])}; give one")
        if found:
            return found[0]
    if export := find_entry(folder, _EXPORT):
        return export
    raise FileError(
        f"{model}: has no ONNX file, nor safetensors weights. A pytorch_model.bin "
        f"{_NO_PICKLE}; on the hub, give the --revision of a safetensors copy, such as refs/pr/1"
    )


def is_safetensors(path: Path) -> bool:
    return path.name.lower().endswith((".safetensors", INDEX))


def config_folder(path: Path) -> Path:
    folder = path.absolute().parent
    return folder.parent if folder.name == "onnx" and not find_entry(folder, CONFIG) else folder


class _Preprocessor(BaseModel):
    """The defaults are those that all of that library's image processors share."""

    model_config = ConfigDict(allow_inf_nan=False)

    image_processor_type: str | None = None
    feature_extractor_type: str | None = None
    size: _Extent = None
    crop_size: _Extent = None
    do_center_crop: bool | None = None
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool | None = None
    image_mean: float | tuple[float, ...] | None = None
    image_std: Positive | tuple[Positive, ...] | None = None
    do_flip_channel_order: bool | None = None
    do_flip_channels: bool | None = None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"{path}: is not valid JSON ({brief(error)}); fix it, or move it away"
        ) from error
    if not isinstance(content, dict):
        raise FileError(f"{path}: is not a JSON object")
    return content


def learn_from_configs(folder: Path, facts: Facts) -> None:
    if path := find_entry(folder, CONFIG):
        facts.learn(CONFIG, classes=class_names(read_json(path).get("id2label")))
    if not (path := find_entry(folder, PREPROCESSOR)):
        return
    try:
        config = _Preprocessor.model_validate(read_json(path))
    except ValidationError as error:
        raise FileError(f"{path}: {explain(error)}") from error
    facts.learn(
        PREPROCESSOR, size=_size(config.crop_size if config.do_center_crop else config.size)
    )
    # MobileViT's processor alone swaps the channels by default, and never normalises.
    mobilevit = "MobileViT" in f"{config.image_processor_type}{config.feature_extractor_type}"
    flips = (config.do_flip_channel_order, config.do_flip_channels, mobilevit)
    facts.learn(PREPROCESSOR, order="bgr" if next(f for f in flips if f is not None) else "rgb")
    mean, std = config.image_mean, config.image_std
    if config.do_normalize is False or mobilevit:
        mean, std = 0.0, 1.0
    if mean is not None and std is not None and facts.values.get("modality") != "depth":
        scale = 255 * (config.rescale_factor if config.do_rescale else 1)
        facts.learn(PREPROCESSOR, mean=_scaled(mean, scale), std=_scaled(std, scale))


def read_onnx(path: Path, facts: Facts) -> bytes:
    """The model in one piece, with any weights that lie in files beside it."""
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
        custom = node.domain not in _STANDARD_DOMAINS and (node.domain, node.op_type) not in own
        if custom or node.op_type == "EPContext":
            raise FileError(
                f"{path}: its operator {node.domain}.{node.op_type} needs code from outside, "
                "which is never run; export the model with standard operators"
            )
    facts.learn("its metadata", classes=own_classes(model))
    if metadata_of(model).get("author") == "Ultralytics" and facts.values["modality"] == "rgb":
        facts.learn("its metadata", order="rgb", mean=PRESETS["unit"][0], std=PRESETS["unit"][1])
    return weights


def learn_input(session: Any, place: str, facts: Facts) -> None:
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
        raise FileError(
            f"{place}: takes {describe_tensors(inputs)}; export it to take one batch of images"
        )
    shape = inputs[0].shape
    channel_axes = [a for a in (1, 3) if shape[a] in (1, 3) or "channel" in str(shape[a]).lower()]
    if len(channel_axes) == 1:
        facts.enforce(GRAPH, "layout", "nchw" if channel_axes == [1] else "nhwc")
    elif isinstance(shape[1], int) and isinstance(shape[3], int) and not channel_axes:
        raise FileError(
            f"{place}: takes {describe_tensors(inputs)}, which has neither 1 nor 3 channels"
        )
    if inputs[0].type == BYTES and facts.values["modality"] != "depth":
        for key, raw in zip(("mean", "std"), PRESETS["raw"], strict=True):
            facts.enforce("its 8-bit input", key, raw)
    if layout := facts.values.get("layout"):
        channels, height, width = shape[1:] if layout == "nchw" else (shape[3], *shape[1:3])
        facts.learn(GRAPH, channels=channels if isinstance(channels, int) else None)
        if isinstance(width, int) and isinstance(height, int):
            facts.enforce(GRAPH, "size", (width, height))


def describe_tensors(entries: Sequence[Any]) -> str:
    return " and ".join(f"{one.name} {one.type} {one.shape}" for one in entries[:5]) or "nothing"


def _download(name: str, revision: str | None) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise SetupError(f"{name}: is no file; to fetch it, install the torch extra") from error
    try:
        for patterns in ([CONFIG, PREPROCESSOR, "model*.safetensors*"], [_EXPORT]):
            folder = Path(str(snapshot_download(name, revision=revision, allow_patterns=patterns)))
            if any(folder.glob("*.safetensors")):
                break
    except Exception as error:  # The client raises its own kinds, and those of its HTTP library.
        raise FileError(
            f"{name}: is no file or folder, and huggingface.co does not give it ({brief(error)})"
        ) from error
    return folder


def _scaled(values: float | tuple[float, ...], scale: float) -> tuple[float, ...]:
    return tuple(round(v / scale, 8) for v in (values if isinstance(values, tuple) else (values,)))


def _size(extent: _Extent) -> Size | None:
    """Where only the shorter side is given, the camera is taken to be 4:3."""
    if isinstance(extent, int):
        return extent, extent
    if not isinstance(extent, dict):
        return (extent[1], extent[0]) if extent else None
    if (width := extent.get("width")) and (height := extent.get("height")):
        return width, height
    if side := extent.get("shortest_edge"):
        return _SIDE_MULTIPLE * max(round(side * 4 / 3 / _SIDE_MULTIPLE), 1), side
    return None
