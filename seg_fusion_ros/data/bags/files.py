"""Which storage files make up a bag."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import RootModel

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files import read_yaml

METADATA = "metadata.yaml"
_STORAGE = re.compile(
    r"(?P<series>[^.].*?)(?:_(?P<part>[0-9]+))?\.(?P<format>mcap|db3|bag)(?:\.zstd?|\.active)?",
    re.IGNORECASE,
)


def storage_format(path: Path) -> str | None:
    """mcap, db3 or bag, going by the name."""
    match = _STORAGE.fullmatch(path.name)
    return match["format"].lower() if match else None


def holds_a_bag(folder: Path) -> bool:
    return any(map(storage_format, folder.glob("*")))


def storage_files(path: Path) -> tuple[list[Path], list[str]]:
    """The files in recorded order, and what is missing among them."""
    if path.name == METADATA:
        path = path.parent
    if not path.is_dir():
        if not storage_format(path):
            raise FileError(f"{path}: is not a bag; give a bag folder, or a .mcap, .db3 or .bag")
        return [path], []

    # Playing a compressed bag leaves an unpacked twin beside each file, which may be cut short.
    parts = {_part(file.name): file for file in sorted(path.iterdir()) if storage_format(file)}
    listed = [_part(name) for name in _listed(path / METADATA)]
    if not parts.keys() & listed:  # No metadata, or the files were renamed since.
        listed = sorted(parts)
        if len(series := sorted({name for name, _, _ in listed})) != 1:
            found = f"several bags ({', '.join(series[:5])}); name one" if series else "no bag file"
            raise FileError(f"{path}: holds {found}")
        name, first, form = listed[0]
        if first >= 0 and listed[-1][1] - first < 100_000:
            listed = [(name, number, form) for number in range(first, listed[-1][1] + 1)]
    lost = [
        f"{name}_{n}.{form} is missing" for name, n, form in listed if (name, n, form) not in parts
    ]
    return [parts[part] for part in listed if part in parts], lost


def _part(name: str) -> tuple[str, int, str]:
    match = _STORAGE.fullmatch(name)
    assert match is not None
    return match["series"], int(match["part"] or -1), match["format"].lower()


def _listed(metadata: Path) -> list[str]:
    """A recorder that was killed leaves no metadata, or an empty file."""
    with suppress(FileError, LookupError, TypeError):
        content = read_yaml(metadata, RootModel[Any]).root["rosbag2_bagfile_information"]
        return [Path(n).name for n in content["relative_file_paths"] if storage_format(Path(n))]
    return []
