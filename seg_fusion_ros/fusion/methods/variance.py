"""The mean of the experts' probabilities, weighted by certainty (Blum et al. 2018, equation 3)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Variance
from seg_fusion_ros.sensors.image import Size, resize_nearest, size_of

_FLOOR = np.float32(1e-20)


def certainties(variances: Sequence[Variance], grid: Size) -> NDArray[np.float32]:
    """(experts, h, w) factors for the average's rule. The kernel divides by their sum."""
    planes = [one if size_of(one) == grid else resize_nearest(one, grid) for one in variances]
    stack: NDArray[np.float32] = np.maximum(planes, _FLOOR)
    return np.reciprocal(stack, out=stack)
