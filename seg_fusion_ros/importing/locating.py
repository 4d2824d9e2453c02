"""From the MODEL that a user types to files on this machine."""

import re
from pathlib import Path

from seg_fusion_ros.data.layouts.images import find_entry
from seg_fusion_ros.errors import FileError, SetupError, brief
from seg_fusion_ros.files import typed_path
from seg_fusion_ros.importing.sidecars import CONFIG, PREPROCESSOR

_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".h5", ".keras")
_NO_PICKLE = "could run code when loaded, and is never opened"
_EXPORT = "onnx/model.onnx"


def locate(model: str, revision: str | None) -> Path:
    """An ONNX file, or a folder with safetensors weights."""
    path = typed_path(model)
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) or path.suffix.lower() == ".onnx":
            raise FileError(f"{model}: no such file or folder, and not a name like OWNER/MODEL")
        path = _download(model, revision)
    if path.is_file() and path.suffix.lower() in _PICKLES:
        raise FileError(f"{path}: {_NO_PICKLE}; export the model as ONNX")
    if path.is_file() and (path.suffix.lower() == ".safetensors" or path.name.lower() == CONFIG):
        path = path.parent
    if path.is_file() or (safetensors_in(path) and find_entry(path, CONFIG)):
        return path
    exports = [one for one in _visible(path) if one.suffix.lower() == ".onnx"]
    if len(exports) > 1:
        raise FileError(
            f"{model}: holds {', '.join(one.name for one in exports)}; give one of them"
        )
    if export := next(iter(exports), find_entry(path, _EXPORT)):
        return export
    raise FileError(
        f"{model}: has no ONNX file, nor {CONFIG} with safetensors weights. A pytorch_model.bin "
        f"{_NO_PICKLE}; on the hub, give the --revision of a safetensors copy, such as refs/pr/1"
    )


def safetensors_in(folder: Path) -> list[Path]:
    return [one for one in _visible(folder) if one.suffix.lower() == ".safetensors"]


def folder_of_sidecars(path: Path) -> Path:
    folder = path if path.is_dir() else path.absolute().parent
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
            if safetensors_in(folder):
                break
    except Exception as error:  # The client raises its own kinds, and those of its HTTP library.
        raise FileError(
            f"{name}: is no file or folder, and huggingface.co does not give it ({brief(error)})"
        ) from error
    return folder
