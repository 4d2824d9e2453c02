"""Configures Fast DDS for our processes, and isolates a graph on this machine.

Our profile keeps a node off shared memory, where a frozen reader can hold a lock that the
publisher needs. Over UDP, though, a reader without a profile has room for only three datagrams
of 64 kB, so large images are paced: sent a few datagrams at a time. A user's own profile wins.
"""

import os
import random
import re
import resource
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.folders import ros_home, share_folder
from seg_fusion_ros.files.writing import scratch_folder

PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
"""The first is read from Kilted on, and the second before it."""
PACED_BYTES_PER_MS = 135_000
"""Two datagrams."""
_HUMBLE_RCLPY, _KILTED_RCLPY = 3, 9
_PROFILES_IN_WORKING_FOLDER = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")
_UNDER_A_SEGMENT_BYTES = 500_000
_SOCKET_BYTES = 4 << 20
"""The size of the socket buffers, as in the profile."""
# These two honour the discovery range. Zenoh does not, and its router may lead to any robot.
_ISOLATING_RMWS = ("rmw_fastrtps_cpp", "rmw_cyclonedds_cpp")
_PEER_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS2_EASY_MODE",
    "CYCLONEDDS_URI",  # A user's own DDS profile may name peers on other hosts.
    *PROFILE_VARIABLES,
)
_DOMAINS = range(30, 101)  # Their ports lie below Linux's ephemeral range.
_FIRST_PORT, _PORTS_PER_DOMAIN = 7400, 250


