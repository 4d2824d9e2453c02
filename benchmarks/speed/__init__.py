"""Speed, each figure against a baseline in the same run. Every library gets one thread."""

import cv2
import torch
from threadpoolctl import threadpool_limits

cv2.setNumThreads(1)
torch.set_num_threads(1)
threadpool_limits(1)
