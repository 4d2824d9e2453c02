"""The demo's video: the cameras beside the overlay."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.writing import replacing
from seg_fusion_ros.nodes.observers import ReceivedFrame
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.decoding import decode
from seg_fusion_ros.sensors.drawing import caption, displayable

_WIDTH, _HEIGHT = 640, 480
_TITLE_PX = 32


class Video:
    def __init__(self, path: Path, rig: Rig, rate_hz: float) -> None:
        self._cameras = list(rig.cameras.values())
        rows = max(len(self._cameras), 2)
        self._tile = (_WIDTH // rows // 2 * 2, _HEIGHT // rows)  # The codec needs an even width.
        self._canvas = np.zeros((_TITLE_PX + _HEIGHT, self._tile[0] + _WIDTH, 3), np.uint8)
        size = (self._canvas.shape[1], self._canvas.shape[0])
        self._writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate_hz, size)
        self._path, self._frames = path, 0

    def is_open(self) -> bool:
        return self._writer.isOpened()

    def is_whole(self) -> bool:
        """Call it after `close`. OpenCV reports no failed write, but it writes the index last."""
        stored = cv2.VideoCapture(str(self._path))
        return not self._frames or stored.get(cv2.CAP_PROP_FRAME_COUNT) == self._frames

    def add(self, seen: ReceivedFrame, title: str) -> None:
        """Where an image did not arrive, the last one stays, as in a viewer."""
        self._canvas[:_TITLE_PX] = 0
        caption(self._canvas, title)
        self.draw(seen)
        self._writer.write(cv2.cvtColor(self._canvas, cv2.COLOR_RGB2BGR))
        self._frames += 1

    def draw(self, seen: ReceivedFrame) -> None:
        if (image := seen.images.get("overlay")) is not None:
            overlay = displayable(decode(image, "rgb"), (_WIDTH, _HEIGHT))
            self._canvas[_TITLE_PX:, self._tile[0] :] = overlay
        width, height = self._tile
        for row, camera in enumerate(self._cameras):
            if (image := seen.images.get(camera.topic)) is not None:
                tile = displayable(camera.decode(image), self._tile)
                caption(tile, camera.name)
                self._canvas[_TITLE_PX + row * height :][:height, :width] = tile

    def close(self) -> None:
        self._writer.release()


@contextmanager
def open_video(path: Path, rig: Rig, rate_hz: float) -> Iterator[Video]:
    with replacing(path) as draft:
        video = Video(draft, rig, rate_hz)
        failure = FileError(f"{path}: OpenCV cannot write it; is the disk full?")
        if not video.is_open():
            raise failure
        try:
            yield video
        finally:
            video.close()
        if not video.is_whole():
            raise failure
