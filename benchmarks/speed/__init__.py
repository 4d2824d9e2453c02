"""Speed, each figure against a baseline in the same run. Every library gets one thread."""

import ctypes

import cv2
import torch
from threadpoolctl import threadpool_limits

cv2.setNumThreads(1)
torch.set_num_threads(1)
threadpool_limits(1)

# Freed memory is kept, as under the launch plan. A baseline would otherwise time page faults.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)
