"""A ROS context for a command's own node, which leaves the signals and arguments to the command."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import rclpy
from rclpy.context import Context
from rclpy.signals import SignalHandlerOptions

from seg_fusion_ros.launching import ros_log_arguments


@contextmanager
def own_context() -> Iterator[Context]:
    """In the domain that the environment names now."""
    context = Context()
    arguments = ros_log_arguments()
    rclpy.init(args=arguments, context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield context
    finally:
        context.shutdown()


@contextmanager
def deferring_signals() -> Iterator[None]:
    """rclpy turns a KeyboardInterrupt in mid-message into a RuntimeError."""
    if threading.current_thread() is not threading.main_thread():  # It gets no signals.
        yield
        return
    caught: list[int] = []
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {one: signal.signal(one, lambda got, _: caught.append(got)) for one in ending}
    try:
        yield
    finally:
        for number, handler in reversed(handlers.items()):
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
