"""From a model and the facts about it to a checked expert folder."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from seg_fusion_ros.errors import FileError, MessageError, SetupError
from seg_fusion_ros.experts.card import (
    CARD_FILE,
    WEIGHTS_FILE,
    Card,
    Input,
    Provenance,
    TaggedInput,
)
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.classes import ClassNames, palette_of, with_colors
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.experts.runtime import open_session
from seg_fusion_ros.files.writing import replacing, scratch_folder
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.fusion.job import fuse_alone
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.importing.facts import Facts
from seg_fusion_ros.importing.model_files import (
    config_folder,
    is_safetensors,
    learn_from_configs,
    learn_input,
    read_onnx,
)
from seg_fusion_ros.importing.outputs import BACKGROUND, OutputAdapter, learn_output_name
from seg_fusion_ros.schema import explain
from seg_fusion_ros.sensors.image import CameraImage, width_of

OVERLAY_FILE = "sample.png"
# Finer scores cost bandwidth and fusing time, and labels are upsampled anyway.
_MAX_TENSOR_WIDTH = 160
_NORMALISE = (
    "--normalise imagenet (which is rgb), unit (0 to 1), symmetric (-1 to 1) or raw (0 to 255); "
    "or --mean and --std"
)


@dataclass(frozen=True)
class ImportedExpert:
    card: Card
    weights: bytes
    sample: CameraImage
    labels: NDArray[np.uint8]
    took_s: float

    def store(self, folder: Path) -> None:
        overlay = palette_of(self.card.classes).overlay(self.labels, self.sample, "sample")
        with replacing(folder / OVERLAY_FILE) as image, replacing(folder / WEIGHTS_FILE) as model:
            Image.fromarray(overlay).save(image)
            model.write_bytes(self.weights)
            write_yaml(folder / CARD_FILE, self.card, with_defaults=False)


def import_expert(
    path: Path, name: str, facts: Facts, sample: CameraImage, provenance: Provenance
) -> ImportedExpert:
    """`facts` holds the flags, and ends up with all that was found out."""
    learn_from_configs(config_folder(path), facts)
    weights = (
        _export_safetensors(path, name, facts) if is_safetensors(path) else read_onnx(path, facts)
    )
    model, session = onnx.load_from_string(weights), open_session(weights, name)
    learn_input(session, name, facts)
    learn_output_name(model, session, name, facts)
    facts.need("layout", "--layout nchw or nhwc: where its input has the channels")
    spec = _input_spec(name, facts)
    adapter = OutputAdapter(model, preprocess(sample, spec).features, name, facts)
    weights = adapter.model.SerializeToString()
    found = {
        "sha256": hashlib.sha256(weights).hexdigest(),
        "output": facts.values["output"],
        "output_name": adapter.output_name,
        "layout": facts.values["output_layout"],
        "shrink": math.ceil(adapter.width / _MAX_TENSOR_WIDTH),
    }
    classes = with_colors(_checked_classes(facts.values["classes"], facts))
    card = Card.model_validate(
        {
            "version": 2,
            "inputs": [spec],
            "classes": classes,
            "weights": found,
            "provenance": provenance,
        }
    )
    return _run_as_a_node(card, weights, sample, name)


def _export_safetensors(path: Path, name: str, facts: Facts) -> bytes:
    try:
        from seg_fusion_ros.importing.hugging_face import channels_of, export, load_model
    except ImportError as error:
        raise SetupError(
            f"{name}: exporting it needs the torch extra ({error}); install it"
        ) from error
    model = load_model(path, name)
    facts.enforce("the export", "layout", "nchw")
    facts.enforce("its config", "channels", channels_of(model))
    spec = _input_spec(name, facts)
    return export(model, len(spec.mean or ()), spec.size, name)


def _input_spec(name: str, facts: Facts) -> Input:
    """The card's input. Raises an error that asks for all the facts that are still unknown."""
    modality, channels = facts.values["modality"], facts.values.get("channels")
    if (modality, channels) == ("rgb", 1):
        raise SetupError(f"{name}: takes one channel; add --modality thermal or depth")
    classes = facts.need("classes", "--classes: their names between commas, or a file of them")
    size = facts.need("size", "--size WIDTHxHEIGHT: the size of its input")
    mean = facts.need("mean", "--mean and --std, in metres" if modality == "depth" else _NORMALISE)
    entry = {"modality": modality, "layout": facts.values.get("layout")}
    if modality == "rgb":
        entry["order"] = facts.need("order", "--order rgb or bgr")
    elif modality == "thermal":
        question = "--window LOW,HIGH: the counts that become black and white; or auto, per image"
        window = facts.need("window", question)
        entry["window"] = None if window == "auto" else window
    facts.raise_if_missing(name)
    channels = 3 if modality == "rgb" else channels or len(mean)
    for key in ("mean", "std"):
        if len(values := facts.values[key]) not in (1, channels):
            raise SetupError(
                f"{facts.origins[key]}: has {len(values)} values for {channels} channels"
            )
        entry[key] = values * (channels // len(values))
    _checked_classes(classes if len(classes) > 1 else [BACKGROUND, *classes], facts)
    try:
        spec: Input = TypeAdapter(TaggedInput).validate_python(
            {**entry, "width": size[0], "height": size[1]}
        )
    except ValidationError as error:
        raise SetupError(f"{name}: {explain(error)}") from error
    return spec


def _checked_classes(names: Sequence[str], facts: Facts) -> Sequence[str]:
    try:
        return TypeAdapter[Sequence[str]](ClassNames).validate_python(names)
    except ValidationError as error:
        raise SetupError(f"the classes of {facts.origins['classes']}: {explain(error)}") from error


def _run_as_a_node(card: Card, weights: bytes, sample: CameraImage, name: str) -> ImportedExpert:
    with scratch_folder() as draft:
        (draft / WEIGHTS_FILE).write_bytes(weights)
        try:
            expert, start_s = Model(draft, card), time.perf_counter()
            tensor = expert.infer([sample]).tensor
        except (FileError, MessageError) as error:
            raise FileError(f"{name}: {error.__cause__ or error}") from error
    took_s, names = time.perf_counter() - start_s, card.class_names
    size = width_of(sample.size, 640)
    labels, _ = fuse_alone(open_kernel("cpu"), tensor, ClassMapping.of(names, names), size)
    return ImportedExpert(card, weights, sample, labels, took_s)
