"""From a thermal camera's values to counts. Temperatures become hundredths of a kelvin."""

from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError

ThermalUnit = Literal["celsius", "kelvin", "counts"]

_TOP = 2**16 - 1
_GAIN_AND_OFFSET: dict[ThermalUnit, tuple[float, float]] = {
    "celsius": (100, 27315),
    "kelvin": (100, 0),
    "counts": (1, 0),
}
_MEDIANS: dict[ThermalUnit, tuple[float, float]] = {
    "celsius": (-273.15, 150),
    "kelvin": (150, 400),
    "counts": (0, _TOP + 1),
}
"""Of the scenes that a robot meets."""
_MAX_TINT = 0.02  # Of the range. JPEG and YUV leave less than this in a grey image.


def without_colour(values: NDArray[Any]) -> NDArray[Any]:
    """(H, W), also from a grey image in RGB."""
    if values.ndim == 2:
        return values
    sample = values[::4, ::4].astype(np.float32)
    if np.abs(np.diff(sample, axis=2)).mean() > _MAX_TINT * np.iinfo(values.dtype).max:
        raise MessageError(
            "the image is in colour, which hides the temperature; use the palette white hot or "
            "16-bit counts, or check that this is the thermal camera"
        )
    return cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)


def counts_of(
    values: NDArray[Any], stated: ThermalUnit | None, so_far: ThermalUnit | None
) -> tuple[NDArray[np.uint16], ThermalUnit | None]:
    """From (H, W) floats. Also returns the unit that the camera's next frame is to be read in.

    A camera keeps its unit while its frames fit, so a scene that warms up does not change it.
    """
    measured = np.isfinite(values)
    if not (known := values[measured]).size:
        return np.zeros(values.shape, np.uint16), so_far
    median = float(np.median(known[:: max(known.size // 1024, 1)]))
    likely = [unit for unit, (low, high) in _MEDIANS.items() if low <= median < high]
    units = [stated] if stated else [*filter(None, [so_far]), *likely]
    unit = next((one for one in units if _fits(one, median, None if stated else known)), None)
    if unit is None:
        raise MessageError(
            f"its median of {median:.6g} is outside 16 bits as {stated or 'any thermal unit'}; "
            f"publish counts up to {_TOP} or temperatures, and check the camera's thermal_unit"
        )
    gain, offset = _GAIN_AND_OFFSET[unit]
    counts = np.clip(np.rint(gain * np.where(measured, values, median) + offset), 0, _TOP)
    # A blank frame, as at the start or behind the shutter, is no evidence of the unit.
    return counts.astype(np.uint16), unit if known.min() < known.max() else so_far


def _fits(unit: ThermalUnit, median: float, values: NDArray[Any] | None) -> bool:
    """A fire may clip a temperature. Whole numbers that would clip are counts."""
    gain, offset = _GAIN_AND_OFFSET[unit]
    if not 0 <= gain * median + offset <= _TOP:
        return False
    if unit == "counts" or values is None or gain * float(values.max()) + offset <= _TOP:
        return True
    return bool((values != np.rint(values)).any())
