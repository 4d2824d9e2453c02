import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from seg_fusion_ros.host import has_cuda_driver
from seg_fusion_ros.launching.dds import private_domain

if not has_cuda_driver():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def domain():
    """Every test, and every process that it starts, stays on this machine in its own domain."""
    with private_domain() as number:
        yield number


@pytest.fixture(autouse=True)
def ros_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path_factory.mktemp("ros")))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SEG_FUSION_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set SEG_FUSION_DATA")
    return Path(folder).resolve()


@pytest.fixture
def graph(domain):
    from support.graph import running_graph  # Imports rclpy, which most tests do without.

    with running_graph() as running:
        yield running
