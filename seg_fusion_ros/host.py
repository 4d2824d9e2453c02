"""What the host offers: its cores, a CUDA driver, and the parent death signal."""

import ctypes
import os
import signal
from typing import Literal, NamedTuple

Device = Literal["auto", "cpu", "cuda"]
GpuKernel = Literal["torch", "triton"]
Precision = Literal["half", "full"]
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class Placement(NamedTuple):
    """Where an expert is to run. On a CPU, its precision is full."""

    device: Device = "cpu"
    precision: Precision = "half"
    threads: int = 1


def spare_threads() -> int:
    """For one network, in a command that runs nothing beside it."""
    return min(len(os.sched_getaffinity(0)), 8)


def has_cuda_driver() -> bool:
    """Whether an NVIDIA GPU answers. Asking torch instead would cost 200 MB in every process."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    started = driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    return started and count.value > 0


def end_with_parent() -> None:
    """Call it in the child. It holds even if the parent is killed outright."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
