"""Keeps a ROS graph on this machine and apart from any other graph on it."""

import os
import random
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.transport import PROFILE_VARIABLES

# These two honour the discovery range. Zenoh does not, and its router may lead to any robot.
_CONFINABLE = ("rmw_fastrtps_cpp", "rmw_cyclonedds_cpp")
_WAYS_OUT = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS2_EASY_MODE",
    "CYCLONEDDS_URI",  # A user's own DDS profile may name peers on other hosts.
    *PROFILE_VARIABLES,
)
_DOMAINS = range(30, 101)  # Their ports lie below Linux's ephemeral range.
_FIRST_PORT, _PORTS_PER_DOMAIN = 7400, 250


def confining_variables() -> dict[str, str | None]:
    """Those that keep a process on this machine, whatever is set now. None removes a variable."""
    middleware = os.environ.get("RMW_IMPLEMENTATION")
    return {
        "RMW_IMPLEMENTATION": middleware if middleware in _CONFINABLE else _CONFINABLE[0],
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        # Humble knows only the older variable, which later releases warn about.
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else None,
        "SKIP_DEFAULT_XML_FILE": "1",  # A profile in the working folder.
        **dict.fromkeys(_WAYS_OUT),
    }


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
            changes = confining_variables() | {"ROS_DOMAIN_ID": str(domain)}
            _set_variables(changes)
            try:
                yield domain
            finally:
                _set_variables({name: before.get(name) for name in changes})
            return
    raise SetupError("every ROS domain from 30 to 100 is in use on this machine; stop some graphs")


def _set_variables(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _udp_ports() -> list[int]:
    sockets = Path("/proc/net/udp").read_text().splitlines()[1:]
    return [int(line.split()[1].partition(":")[2], 16) for line in sockets]
