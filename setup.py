import os
from glob import glob

from setuptools import find_packages, setup

PACKAGE = "seg_fusion_ros"
# The two packages hold the same module, so installing one breaks or hides the other.
RUNTIME = "onnxruntime-gpu" if os.environ.get("SEG_FUSION_GPU_RUNTIME") else "onnxruntime"
SHARED = {
    "launch": "*.launch.py",
    "config": "*.*",
    "config/recipes": "*.yaml",
    "config/rigs": "*.yaml",
    **{folder.rstrip("/"): "*.*" for folder in sorted(glob("models/*/"))},
}

setup(
    name=PACKAGE,
    version="0.1.0",
    description="Calibrated fusion of semantic segmentation from RGB, depth and thermal cameras.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={f"{PACKAGE}.evaluation": ["*.html"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        *((f"share/{PACKAGE}/{path}", glob(f"{path}/{files}")) for path, files in SHARED.items()),
    ],
    install_requires=[
        "backports.zstd; python_version < '3.14'",
        "jinja2>=3",
        "llvmlite>=0.43",
        "lz4>=4",
        "numba>=0.60",
        "numpy>=1.26",
        "onnx>=1.17",
        f"{RUNTIME}>=1.17",
        "opencv-python-headless>=4.11",
        "pillow>=9.1",
        "pydantic>=2.8",
        "PyYAML>=6",
        "rich>=13",
        "rosbags>=0.11.9",
        "scipy>=1.11",
        "typer>=0.16",
    ],
    extras_require={
        "ros": [
            "ros-rclpy[fastrtps]",
            "ros-diagnostic-msgs",
            "ros-sensor-msgs",
            "ros-std-msgs",
            "ros-stereo-msgs",
        ],
        "torch": [
            "matplotlib>=3.6",
            "onnxscript>=0.5",
            "safetensors>=0.4",
            "timm>=1.0.32",
            "torch>=2.9",
            "transformers>=5.3",
        ],
        "test": [
            "colcon-ros",
            "hypothesis",
            "psutil",
            "pytest>=8",
            "pytest-xdist",
            "setuptools>=70.1",
            "threadpoolctl",
        ],
        "lint": ["import-linter", "mypy", "ruff", "types-PyYAML"],
    },
    entry_points={
        "console_scripts": [
            f"seg-fusion = {PACKAGE}.__main__:main",
            f"fusion_node = {PACKAGE}.nodes.__main__:fusion_node",
            f"expert_node = {PACKAGE}.nodes.__main__:expert_node",
        ]
    },
)
