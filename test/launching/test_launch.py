import subprocess
import sys
from pathlib import Path

import pytest

# Without ROS, `launch` would import as this project's launch folder, so ask for others.
for module in ("launch_testing", "ros2param"):
    pytest.importorskip(module, reason="needs a full ROS install")


def test_the_launch_testing_suite_passes(tmp_path):
    suite = Path(__file__).with_name("launch_test_demo.py")
    command = [sys.executable, "-m", "launch_testing.launch_test", suite]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count("Ran 1 test") == 2
