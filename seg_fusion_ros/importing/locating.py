"""From the MODEL that a user types to files on this machine."""

import re
from fnmatch import fnmatch
from pathlib import Path

from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.errors import FileError, SetupError, brief
from seg_fusion_ros.experts.classes import some_of
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.importing.sidecars import CONFIG, PREPROCESSOR

_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".h5", ".keras")
_NO_PICKLE = "could run code when loaded, and is never opened"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_EXPORT = "onnx/model.onnx"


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
    for pattern in (WEIGHTS, INDEX, "*.safetensors", "*.onnx"):
        found = [one for one in _visible(folder) if fnmatch(one.name.lower(), pattern)]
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


def is_pretrained(path: Path) -> bool:
    return path.name.lower().endswith((".safetensors", INDEX))


def folder_of_sidecars(path: Path) -> Path:
    folder = path.absolute().parent
    return folder.parent if folder.name == "onnx" and not find_entry(folder, CONFIG) else folder


def _visible(folder: Path) -> list[Path]:
    return [one for one in sorted(folder.iterdir()) if not one.name.startswith(".")]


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
