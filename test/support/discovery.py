"""Graphs under other discovery than the tests' LOCALHOST. Run it under `unshare -n`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, PointCloud2

from seg_fusion_ros.launching.plan import Process
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import edit_rig, seg_fusion, write_rig
from support.graph import running_graph
from support.hosts import use_default_discovery

READER = """
import rclpy, sensor_msgs.msg as kinds
rclpy.init()
node = rclpy.create_node("viewer")
for topic, kind in (("labels", kinds.Image), ("points", kinds.PointCloud2)):
    node.create_subscription(kind, "/seg_fusion/" + topic, lambda _: None, 5)
rclpy.spin(node)
"""
SERVER = """<dds xmlns="http://www.eprosima.com"><profiles>
<participant profile_name="server" is_default_profile="true"><rtps>
<prefix>44.53.00.5f.45.50.52.4f.53.49.4d.41</prefix><builtin>
<discovery_config><discoveryProtocol>SERVER</discoveryProtocol></discovery_config>
<metatrafficUnicastLocatorList><locator><udpv4><address>127.0.0.1</address><port>11811</port>
</udpv4></locator></metatrafficUnicastLocatorList></builtin></rtps></participant></profiles></dds>
"""


def start_vga(graph, folder):
    rig = write_rig(folder)
    edit_rig(rig, rgb={"lens": {"fov_deg": 60}})
    graph.period_s = 0.1
    graph.add_cameras("rgb", "depth", size=(640, 480))
    graph.start(rig)


def costmap(folder, profile):
    """This process is the reader: best effort, and without a profile."""
    kinds = {"costmap/labels": Image, "costmap/confidence": Image, "costmap/points": PointCloud2}
    with running_graph() as graph:
        if profile == "none":
            os.environ["FASTDDS_BUILTIN_TRANSPORTS"] = "DEFAULT"
        start_vga(graph, folder)
        graph.listen("/seg_fusion/costmap/labels")  # Reliable, so it tells what was sent.
        for topic, kind in kinds.items():
            graph.listen(topic, kind, qos_profile_sensor_data)
        for topic in kinds:
            graph.next(topic, count=3)
        graph.next("/seg_fusion/costmap/labels", count=45)
        sent = set(map(header_stamp_ns, graph.received["/seg_fusion/costmap/labels"][:40]))
        whole = sent.intersection(*(map(header_stamp_ns, graph.received[t]) for t in kinds))
        assert len(whole) >= 36, f"{len(whole)} of 40 arrived"  # Without the thinning, about 5.


def frozen(folder, discovery_range):
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = discovery_range
    with running_graph() as graph:
        start_vga(graph, folder)
        graph.fuses("depth,rgb")
        for child in graph.supervisor.children.values():
            mapped = [one.path for one in psutil.Process(child.pid).memory_maps()]
            assert not [path for path in mapped if "/dev/shm/fast" in path], "it shares locks"
        graph.supervisor.start(Process("viewer", (sys.executable, "-c", READER)))
        graph.until(lambda: graph.node.count_subscribers("points"), "the viewer")
        graph.next("labels", count=5)
        for name, experts in (("viewer", "depth,rgb"), ("expert_depth", "rgb")):
            graph.supervisor.children[name].send_signal(signal.SIGSTOP)
            graph.next("labels", count=10)
            graph.fuses(experts)


def server(folder):
    (folder / "server.xml").write_text(SERVER)
    names = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
    idle = "import rclpy; rclpy.init(); rclpy.spin(rclpy.create_node('server'))"
    environment = dict.fromkeys(names, str(folder / "server.xml"))
    with Supervisor() as supervisor:
        supervisor.start(Process("server", (sys.executable, "-c", idle), environment))
        os.environ["ROS_DISCOVERY_SERVER"] = "127.0.0.1:11811"
        with running_graph() as graph:
            graph.add_cameras("rgb", "depth")
            graph.start(write_rig(folder))
            graph.fuses("depth,rgb")
            found = seg_fusion("doctor", "--out", folder / "found.yaml")
            assert "/depth/image" in (folder / "found.yaml").read_text(), found
            os.environ["ROS_DISCOVERY_SERVER"] = "127.0.0.1:11812"
            lost = seg_fusion("doctor", "--out", folder / "lost.yaml", "--seconds", 1)
            assert "Discovery Server at '127.0.0.1:11812'" in " ".join(lost.stderr.split())


if __name__ == "__main__":
    use_default_discovery()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    folder, scenario, *details = sys.argv[1:]
    globals()[scenario](Path(folder), *details)
