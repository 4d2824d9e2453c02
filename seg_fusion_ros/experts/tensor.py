"""The tensor format: (h, w, K) class probabilities in an Image.

`8UC<K>` holds q = min(255, round(-16 ln p)), and `32FC<K>` holds p. All zeros at a pixel means
"no evidence here", which no distribution over two or more classes encodes to.
"""

import math

import numpy as np
from numpy.typing import NDArray

STEPS_PER_NAT = 16
DOUBLINGS_PER_STEP = -1 / (STEPS_PER_NAT * math.log(2))
MAX_TENSOR_VALUES = 2**27

Tensor = NDArray[np.uint8]
"""(h, w, K) in the 8-bit encoding: the one form that calibration and fusion see."""

Variance = NDArray[np.float32]
"""(h, w): how far an expert's probabilities scatter under dropout, averaged over the classes."""
VARIANCE_ENCODING = "32FC1"

LOG_PROBABILITY = (-np.arange(256) / STEPS_PER_NAT).astype(np.float32)
PROBABILITY = np.exp(LOG_PROBABILITY)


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
