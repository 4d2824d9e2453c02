"""ROS's default discovery, in network namespaces that are joined to nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seg_fusion_ros.launching.dds import PROFILE_VARIABLES, transport_environment
from seg_fusion_ros.nodes.base import topic_in_arguments

PRIVATE = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-rn"]


@pytest.fixture
def in_private_network(tmp_path, monkeypatch):
    probe = [*PRIVATE, "ip", "tuntap", "add", "mode", "tun"]
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or subprocess.call(probe):
        pytest.skip("needs iproute2, and the right to make network namespaces and TUN devices")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)

    def run(module, *arguments):
        command = [*PRIVATE, sys.executable, "-m", f"support.{module}", tmp_path, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr[-3000:]

    return run


def test_an_expert_on_another_host_is_fused_through_a_cut_a_repair_delay_and_loss(
    in_private_network,
):
    in_private_network("hosts")


@pytest.mark.parametrize("profile", ["ours", "none"])
def test_a_reader_with_default_settings_gets_the_costmaps_topics(in_private_network, profile):
    in_private_network("discovery", "costmap", profile)


@pytest.mark.parametrize("discovery_range", ["SUBNET", "LOCALHOST"])
def test_the_labels_go_on_past_a_frozen_reader_and_expert(in_private_network, discovery_range):
    in_private_network("discovery", "frozen", discovery_range)


def test_the_doctor_finds_cameras_through_a_discovery_server(in_private_network):
    in_private_network("discovery", "server")


@pytest.mark.parametrize("variable", [*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"])
def test_a_users_own_transport_is_left_alone(monkeypatch, variable):
    monkeypatch.delenv("ROS_LOCALHOST_ONLY", raising=False)
    (ours,) = transport_environment().values()
    assert Path(ours).is_file()
    monkeypatch.setenv(variable, "theirs")
    assert not transport_environment()


@pytest.mark.parametrize(
    ("rules", "topic"),
    [
        ([], "/seg_fusion/labels"),
        (["__ns:=/bot/seg"], "/bot/seg/labels"),
        (["labels:=mask", "labels:=second", "fusion:__ns:=/bot"], "/bot/mask"),
        (["/seg_fusion/labels:=/mask"], "/mask"),
    ],
)
def test_a_paced_topic_is_known_by_its_final_name(rules, topic):
    assert topic_in_arguments("labels", [word for rule in rules for word in ("-r", rule)]) == topic
