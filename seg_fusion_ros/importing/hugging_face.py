"""Exports a transformers model as ONNX, from the library's own architectures only."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.classes import some_of
from seg_fusion_ros.files.writing import scratch_folder
from seg_fusion_ros.importing.model_files import CONFIG, INDEX, WEIGHTS, read_json
from seg_fusion_ros.networks.export import as_onnx
from seg_fusion_ros.sensors.image import Size

_MASK_CLASSIFIERS = ("maskformer", "mask2former")
_LOADS_MORE = (
    "auto_map",
    "implementation",
    "kernel_config",
    "quantization",
    "remote_code",
    "use_kernels",
    "transformers_weights",
)
"""Parts of the keys by which a config makes the library fetch code or other files."""


class _Scores(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels)
        if (logits := getattr(output, "logits", None)) is not None:
            scores: Tensor = logits
            return scores
        # A mask classifier: each query votes for its class over its mask. Its last class is none.
        classes = output.class_queries_logits.softmax(-1)[..., :-1]
        votes = (
            torch.einsum("nqk,nqhw->nkhw", classes, output.masks_queries_logits.sigmoid()) + 1e-9
        )
        return votes / votes.sum(1, keepdim=True)


def channels_of(scores: nn.Module) -> int:
    config = scores.get_submodule("model").config
    return int(getattr(getattr(config, "backbone_config", None) or config, "num_channels", 3))


def load_model(path: Path, name: str) -> nn.Module:
    """The library sees a copy of the folder that holds only a plain config and safetensors.

    Only the weights that the files lack require a gradient, so that `export` can trace them.
    """
    config = _safe_config(read_json(find_entry(path.parent, CONFIG) or path.parent / CONFIG), name)
    loader = _loader(str(config.get("model_type")), name)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with scratch_folder() as scratch:
        (scratch / CONFIG).write_text(json.dumps(config))
        _link_weights(path, scratch)
        try:
            model, report = loader.from_pretrained(
                str(scratch),
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                attn_implementation="eager",
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        except Exception as error:  # It raises whatever an architecture's constructor does.
            raise FileError(f"{name}: cannot be loaded ({brief(error)})") from error
    if unfit := sorted(str(entry[0]) for entry in report["mismatched_keys"]):
        raise FileError(
            f"{name}: its weights do not fit {CONFIG} in {some_of(unfit)}; "
            "check that id2label has the right number of classes"
        )
    for key, parameter in model.named_parameters():
        statistics = f"{key.rpartition('.')[0]}.running_mean"
        parameter.requires_grad_(not {key, statistics}.isdisjoint(report["missing_keys"]))
    return _Scores(model.float()).eval()


def export(model: nn.Module, channels: int, size: Size, name: str) -> bytes:
    example = torch.zeros(1, channels, size[1], size[0])
    try:
        scores = model(example)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise FileError(
            f"{name}: fails on {channels} channels at {size[0]}x{size[1]} ({brief(error)}); "
            "check --size and --modality"
        ) from error
    if scores.requires_grad:  # Published files often lack weights that are never used.
        missing = [key[len("model.") :] for key, p in model.named_parameters() if p.requires_grad]
        raise FileError(
            f"{name}: has no weights for {some_of(missing)}, which would give random scores; "
            "choose a model that was trained for semantic segmentation"
        )
    try:
        return bytes(as_onnx(model, [example], ["pixels"], ["scores"]).SerializeToString())
    except Exception as error:
        raise FileError(f"{name}: cannot be exported as ONNX ({brief(error)})") from error


def _link_weights(path: Path, scratch: Path) -> None:
    if path.name.lower() != INDEX:
        (scratch / WEIGHTS).symlink_to(path.resolve())
        return
    shards = read_json(path).get("weight_map")
    beside = [one.name for one in path.parent.glob("*.safetensors")]
    if not isinstance(shards, dict) or not all(shard in beside for shard in shards.values()):
        raise FileError(f"{path}: names other files than the safetensors beside it; fetch them all")
    (scratch / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    for shard in set(shards.values()):
        (scratch / shard).symlink_to((path.parent / shard).resolve())


def _loader(kind: str, name: str) -> Any:
    names = transformers.models.auto.modeling_auto
    if kind in names.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES:
        return transformers.AutoModelForSemanticSegmentation
    if kind in _MASK_CLASSIFIERS:
        return transformers.AutoModelForUniversalSegmentation
    known = ", ".join([*names.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES, *_MASK_CLASSIFIERS])
    raise FileError(
        f"{name}: its model_type {kind!r:.60} is not one of {known}. Code that comes with a model "
        "is never run; export it as ONNX"
    )


def _safe_config(value: Any, name: str) -> Any:
    """A config without the keys by which the library would fetch code or other files."""
    if isinstance(value, list):
        return [_safe_config(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    for key in ("backbone", "architecture"):
        if isinstance(value.get(key), str) and not re.fullmatch(r"[\w.-]+", value[key]):
            if not value.get("backbone_config"):
                raise FileError(f"{name}: its {key} is in other files; export the model as ONNX")
            value = value | {key: None}
    return {
        key: _safe_config(item, name)
        for key, item in value.items()
        if not key.startswith("_") and not any(part in key for part in _LOADS_MORE)
    }
