import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PRIVATE = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-rn"]


def test_an_expert_on_another_host_is_fused_through_a_cut_a_repair_delay_and_loss(
    tmp_path, monkeypatch
):
    probe = [*PRIVATE, "ip", "tuntap", "add", "mode", "tun"]
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or subprocess.call(probe):
        pytest.skip("needs iproute2, and the right to make network namespaces and TUN devices")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    command = [*PRIVATE, sys.executable, "-m", "support.hosts", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
