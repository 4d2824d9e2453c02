"""Starts a plan's processes and leaves none behind."""

import importlib.util
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO

from seg_fusion_ros.errors import EXIT_BAD_INPUT, SetupError
from seg_fusion_ros.host import end_with_parent
from seg_fusion_ros.launching.plan import RESPAWN_DELAY_S, Process

_GRACE_S = 4.0
_POLL_S = 0.1


def require_ros() -> None:
    if importlib.util.find_spec("rclpy") is None:
        raise SetupError(
            f"{sys.executable} cannot import rclpy; source your ROS 2 installation, "
            "or install this package with its ros extra"
        )


class Supervisor:
    """A context manager: leaving it stops every process that it started."""

    def __init__(self, log: IO[bytes] | None = None) -> None:
        require_ros()
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self._log = log

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(list(self.children))

    def start(self, process: Process) -> None:
        self.children[process.name] = subprocess.Popen(
            process.command,
            env={**os.environ, **process.environment},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C reaches us alone, and we stop the nodes in order.
            preexec_fn=end_with_parent,
        )

    def kill(self, name: str) -> None:
        child = self.children.pop(name)
        child.kill()
        child.wait()

    def stop(self, names: Iterable[str]) -> None:
        children = [self.children.pop(name) for name in names]
        deadline_s = time.monotonic() + _GRACE_S
        try:
            for child in children:
                child.terminate()
                child.send_signal(signal.SIGCONT)
            for child in children:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(max(deadline_s - time.monotonic(), 0))
        finally:
            for child in children:
                child.kill()
                child.wait()


def supervise(processes: list[Process], report: Callable[[str], None]) -> None:
    """Run until interrupted. A node that dies is started again, unless it refused its settings."""
    with Supervisor() as supervisor:
        waiting = dict.fromkeys((process.name for process in processes), 0.0)
        while waiting or supervisor.children:
            for process in processes:
                if waiting.get(process.name, float("inf")) <= time.monotonic():
                    del waiting[process.name]
                    supervisor.start(process)
                child = supervisor.children.get(process.name)
                if child is None or (code := child.poll()) is None:
                    continue
                del supervisor.children[process.name]
                if code == EXIT_BAD_INPUT and process.essential:
                    raise SetupError(f"{process.name} stopped for the cause above")
                again = process.respawn and code != EXIT_BAD_INPUT
                with suppress(OSError):  # A log on a full disk is no reason to stop the others.
                    outcome = ", restarting" if again else ""
                    report(f"{process.name} ended with status {code}{outcome}")
                if again:
                    waiting[process.name] = time.monotonic() + RESPAWN_DELAY_S
            time.sleep(_POLL_S)
    raise SetupError("every node has ended")
