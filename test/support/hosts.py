"""Two hosts, as private network namespaces joined only to each other. Run it under `unshare -n`.

The cable between them is a thread that carries packets between two TUN devices, so it can delay
and lose them on a kernel without netem.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

from seg_fusion_ros.launching.dds import transport_environment
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.rig import load_rig
from support.builders import bands, write_rig

TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001


class Cable(threading.Thread):
    def __init__(self, ends):
        super().__init__(daemon=True)
        self.ends, self.delay_s, self.loss, self.lost = ends, 0.0, 0.0, 0

    def run(self):
        dice, on_the_way = random.Random(0), deque()
        while True:
            wait_s = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else 1
            for end in select.select(self.ends, [], [], wait_s)[0]:
                packet = os.read(end, 65536)
                if dice.random() < self.loss:
                    self.lost += 1
                else:
                    on_the_way.append(
                        (time.monotonic() + self.delay_s, sum(self.ends) - end, packet)
                    )
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                os.write(*on_the_way.popleft()[1:])


def tun(name):
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN_NO_PI))
    return end


def join(far_pid):
    """Returns the cable, and what to put before a command to run it on the far host."""
    cable, far = Cable([tun("near"), tun("far")]), ("nsenter", "-t", str(far_pid), "-n")
    subprocess.run(["ip", "link", "set", "far", "netns", str(far_pid)], check=True)
    for host, name, number in (((), "near", 1), (far, "far", 2)):
        script = f"link set lo up\naddr add 10.9.0.{number}/24 dev {name}\n"
        script += f"link set {name} up multicast on\nroute add 224.0.0.0/4 dev {name}\n"
        subprocess.run([*host, "ip", "-batch", "-"], input=script, text=True, check=True)
    cable.start()
    return cable, far


def scenario(folder, far_pid, cut_s):
    from support.graph import pixels_of, running_graph

    cable, far = join(far_pid)
    os.environ.update(transport_environment())
    rig = write_rig(folder)
    with running_graph() as graph:
        graph.add_cameras("rgb", "depth")
        graph.start(rig, ["rgb"])
        remote = Plan(load_rig(rig)).expert("depth")
        graph.supervisor.start(replace(remote, program=(*far, *remote.program)))
        graph.fuses("depth,rgb")

        cable.loss = 1.0
        graph.diagnosis("expert_depth", "dead", "no heartbeat")
        graph.next("labels", count=round(cut_s / graph.period_s))
        assert (pixels_of(graph.fuses("rgb")) == bands()["labels"]).mean() > 0.9
        cable.loss = 0.0
        graph.fuses("depth,rgb")

        cable.delay_s, cable.loss, cable.lost = 0.03, 0.03, 0
        graph.until(lambda: cable.lost > 10, "lost packets")
        graph.fuses("depth,rgb")
        graph.supervisor.kill("expert_rgb")
        assert (pixels_of(graph.fuses("depth")) == bands()["labels"]).mean() > 0.9


def use_default_discovery():
    links = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True)
    assert not links.stdout, "discovery is widened here, so it must run in a new network namespace"
    for name in ("ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_LOCALHOST_ONLY"):
        os.environ.pop(name, None)


def main(folder, cut_s="2"):
    use_default_discovery()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; cat"], **pipes) as far_host:
        far_host.stdout.readline()
        scenario(Path(folder), far_host.pid, float(cut_s))


if __name__ == "__main__":
    main(*sys.argv[1:])
