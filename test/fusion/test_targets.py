"""The kernels on hardware other than this machine's, as far as that can be tried here."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from seg_fusion_ros.fusion.kernels.cpu.simd import LANES

COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from seg_fusion_ros.fusion.kernels import triton_kernel

kinds = dict.fromkeys("factors weights vectors scores p taps".split(), "*fp32")
kinds |= {"stack": "*u8", "images": "*u8", "forms": "*i64", "subsets": "*i32"}
for program in (triton_kernel.fuse_cells, triton_kernel.upsample):
    source = ASTSource(program, {name: kinds.get(name, "i32") for name in program.arg_names})
    print(len(triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32)).asm["cubin"]))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
@pytest.mark.parametrize(
    ("lanes", "cpu", "features"), [(8, "haswell", "+avx2,+fma"), (4, "generic", "")]
)
def test_the_cpu_kernel_agrees_with_narrower_registers(tmp_path, lanes, cpu, features):
    if lanes >= LANES:
        pytest.skip("needs a CPU with wider registers")
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": tmp_path}
    tests = [str(Path(__file__).with_name("test_kernels.py")), "-q", "-k", "numba"]
    script = (
        "import sys, pytest; from seg_fusion_ros.fusion.kernels.cpu.simd import LANES;"
        f"assert LANES == {lanes}; sys.exit(pytest.main({tests}))"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | target, check=True)


def test_the_triton_programs_compile_for_a_jetson_orin(tmp_path):
    pytest.importorskip("triton", reason="needs Triton")
    real = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    sizes = subprocess.check_output([sys.executable, "-c", COMPILE, "87"], env=real).split()
    assert [int(size) > 1000 for size in sizes] == [True, True]


def test_the_gpu_benchmark_runs_under_the_interpreter():
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("with a GPU, run the benchmark itself")
    pytest.importorskip("triton", reason="needs Triton")
    script = (
        "from benchmarks.speed.gpu import measure_on;"
        "figures = measure_on('cpu', (16, 8), 1);"
        "assert figures['variance']['agreement'] == 1"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
