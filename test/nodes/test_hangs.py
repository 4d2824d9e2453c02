"""Fast DDS hangs if a new reliable reader gets only the last fragments of a large message."""

import signal
import subprocess
import sys
import time

from sensor_msgs.msg import PointCloud2

from seg_fusion_ros.nodes import qos
from support.builders import edit_rig, write_rig
from support.graph import TIMEOUT_S

GUARDED = """
import threading, time
from seg_fusion_ros.nodes.loop import Watchdog

def work():
    while time.thread_time() < 0.6:
        pass

def hang():
    sum(range(10**15))  # It never lets go of the GIL.

watchdog, other = Watchdog(0.2), threading.Thread(target=work)
with watchdog:
    other.start()
    other.join()
work()
print("neither another thread's work nor work outside counts", flush=True)
with watchdog:
    hang()
"""


def test_the_overlay_and_the_cloud_share_one_subscription_to_depth(graph, tmp_path):
    rig = write_rig(tmp_path, ["depth"])
    edit_rig(rig, depth={"lens": {"fov_deg": 90}})
    graph.add_cameras("depth")
    graph.start(rig)
    graph.listen("overlay")
    graph.listen("points", PointCloud2)
    graph.next("points")
    graph.next("overlay", count=20)
    readers = graph.node.get_subscriptions_info_by_topic("/depth/image")
    assert sorted(reader.node_name for reader in readers) == ["expert_depth", "fusion"]


def test_a_closed_subscription_rests_and_then_serves_again(graph):
    graph.add_cameras("rgb")
    frames = []
    subscription = qos.subscribe_to_camera(graph.node, "/rgb/image", frames.append)
    graph.until(lambda: frames, "a frame")
    closed_s = time.monotonic()
    subscription.close()
    frames.clear()
    subscription = qos.subscribe_to_camera(graph.node, "/rgb/image", frames.append)
    graph.until(lambda: subscription.update() or frames, "a frame of the new subscription")
    assert time.monotonic() - closed_s >= 0.5


def test_a_process_that_spins_with_the_gil_ends_and_says_where():
    command = [sys.executable, "-c", GUARDED]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert (result.returncode, result.stdout[:7]) == (-signal.SIGALRM, "neither")
    assert "in hang" in result.stderr
