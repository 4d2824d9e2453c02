"""What our nodes share: a rig from parameters, worker threads, and a clean start and stop."""

import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import rclpy
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from seg_fusion_ros.errors import SegFusionError, SetupError, brief
from seg_fusion_ros.launching import ros_log_arguments
from seg_fusion_ros.launching.dds import node_transport
from seg_fusion_ros.names import DIAGNOSTICS, GROUND_TRUTH, NAMESPACE, TF_STATIC, robot_namespace_of
from seg_fusion_ros.nodes.loop import Loop
from seg_fusion_ros.nodes.remapping import foreseen_topic, robot_resolver
from seg_fusion_ros.rig import DEFAULT_RIG, Overrides, load_rig

_JOIN_S = 2.0

Control = Callable[[Any], Callable[[], object]]
"""Checks a parameter's new value and returns the change, or raises ValueError with the reason."""


def boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false")
    return value


class RigNode(Node):
    def __init__(
        self, name: str, changeable: tuple[str, ...] = (), paced: Sequence[Sequence[str]] = ()
    ) -> None:
        """The overrides in `changeable` can be set while it runs. `paced` has groups of topics."""
        self.loop = Loop()  # First, since rclpy may subscribe to /clock.
        groups = [[foreseen_topic(topic, sys.argv) for topic in group] for group in paced]
        with node_transport(groups) as self.is_paced:
            super().__init__(name, namespace=NAMESPACE)
        self.stopping = threading.Event()
        self.signalled = False
        """No Event: a second signal would interrupt the first one's handler inside its lock."""
        self._workers: list[threading.Thread] = []
        self._failure: Exception | None = None
        self._controls: dict[str, Control] = {}
        overrides = {
            key: self.text_parameter(key, "", field.description or "", key not in changeable)
            for key, field in Overrides.model_fields.items()
        }
        rig = self.text_parameter("rig", DEFAULT_RIG, "A rig file, or a built-in rig's name.")
        self.rig_as_written = load_rig(rig, Overrides(**overrides))
        meaning = "The namespace of the rig's relative topics. Empty infers it from the node's."
        robot = self.text_parameter("robot_namespace", "", meaning)
        with robot_resolver(self, robot or robot_namespace_of(self.get_namespace())) as resolve:
            self.rig = self.rig_as_written.with_resolved_topics(resolve)
            self.robot_topics = {name: resolve(name, True) for name in (TF_STATIC, DIAGNOSTICS)}
            """The other topics that lie outside our namespace, by their usual names."""
            self.robot_topics[GROUND_TRUTH] = resolve(GROUND_TRUTH.removeprefix("/"), True)
        self.add_on_set_parameters_callback(self._on_parameters)

    def text_parameter(self, name: str, default: str, meaning: str, read_only: bool = True) -> str:
        descriptor = ParameterDescriptor(description=meaning, read_only=read_only)
        return str(self.declare_parameter(name, default, descriptor).value)

    def control(self, name: str, control: Control, default: Any, meaning: str) -> None:
        """A parameter that changes while the node runs. Its first value takes effect too."""
        # Any type, since people type 1 for 1.0, and rclpy's own refusal names no fix.
        descriptor = ParameterDescriptor(description=meaning, dynamic_typing=True)
        first = self.declare_parameter(name, default, descriptor)
        self._controls[name] = control
        if not (result := self._on_parameters([first])).successful:
            raise SetupError(result.reason)

    def control_override(self, name: str, control: Control, value: str) -> None:
        """For one of `changeable`. `value` is the rig's, which was checked as that was loaded."""
        self.set_parameters([Parameter(name, value=value)])
        self._controls[name] = control

    def _on_parameters(self, parameters: "list[Parameter[Any]]") -> SetParametersResult:
        try:
            changes = [
                self._controls[p.name](p.value) for p in parameters if p.name in self._controls
            ]
        except (ValueError, SegFusionError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        for change in changes:
            change()
        return SetParametersResult(successful=True)

    def clock_ns(self) -> int:
        """On the stamps' clock."""
        return int(self.get_clock().now().nanoseconds)

    def create_subscription(self, *arguments: Any, **options: Any) -> Any:
        options["callback_group"] = self.loop
        return super().create_subscription(*arguments, **options)

    def start_worker(self, work: Callable[[], None]) -> None:
        """Run `work` on a thread. If it raises, the node ends: it must not live on half dead."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._failure = error
                self.stopping.set()

        self._workers.append(threading.Thread(target=guarded, daemon=True))
        self._workers[-1].start()

    def wake_workers(self) -> None:
        """Called once `stopping` is set, to end whatever the workers wait for."""

    def spin_until_stopped(self) -> None:
        executor, alarm = SingleThreadedExecutor(), self.create_guard_condition(lambda: None)
        executor.add_node(self)

        def serve_parameters() -> None:
            while not self.stopping.is_set():
                executor.spin_once()

        self.start_worker(serve_parameters)
        try:
            while not (self.signalled or self.stopping.is_set()):
                self.loop.spin_once(self)
        finally:
            self.stopping.set()
            self.loop.close()
            alarm.trigger()
            self.wake_workers()
            for worker in self._workers:
                worker.join(_JOIN_S)
            executor.shutdown(_JOIN_S)  # Left to the garbage collector, it may print a traceback.
        if self._failure is not None:
            raise self._failure


def run(make_node: Callable[[], RigNode]) -> None:
    """The main function of a node's process."""
    cv2.setNumThreads(1)
    try:
        arguments = [*sys.argv, *ros_log_arguments()]
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # rclpy's RCLError and UnknownROSArgsError have no public names.
        raise SetupError(
            f"ROS refuses the arguments or a parameter file: {brief(error)}"
        ) from error
    try:
        node = make_node()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(node, "signalled", True))
        node.spin_until_stopped()
        node.destroy_node()
    except ParameterException as error:
        raise SetupError(f"bad parameter: {error}") from error
    finally:
        rclpy.shutdown()
