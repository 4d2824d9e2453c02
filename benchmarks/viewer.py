"""A process that subscribes as RViz or Nav2 would, with ROS's default transport."""

import os
import sys
from pathlib import Path

from seg_fusion_ros.launching.plan import Process
from seg_fusion_ros.names import NAMESPACE

VIEWER = "viewer"
_SCRIPT = f"""
import sys, rclpy, rclpy.qos, sensor_msgs.msg
name, policy, log, *topics = sys.argv[1:]
rclpy.init(args=[])
node, log = rclpy.create_node(name, namespace="{NAMESPACE}"), open(log, "w", buffering=1)
qos = rclpy.qos.QoSProfile(depth=5, reliability=rclpy.qos.ReliabilityPolicy[policy.upper()])
note = lambda m: print(m.header.stamp.sec * 10**9 + m.header.stamp.nanosec, file=log)
for topic in topics:
    kind = sensor_msgs.msg.PointCloud2 if topic.endswith("points") else sensor_msgs.msg.Image
    node.create_subscription(kind, topic, note, qos)
rclpy.spin(node)
"""


def viewer_of(
    *topics: str, name: str = VIEWER, policy: str = "reliable", log: Path = Path(os.devnull)
) -> Process:
    """It writes each message's stamp to `log`."""
    return Process(name, (sys.executable, "-c", _SCRIPT, name, policy, str(log), *topics))
