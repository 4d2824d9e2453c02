"""Checks the tensors and variances that experts send."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.tensor import (
    MAX_TENSOR_VALUES,
    STEPS_PER_NAT,
    VARIANCE_ENCODING,
    Tensor,
    Variance,
    from_probabilities,
)
from seg_fusion_ros.jit import compiled, inlined
from seg_fusion_ros.lanes import LANES, anywhere, byte_of, load_words, rough_exp2, spread, where
from seg_fusion_ros.sensors.decoding import ImageFields, unpack

_SUM_TOLERANCE = 0.1  # Rounding to 8 bits moves a sum by up to 3.2%.
_DOUBLINGS_PER_STEP = -1 / (STEPS_PER_NAT * math.log(2))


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
        if not (p.min() >= 0 and p.max() <= 1 + _SUM_TOLERANCE):
            raise MessageError("it holds NaN or values outside 0 to 1; send the softmax")
        tensor = from_probabilities(p)
    if not sums_to_one(tensor):
        raise MessageError("its probabilities do not sum to 1; send the softmax")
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
    codes = tensor.ravel()
    codes.flags.writeable = False  # Some messages are, and each kind of array is compiled anew.
    return _sums_to_one(codes, tensor.shape[-1])


@compiled
def _sums_to_one(codes: NDArray[Any], classes: int) -> bool:
    # The last cells are read from a copy with zeros after them, since a word may run past a cell.
    step = LANES * classes
    whole = max(len(codes) - 3, 0) // step * step
    tail = np.zeros(2 * step + 3, np.uint8)
    for place in range(whole, len(codes)):
        tail[place - whole] = codes[place]
    return _whole_sums(codes, whole, classes) and _whole_sums(tail, 2 * step, classes)


@inlined
def _whole_sums(codes: NDArray[Any], end: int, classes: int) -> bool:
    for start in range(0, end, LANES * classes):
        total = spread(0)
        for j in range(0, classes, 4):
            words = load_words(codes, start + j, classes)
            for place in range(4):
                if j + place < classes:
                    total = total + rough_exp2(byte_of(words, place) * _DOUBLINGS_PER_STEP)
        error = where(total == classes, 0, total - 1)  # All zeros read as all ones.
        if anywhere(error * error > _SUM_TOLERANCE**2):
            return False
    return True
