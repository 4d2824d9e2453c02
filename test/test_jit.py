import os
import subprocess
import sys

LOOP = """
from numbers_of_ours import STEP
from part import doubled
from seg_fusion_ros.jit import compiled

@compiled
def stepped(x):
    return doubled(x + STEP)
"""
PART = """
from seg_fusion_ros.jit import inlined

@inlined
def doubled(x):
    return 2 * x
"""


def test_the_cache_serves_until_an_imported_number_or_an_inlined_function_changes(tmp_path):
    def result_and_cache_hits():
        script = "from loop import stepped; print(stepped(0), len(stepped.stats.cache_hits))"
        own = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=own)
        return tuple(map(int, printed.split()))

    (tmp_path / "loop.py").write_text(LOOP)
    (tmp_path / "part.py").write_text(PART)
    (tmp_path / "numbers_of_ours.py").write_text("STEP = 1")
    assert [result_and_cache_hits(), result_and_cache_hits()] == [(2, 0), (2, 1)]
    (tmp_path / "numbers_of_ours.py").write_text("STEP = 20")
    assert result_and_cache_hits() == (40, 0)
    (tmp_path / "part.py").write_text(PART.replace("2 * x", "x + x + 1"))
    assert result_and_cache_hits() == (41, 0)
