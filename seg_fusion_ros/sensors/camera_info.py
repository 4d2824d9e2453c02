"""What a sensor_msgs/CameraInfo says of the pictures on a camera's topic."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.decoding import Margins
from seg_fusion_ros.sensors.picture import Intrinsics, Size, is_focal_ratio, same_view
from seg_fusion_ros.sensors.poses import Pose

_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt", "kannala_brandt4")


@dataclass(frozen=True)
class Optics:
    lens: Intrinsics
    size: Size
    """Of its region of interest, before any binning."""
    axes: Pose = field(default_factory=Pose)
    """Of the picture in the camera's frame. Rectifying a stereo pair turns them."""
    stereo_shift_m: float = 0.0
    """How far right of its frame the second camera of a stereo pair is."""

    def lens_for(self, size: Size, crop: Margins) -> Intrinsics:
        """For a cropped picture of this size. Raises ValueError with the cause."""
        width, height = whole = crop.around(size)
        if self.size == size:  # It leaves out the telemetry rows already.
            return self.lens
        if not same_view(self.size, whole):
            raise ValueError(f"is for {self.size[0]}x{self.size[1]} pictures, not {width}x{height}")
        window = (crop.left / width, crop.top / height, size[0] / width, size[1] / height)
        return self.lens.within(*window)


def optics_of(info: Any, rectified: bool) -> Optics:
    """Raises ValueError with the cause, as for the zeros that an uncalibrated camera sends."""
    size = (info.width, info.height)
    k, p = np.array(info.k, float).reshape(3, 3), np.array(info.p, float).reshape(3, 4)
    if rectified and p[0, 0]:
        rotation = np.array(info.r, float).reshape(3, 3)
        turns = np.abs(rotation).max() < 2 and np.allclose(
            rotation @ rotation.T, np.eye(3), 0, 1e-3
        )
        optics = Optics(_pinhole(p, size), size, Pose.of(rotation.T) if turns else Pose())
    elif rectified:
        optics = Optics(_pinhole(k, size), size)
    else:
        optics = Optics(_with_distortion(_pinhole(k, size), info), size)
    if p[0, 0] > 1 and abs(p[0, 3]) < 100 * p[0, 0] < np.inf:
        optics = replace(optics, stereo_shift_m=float(-p[0, 3] / p[0, 0]))
    if not (roi := info.roi).width or not roi.height:
        return optics
    window = np.array([roi.x_offset, roi.y_offset, roi.width, roi.height]) / (size * 2)
    return replace(optics, lens=optics.lens.within(*window.tolist()), size=(roi.width, roi.height))


def matrix_of(lens: Intrinsics, size: Size) -> NDArray[np.float64]:
    """(3, 3) K in pixels."""
    width, height = size
    return np.array(
        [
            [lens.fx * width, 0.0, lens.cx * width - 0.5],
            [0.0, lens.fy * height, lens.cy * height - 0.5],
            [0.0, 0.0, 1.0],
        ]
    )


def info_fields(lens: Intrinsics | None, size: Size) -> dict[str, Any]:
    """Of a CameraInfo. Without a lens, K is all zero, which means "uncalibrated"."""
    k = matrix_of(lens, size) if lens else np.zeros((3, 3))
    terms = lens.distortion if lens else ()
    model, count = ("plumb_bob", 5) if len(terms) <= 5 else ("rational_polynomial", 8)
    if lens and lens.fisheye:
        model, count = "equidistant", 4
    return {
        "width": size[0],
        "height": size[1],
        "distortion_model": model,
        "d": np.array([*terms, *[0.0] * count][:count]),
        "k": k.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.column_stack([k, np.zeros(3)]).ravel(),
    }


def _pinhole(matrix: NDArray[np.float64], size: Size) -> Intrinsics:
    (fx, _, cx), (_, fy, cy) = matrix[:2, :3].tolist()
    width, height = size
    if min(size) > 0:
        lens = Intrinsics(fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height)
        focal = is_focal_ratio(lens.fx) and is_focal_ratio(lens.fy)
        if focal and abs(lens.cx) < 10 and abs(lens.cy) < 10:
            return lens
    raise ValueError("is uncalibrated")


def _with_distortion(lens: Intrinsics, info: Any) -> Intrinsics:
    model, terms = info.distortion_model.lower(), tuple(map(float, info.d[:20]))
    if model in _FISHEYE_MODELS:
        lens, unused = replace(lens, distortion=terms[:4], fisheye=True), terms[4:]
    elif model in _PINHOLE_MODELS and any(terms):
        lens, unused = replace(lens, distortion=terms[:8]), terms[8:]
    else:
        unused = terms
    if any(unused) or not all(abs(term) < 1e6 for term in terms):
        raise ValueError(f"has a distortion ({model!r:.40}, {len(terms)} terms) that is not known")
    return lens
