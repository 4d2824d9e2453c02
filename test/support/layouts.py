"""Small data sets in the published layouts."""

import json

import cv2
import numpy as np
from PIL import Image

from support.builders import bands


def _save(path, pixels):
    """RGB order, 8 or 16 bits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels.ndim == 3 and pixels.dtype == np.uint16:
        cv2.imwrite(str(path), pixels[:, :, ::-1])
    else:
        Image.fromarray(pixels).save(path)


def write_mfnet(root, frames=3):
    for number, split in enumerate(("train", "val", "test")):
        names = [f"{number}{index:04}{'DN'[index % 2]}" for index in range(frames)]
        for index, name in enumerate(names):
            frame = bands(4 * index + number)
            thermal = np.uint8([0, 90, 200])[frame["labels"]]
            _save(root / "images" / f"{name}.png", np.dstack([frame["rgb"], thermal]))
            _save(root / "labels" / f"{name}.png", frame["labels"])
        lines = [*names, *(f"{name}_flip" for name in names if split == "train")]
        (root / f"{split}.txt").write_text("\n".join(lines) + "\n")
    return root


def write_cityscapes(root, frames=20, ids=(7, 25, 26)):
    """Its bands lie at 2, 4 and 20 m."""
    lens = {"fx": 2000, "fy": 2000, "u0": 1024, "v0": 512}
    for split, city, count in (("train", "ulm", frames), ("val", "lindau", 3)):
        for index in range(count):
            frame, name = bands(3 * index), f"{split}/{city}/{city}_{index:06}_000019"
            disparity = np.uint16(np.array([200, 100, 20]) * 256 + 1)[frame["labels"]]
            disparity[0, :2] = (0, 1)
            _save(root / f"leftImg8bit/{name}_leftImg8bit.png", frame["rgb"])
            _save(root / f"disparity/{name}_disparity.png", disparity)
            _save(root / f"gtFine/{name}_gtFine_labelIds.png", np.uint8(ids)[frame["labels"]])
            _save(root / f"gtFine/{name}_gtFine_color.png", frame["rgb"])
            camera = root / f"camera/{name}_camera.json"
            camera.parent.mkdir(parents=True, exist_ok=True)
            camera.write_text(
                json.dumps({"extrinsic": {"baseline": 0.2, "x": 1}, "intrinsic": lens})
            )
    return root


def write_synthia(root, frames=20, ids=(3, 22, 19)):
    """Its bands lie at 1, 3 and 9 m."""
    for index in range(frames):
        frame, name = bands(3 * index), f"{index:07}.png"
        classes = np.uint16(ids)[frame["labels"]]
        _save(root / "RGB" / name, frame["rgb"])
        _save(root / "Depth/Depth" / name, np.dstack([frame["depth"] // 10] * 3))
        _save(root / "GT/LABELS" / name, np.dstack([classes, 0 * classes + 900, 0 * classes]))
    return root
