"""RVL, the run-length depth codec of Wilson 2017, as compressedDepth frames it."""

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.picture import Size

_MAX_NIBBLES = 11  # Of three bits each, for a 32-bit number.
_MAX_BYTES_PER_PIXEL = 4  # A lone pixel takes two counts of one nibble, and six for its step.


def decode_rvl(stream: memoryview, size: Size) -> NDArray[np.uint16]:
    """(H, W). The stream holds runs: zeros, non-zeros, and a zigzag step for each non-zero."""
    pixels = size[0] * size[1]
    numbers = _numbers(stream[: min(len(stream) // 4 * 4, _MAX_BYTES_PER_PIXEL * pixels + 8)])
    counts, runs = numbers.data, []
    at = filled = 0
    while filled < pixels:
        if at + 2 > len(counts) or at + 2 + counts[at + 1] > len(counts):
            raise MessageError(f"the RVL data ends after {filled} of {pixels} pixels")
        zeros, others = counts[at], counts[at + 1]
        if not 0 < zeros + others <= pixels - filled:
            raise MessageError(f"the RVL data does not fit {size[0]}x{size[1]} pixels")
        runs += [zeros, others]
        at, filled = at + 2 + others, filled + zeros + others

    lengths = np.array(runs)
    second = np.arange(len(lengths)) % 2 == 1
    zigzag = numbers[:at][np.repeat(second, np.where(second, lengths, 2))]
    values = np.zeros(pixels, np.uint16)
    values[np.repeat(second, lengths)] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1), dtype=np.uint16)
    return values.reshape(size[::-1])


def _numbers(stream: memoryview) -> NDArray[np.uint32]:
    """Each nibble gives three bits, lowest first. Its top bit says that another follows."""
    octets = np.frombuffer(stream, "<u4").byteswap().view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], axis=1).ravel()
    lasts = np.flatnonzero(nibbles < 8)
    numbers = nibbles[lasts].astype(np.uint32)
    longer = np.flatnonzero(np.diff(lasts, prepend=-1) > 1)
    for back in range(1, _MAX_NIBBLES + 1):
        if not longer.size:
            return numbers
        places = lasts[longer] - back
        numbers[longer] = numbers[longer] << 3 | nibbles[places] & 7
        longer = longer[(places > 0) & (nibbles[places - 1] >= 8)]
    raise MessageError("the RVL data holds a number of over 32 bits")
