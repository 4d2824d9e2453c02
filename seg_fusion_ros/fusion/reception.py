"""Checks the tensors and variances that experts send."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.tensor import (
    DOUBLINGS_PER_STEP,
    MAX_TENSOR_VALUES,
    VARIANCE_ENCODING,
    Tensor,
    Variance,
    from_probabilities,
    has_evidence,
)
from seg_fusion_ros.fusion.stacking import flat, room_to_unpack, unpack_register
from seg_fusion_ros.jit import compiled
from seg_fusion_ros.lanes import LANES, anywhere, load, rough_exp2, spread, where
from seg_fusion_ros.sensors.decoding import ImageFields, unpack

_SUM_TOLERANCE = 0.135  # The format allows 0.1, and the check is good to 3.1%.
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
    return _sums_to_one(flat(tensor), tensor.shape[-1])


@compiled
def _sums_to_one(tensor: NDArray[Any], classes: int) -> bool:
    spare, codes = room_to_unpack(classes), room_to_unpack(classes)
    all_zeros = classes * rough_exp2(spread(0)) - 0.02  # Any other code takes off twice that.
    for cell in range(0, len(tensor) // classes, LANES):
        unpack_register(tensor, cell, classes, spare, codes, 0)
        total = spread(0)
        for k in range(classes):
            total = total + rough_exp2(load(codes, k * LANES) * DOUBLINGS_PER_STEP)
        error = where(total > all_zeros, 0, total - 1)
        if anywhere(error * error > _SUM_TOLERANCE**2):
            return False
    return True
