"""Point pairs as users type them."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.sensors.picture import Size

_NUMBER = r"\s*([-+]?(?:[0-9]{1,6}\.?[0-9]{0,9}|\.[0-9]{1,9}))\s*"
_POINT = rf"\s*\(?{_NUMBER},{_NUMBER}\)?\s*"
MAX_PAIRS = 200


def parse_pairs(texts: Sequence[str], reference: Size, camera: Size) -> NDArray[np.float64]:
    """(2 pictures, 2, N) places, from X,Y:X,Y in the reference's pixels and then the camera's."""
    if len(texts) > MAX_PAIRS:
        raise SetupError(f"--pair: give at most {MAX_PAIRS}")
    sizes, pairs = np.array([reference, camera]), []
    for text in texts:
        if not (match := re.fullmatch(f"{_POINT}:{_POINT}", text[:200])):
            raise SetupError(f"--pair {text!r:.80}: write it as X,Y:X,Y, such as 312,140:71,38")
        places = (np.array(match.groups(), float).reshape(2, 2) + 0.5) / sizes
        if not ((places >= 0) & (places <= 1)).all():
            raise SetupError(
                f"--pair {text!r:.80}: lies outside a picture; the reference's pixel comes first "
                f"({reference[0]}x{reference[1]}), then the camera's ({camera[0]}x{camera[1]})"
            )
        pairs.append(places)
    return np.array(pairs).reshape(-1, 2, 2).transpose(1, 2, 0)


def parse_position(text: str) -> tuple[float, float, float]:
    match = re.fullmatch(rf"\s*[(\[]?{_NUMBER},{_NUMBER},{_NUMBER}[)\]]?\s*", text[:200])
    if not match or max(abs(float(part)) for part in match.groups()) > 10:
        raise SetupError(
            f"--position {text!r:.80}: give metres right, down and ahead of the reference, "
            "each within 10, such as 0.1,0,0"
        )
    return float(match[1]), float(match[2]), float(match[3])
