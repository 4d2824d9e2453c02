"""A ROS context for a command's own node, which leaves the signals and arguments to the command."""

from collections.abc import Iterator
from contextlib import contextmanager

import rclpy
from rclpy.context import Context
from rclpy.signals import SignalHandlerOptions


@contextmanager
def own_context() -> Iterator[Context]:
    """In the domain that the environment names now."""
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield context
    finally:
        context.shutdown()
