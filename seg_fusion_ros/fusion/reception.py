"""Checks the tensors and variances that experts send."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.tensor import (
    MAX_TENSOR_VALUES,
    PROBABILITY,
    VARIANCE_ENCODING,
    Tensor,
    Variance,
    from_probabilities,
    has_evidence,
)
from seg_fusion_ros.jit import compiled, read_only
from seg_fusion_ros.sensors.decoding import ImageFields, unpack

_ONE = 2**16
_FIXED_POINT = np.rint(_ONE * PROBABILITY).astype(np.int32)
"""By 8-bit code. Integers add up faster than floats."""
_SUM_TOLERANCE = round(0.135 * _ONE)  # The format allows 0.1, and rounding to 8 bits adds 3.2%.
_NOT_NORMALISED = "its probabilities do not sum to 1; send the softmax"


def read_tensor(image: ImageFields, classes: int) -> Tensor:
    """Check a received tensor against its expert's number of classes."""
    form = re.fullmatch(r"(8U|32F)C([0-9]{1,4})", image.encoding)
    if form is None:
        raise MessageError(f"the encoding '{image.encoding[:40]}' is not 8UC<K> or 32FC<K>")
    if int(form[2]) != classes:
        raise MessageError(f"it has {form[2]} channels, but the card lists {classes} classes")
    if image.width * image.height * classes > MAX_TENSOR_VALUES:
        raise MessageError(f"it is over {MAX_TENSOR_VALUES} values; send the network's own size")
    if form[1] == "8U":
        tensor: Tensor = unpack(image, np.uint8, classes)
    else:
        p = unpack(image, np.float32, classes)
        if not (p.min() >= 0 and p.max() <= 1.1):
            raise MessageError("it holds NaN or values outside 0 to 1; send the softmax")
        tensor = from_probabilities(p)
        if (has_evidence(tensor) != (p @ np.ones(classes, np.float32) > 0)).any():
            raise MessageError(_NOT_NORMALISED)  # All ones would encode as "no evidence".
    if not sums_to_one(tensor):
        raise MessageError(_NOT_NORMALISED)
    return tensor


def read_variance(image: ImageFields) -> Variance:
    if image.encoding != VARIANCE_ENCODING:
        raise MessageError(f"the encoding '{image.encoding[:40]}' is not {VARIANCE_ENCODING}")
    variance: Variance = unpack(image, np.float32, 1)[:, :, 0]
    if not (variance.min() >= 0 and variance.max() <= 1):
        raise MessageError("it holds NaN or values outside 0 to 1; send the softmax's variance")
    return variance


def sums_to_one(tensor: Tensor) -> bool:
    """In every cell that has evidence."""
    return _sums_to_one(read_only(tensor.reshape(-1, tensor.shape[-1])), _FIXED_POINT)


@compiled
def _sums_to_one(cells: NDArray[Any], probabilities: NDArray[Any]) -> bool:
    classes = cells.shape[1]
    for cell in range(len(cells)):
        total = 0
        for k in range(classes):
            total += probabilities[cells[cell, k]]
        all_codes_are_zero = total == classes * _ONE
        if abs(total - _ONE) > _SUM_TOLERANCE and not all_codes_are_zero:
            return False
    return True
