"""Replaces a rig's calibration file in one step, and keeps every earlier one."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files import read_yaml, write_yaml
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.writing import replacing


@dataclass(frozen=True)
class History:
    """Numbered copies in a folder beside the file. An empty copy stands for having no file."""

    path: Path

    @property
    def folder(self) -> Path:
        return self.path.with_suffix(".history")

    def entries(self) -> dict[int, Path]:
        """The oldest first."""
        paths = (path for path in self.folder.glob("*.yaml") if path.stem.isdecimal())
        return dict(sorted((int(path.stem), path) for path in paths))

    def present(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def install(self, joint: JointCalibration | None, going_back: bool = False) -> None:
        """None removes the file. After a FileError, it is as it was.

        When `going_back`, a file that is in the history already is not kept a second time.
        """
        if joint is None and not self.path.exists():
            return
        with self._locked():
            if joint is None:
                self._keep_present(going_back)
                self.path.unlink()
                return
            with replacing(self.path) as draft:
                write_yaml(draft, joint)
                read_yaml(draft, JointCalibration)  # It may be past the limits of what is read.
                self._keep_present(going_back)

    def _keep_present(self, going_back: bool) -> None:
        entries, content = self.entries(), self.present()
        last = max(entries, default=0)
        compared = list(entries.values())[0 if going_back else -1 :]
        if all(path.read_bytes() != content for path in compared):
            with replacing(self.folder / f"{last + 1}.yaml") as draft:
                draft.write_bytes(content)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Two commands at once must not give two calibrations one number."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        except OSError as error:
            raise FileError(
                f"{self.path}: cannot be written: {error.strerror}; it is as it was"
            ) from error
        finally:
            os.close(folder)
