"""Keeps child processes from outliving their parent."""

import ctypes
import signal

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def end_with_parent() -> None:
    """Call it in the child. It holds even if the parent is killed outright."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
