"""Keeps a ROS graph on this machine and apart from any other graph on it."""

import os
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.transport import PROFILE_VARIABLES

LOCALHOST_ONLY = {
    "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
    "ROS_STATIC_PEERS": "",
    "ROS_DISCOVERY_SERVER": "",
    # Humble knows only the older variable, which later releases warn about.
    **({"ROS_LOCALHOST_ONLY": "1"} if os.environ.get("ROS_DISTRO") == "humble" else {}),
}
# A user's own DDS profile may name peers on other hosts.
_PROFILES = (*PROFILE_VARIABLES, "CYCLONEDDS_URI")
_DOMAINS = range(30, 101)  # Their ports lie below Linux's ephemeral range.
_FIRST_PORT, _PORTS_PER_DOMAIN = 7400, 250


@contextmanager
def private_domain() -> Iterator[int]:
    """Put this process and its children on localhost, in a domain that nobody else is using."""
    before = dict(os.environ)
    busy = {(port - _FIRST_PORT) // _PORTS_PER_DOMAIN for port in _udp_ports()}
    free = [d for d in _DOMAINS if d not in busy and str(d) != before.get("ROS_DOMAIN_ID")]
    for domain in random.SystemRandom().sample(free, len(free)):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0seg_fusion_ros.domain.{domain}")  # Released even if we are killed.
            except OSError:
                continue
            os.environ.update(LOCALHOST_ONLY, ROS_DOMAIN_ID=str(domain))
            for key in _PROFILES:
                os.environ.pop(key, None)
            try:
                yield domain
            finally:
                for key in (*LOCALHOST_ONLY, *_PROFILES, "ROS_DOMAIN_ID"):
                    os.environ.pop(key, None)
                    os.environ.update({key: before[key]} if key in before else {})
            return
    raise SetupError("every ROS domain from 30 to 100 is in use on this machine; stop some graphs")


def _udp_ports() -> list[int]:
    sockets = Path("/proc/net/udp").read_text().splitlines()[1:]
    return [int(line.split()[1].partition(":")[2], 16) for line in sockets]
