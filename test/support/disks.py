"""Read-only and full disks, in a mount namespace that only one command sees."""

import shlex
import subprocess

import pytest

_PRIVATE = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
_MOUNTS = {
    "read-only": "mount --rbind {0} {0}; mount -o remount,bind,ro {0}",
    "full": "mount -t tmpfs -o size=4k none {0}; echo > {0}/filler",
    "small": "mount -t tmpfs -o size=6m none {0}",
}


def on_disks(disks, command):
    """The command, with each folder in the given state."""
    if subprocess.run(
        ["sh", "-c", '"$@"', "-", *_PRIVATE, _MOUNTS["small"].format("/tmp")]
    ).returncode:
        pytest.skip("needs unshare, and the right to mount in a private namespace")
    for folder in disks:
        folder.mkdir(exist_ok=True)
    mounts = [_MOUNTS[state].format(shlex.quote(str(folder))) for folder, state in disks.items()]
    return (*_PRIVATE, "; ".join([*mounts, 'exec "$@"']), "-", *map(str, command))