def transport_environment() -> dict[str, str]:
    """The variable that selects `config/fastdds.xml`, if that is to be used."""
    ours = str(share_folder() / "config" / "fastdds.xml")
    chosen = {os.environ.get(name) for name in (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")}
    files = () if os.environ.get("SKIP_DEFAULT_XML_FILE") == "1" else _PROFILES_IN_WORKING_FOLDER
    if chosen - {None, "", ours} or any(Path(name).exists() for name in files):
        return {}
    try:
        release = int(metadata.version("rclpy").partition(".")[0])
    except metadata.PackageNotFoundError:
        return {}
    # Humble isolates a node by adding a transport, so ours would undo ROS_LOCALHOST_ONLY.
    if release <= _HUMBLE_RCLPY and os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return {}
    return {PROFILE_VARIABLES[0] if release >= _KILTED_RCLPY else PROFILE_VARIABLES[1]: ours}


@contextmanager
def node_transport(paced: Sequence[Sequence[str]]) -> Iterator[bool]:
    """Create the process's first node in this block. Yields whether the topics are paced.

    `paced` holds groups of absolute topics. Each group shares PACED_BYTES_PER_MS.
    """
    if not (selection := transport_environment()):
        yield False
        return
    ((variable, path),) = selection.items()
    profile = _with_pacing(Path(path).read_text("utf-8"), paced)
    discovery_range = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    is_isolated = discovery_range == "LOCALHOST" or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    with ExitStack() as stack:
        file = Path(path)
        with suppress(FileError):  # Where no folder has room, the profile serves as it is.
            file = stack.enter_context(
                _profile_file(_for_localhost(profile) if is_isolated else profile)
            )
        os.environ[variable] = str(file)
        stack.callback(os.environ.update, {variable: path})
        os.environ.setdefault("RMW_FASTRTPS_PUBLICATION_MODE", "AUTO")  # As the profile says.
        if is_isolated:
            stack.enter_context(_without_shared_memory())
        yield file != Path(path)


def isolation_variables() -> dict[str, str | None]:
    """The variables that keep a process on this machine. None removes a variable."""
    middleware = os.environ.get("RMW_IMPLEMENTATION")
    return {
        "RMW_IMPLEMENTATION": middleware if middleware in _ISOLATING_RMWS else _ISOLATING_RMWS[0],
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        # Humble knows only the older variable, which later releases warn about.
        "ROS_LOCALHOST_ONLY": "1" if os.environ.get("ROS_DISTRO") == "humble" else None,
        "SKIP_DEFAULT_XML_FILE": "1",  # A profile in the working folder.
        **dict.fromkeys(_PEER_VARIABLES),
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
            changes = isolation_variables() | {"ROS_DOMAIN_ID": str(domain)}
            _set_variables(changes)
            try:
                yield domain
            finally:
                _set_variables({name: before.get(name) for name in changes})
            return
    raise SetupError("every ROS domain from 30 to 100 is in use on this machine; stop some graphs")


@contextmanager
def _profile_file(profile: str) -> Iterator[Path]:
    """Fast DDS resolves the path, so a file in memory will not do."""
    with scratch_folder() as folder:
        (file := folder / "fastdds.xml").write_text(profile, "utf-8")
        yield file


@contextmanager
def _without_shared_memory() -> Iterator[None]:
    """On localhost, ROS adds shared memory and UDP whatever the profile says, and has no switch.

    Fast DDS goes on without shared memory if it cannot make the file for its segment.
    """
    _remove_failed_segments()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if not 0 <= limits[0] < _UNDER_A_SEGMENT_BYTES:
        resource.setrlimit(resource.RLIMIT_FSIZE, (_UNDER_A_SEGMENT_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    # The profile cannot size the buffers of the UDP transport that ROS adds.
    for path in filter(Path.is_socket, list(Path("/proc/self/fd").iterdir())):
        with socket.fromfd(int(path.name), socket.AF_INET, socket.SOCK_DGRAM) as own:
            for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
                own.setsockopt(socket.SOL_SOCKET, option, _SOCKET_BYTES)


def _remove_failed_segments() -> None:
    """Each earlier start has left a file of one byte. A new one may yet grow into a segment."""
    for path in Path("/dev/shm").glob("fast*s_" + "[0-9a-f]" * 16):
        with suppress(OSError):
            if (status := path.stat()).st_size == 1 and time.time() - status.st_mtime > 60:
                path.unlink()


def _with_pacing(profile: str, groups: Sequence[Sequence[str]]) -> str:
    """ROS gives a publisher the writer profile that has the name of its topic."""
    if not groups:
        return profile
    controllers = "".join(
        f"<flow_controller_descriptor><name>group{number}</name><period_ms>1</period_ms>"
        f"<max_bytes_per_period>{PACED_BYTES_PER_MS}</max_bytes_per_period>"
        "</flow_controller_descriptor>"
        for number in range(len(groups))
    )
    controllers = (
        f"<flow_controller_descriptor_list>{controllers}</flow_controller_descriptor_list>"
    )
    writers = "".join(
        f"<data_writer profile_name={quoteattr(topic)}><qos><publishMode><kind>ASYNCHRONOUS</kind>"
        f"<flow_controller_name>group{number}</flow_controller_name></publishMode></qos>"
        "</data_writer>"
        for number, topics in enumerate(groups)
        for topic in topics
    )
    return _inserted(_inserted(profile, controllers, "</rtps>"), writers, "</profiles>")


def _for_localhost(profile: str) -> str:
    """Without our UDP transport, since with ROS's beside it every message would be sent twice.

    The log goes to a file, since the missing shared memory makes three errors at every start.
    """
    profile = re.sub("(?s)<useBuiltinTransports>.*</userTransports>", "", profile)
    log = (
        "<log><use_default>FALSE</use_default><consumer><class>FileConsumer</class>"
        f"<property><name>filename</name><value>{escape(str(ros_home() / 'fastdds.log'))}</value>"
        "</property></consumer></log>"
    )
    return _inserted(profile, log, "</dds>")


def _inserted(profile: str, elements: str, before: str) -> str:
    return profile.replace(before, elements + before, 1)


def _set_variables(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _udp_ports() -> list[int]:
    sockets = Path("/proc/net/udp").read_text().splitlines()[1:]
    return [int(line.split()[1].partition(":")[2], 16) for line in sockets]
