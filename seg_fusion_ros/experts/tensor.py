"""The tensor format: (h, w, K) class probabilities in an Image.

`8UC<K>` holds q = min(255, round(-16 ln p)), and `32FC<K>` holds p. All zeros at a pixel means
"no evidence here", which no distribution over two or more classes encodes to.
"""

import re

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.decoding import ImageFields, unpack

STEPS_PER_NAT = 16
MAX_TENSOR_VALUES = 2**27

Tensor = NDArray[np.uint8]
"""(h, w, K) in the 8-bit encoding: the one form that calibration and fusion see."""

Variance = NDArray[np.float32]
"""(h, w): how far an expert's probabilities scatter under dropout, averaged over the classes."""
VARIANCE_ENCODING = "32FC1"

LOG_PROBABILITY = (-np.arange(256) / STEPS_PER_NAT).astype(np.float32)
PROBABILITY = np.exp(LOG_PROBABILITY)

_SUM_TOLERANCE = 0.1  # Rounding to 8 bits moves a sum by up to 3.2%.


def quantise(log_p: NDArray[np.floating]) -> Tensor:
    return np.clip(np.rint(-STEPS_PER_NAT * log_p), 0, 255).astype(np.uint8)


def from_probabilities(p: NDArray[np.floating]) -> Tensor:
    """(..., K) probabilities, all zero where there is no evidence."""
    tensor = quantise(np.log(np.maximum(p, PROBABILITY[-1])))
    tensor[~p.any(axis=-1)] = 0
    return tensor


def has_evidence(tensor: Tensor) -> NDArray[np.bool_]:
    """(h, w). Summing is several times faster than `any` over a short last axis."""
    return tensor @ np.ones(tensor.shape[-1], np.float32) > 0


def tensor_encoding(tensor: Tensor) -> str:
    return f"8UC{tensor.shape[2]}"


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
    sums = PROBABILITY.take(tensor) @ np.ones(classes, np.float32)
    if (np.abs(sums - 1) > _SUM_TOLERANCE)[has_evidence(tensor)].any():
        raise MessageError("its probabilities do not sum to 1; send the softmax")
    return tensor


def read_variance(image: ImageFields) -> Variance:
    if image.encoding != VARIANCE_ENCODING:
        raise MessageError(f"the encoding '{image.encoding[:40]}' is not {VARIANCE_ENCODING}")
    variance: Variance = unpack(image, np.float32, 1)[:, :, 0]
    if not (variance.min() >= 0 and variance.max() <= 1):
        raise MessageError("it holds NaN or values outside 0 to 1; send the softmax's variance")
    return variance
