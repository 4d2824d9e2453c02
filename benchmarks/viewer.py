"""A process that subscribes as RViz would, so that the nodes make and send pictures or points."""

import sys

from seg_fusion_ros.names import NAMESPACE
from seg_fusion_ros.plan import Process

VIEWER = "viewer"
_SCRIPT = f"""
import sys, rclpy, sensor_msgs.msg
rclpy.init(args=[])
node = rclpy.create_node("{VIEWER}", namespace="{NAMESPACE}")
for topic in sys.argv[1:]:
    kind = sensor_msgs.msg.PointCloud2 if topic == "points" else sensor_msgs.msg.Image
    node.create_subscription(kind, topic, lambda _: None, 1)
rclpy.spin(node)
"""


def viewer_of(*topics: str) -> Process:
    return Process(VIEWER, (sys.executable, "-c", _SCRIPT, *topics))
