"""From launch arguments or a rig to running processes."""
