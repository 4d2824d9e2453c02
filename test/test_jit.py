import subprocess
import sys

LOOP = """
from numbers_of_ours import STEP
from seg_fusion_ros.jit import compiled

@compiled
def stepped(x):
    return x + STEP
"""


def test_a_cached_loop_notices_that_an_imported_constant_changed(tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)
    for step in (1, 20):
        (tmp_path / "numbers_of_ours.py").write_text(f"STEP = {step}")
        command = [sys.executable, "-c", "import loop; print(loop.stepped(0))"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == step
