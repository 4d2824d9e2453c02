"""What our nodes share: a rig from parameters, worker threads, and a clean start and stop."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any, Generic, TypeVar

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
from seg_fusion_ros.launching.plan import parameters_for
from seg_fusion_ros.names import (
    DIAGNOSTICS,
    GROUND_TRUTH,
    NAMESPACE,
    TF_MESSAGE,
    TF_STATIC,
    absolute_namespace,
    absolute_topic,
    in_namespace,
    robot_namespace_of,
)
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.nodes.loop import Loop
from seg_fusion_ros.nodes.messages import message_class
from seg_fusion_ros.rig import DEFAULT_RIG, Overrides, load_rig
from seg_fusion_ros.sensors.geometry import Geometry

_JOIN_S = 2.0
_HEAD_START_S = 0.002  # For the readers of the labels, which may need this core.
Item = TypeVar("Item")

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
        groups = [[topic_in_arguments(topic, sys.argv) for topic in group] for group in paced]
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

    def subscribe_to_transforms(
        self, geometry: Geometry, lock: AbstractContextManager[Any] | None = None
    ) -> None:
        def on_transforms(message: Any) -> None:
            with lock or nullcontext():
                geometry.on_transforms(message)

        try:
            topic = self.robot_topics[TF_STATIC]
            self.create_subscription(message_class(TF_MESSAGE), topic, on_transforms, qos.TF_IN)
        except SetupError as error:
            geometry.tf_problem = str(error)

    def start_worker(self, work: Callable[[], None]) -> None:
        """Run `work` on a thread. If it raises, the node ends: it must not live on half dead."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._failure = error
                self.stopping.set()

        worker = threading.Thread(target=guarded, daemon=True)
        worker.start()
        self._workers.append(worker)

    def wake_workers(self) -> None:
        """Called once `stopping` is set, to end whatever the workers wait for."""

    def spin_until_stopped(self) -> None:
        executor, wake = SingleThreadedExecutor(), self.create_guard_condition(lambda: None)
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
            wake.trigger()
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


def topic_in_arguments(topic: str, arguments: Sequence[str]) -> str:
    """The name that a node's topic will have. The transport needs it before there is a node."""
    rules = [
        rule.partition(":=") for flag, rule in pairwise(arguments) if flag in ("-r", "--remap")
    ]
    pairs = [(old.rpartition(":")[2], new) for old, _, new in rules]  # Less any node's name.
    namespace = next((new for old, new in pairs if old == "__ns"), NAMESPACE)
    name = in_namespace(topic, namespace)
    renamed = (new for old, new in pairs if in_namespace(old, namespace) == name)
    return in_namespace(next(renamed, name), namespace)


def parameter_in_arguments(name: str, arguments: Sequence[str]) -> str:
    """What the arguments set for any node. A node's name must be chosen before there is a node."""
    sources: list[tuple[str, str] | str] = []
    for flag, value in pairwise(arguments):
        if flag == "--params-file":
            sources.append(value)
        elif flag in ("-p", "--param"):
            key, _, text = value.partition(":=")
            sources.append((key, text.strip("'\"")))
    return parameters_for("/_/_", sources).get(name, "")


@contextmanager
def robot_resolver(node: Node, namespace: str) -> Iterator[Callable[[str, bool], str]]:
    """Resolves the robot's own topics in its namespace, with the remapping rules or without.

    Our nodes live one level below it, where ROS would look for a relative camera topic and for
    both sides of a rule such as `/tf_static:=tf_static`. Only a node can apply the rules, so a
    second node of this name stands in the robot's namespace for a moment.
    """
    resolver = node
    if (namespace := absolute_namespace(namespace)) != node.get_namespace():
        resolver = Node(
            node.get_name(),
            cli_args=["--ros-args", "-r", f"__ns:={namespace}"],
            enable_rosout=False,
            start_parameter_services=False,
        )

    def resolve(topic: str, remapped: bool) -> str:
        resolved = resolver.resolve_topic_name(topic, only_expand=not remapped)
        if remapped and (again := node.resolve_topic_name(resolved)) != resolved:
            raise SetupError(
                f"{topic} is remapped to {resolved}, and that to {again}; "
                "remove one of the rules, and set the topic in the rig"
            )
        try:
            return absolute_topic(resolved)
        except ValueError as error:
            raise SetupError(str(error)) from error

    try:
        yield resolve
    finally:
        if resolver is not node:
            resolver.destroy_node()


class LatestQueue(Generic[Item]):
    """A queue of one between two threads, so that a slow consumer adds no delay or memory."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._item: Item | None = None
        self._closed = False

    def put(self, item: Item) -> bool:
        """Returns True if this replaced an item that nobody had taken."""
        with self._changed:
            replaced, self._item = self._item is not None, item
            self._changed.notify()
        return replaced

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._item is not None)
                item, self._item = self._item, None
            if self._closed or item is None:
                return
            yield item


def throttled(
    items: Iterable[Item], core_share: float, stopping: threading.Event
) -> Iterator[Item]:
    """Rests after each item, so that the caller's work on them takes at most this share."""
    for item in items:
        time.sleep(_HEAD_START_S)
        start_s = time.thread_time()
        yield item
        stopping.wait((1 / core_share - 1) * (time.thread_time() - start_s))
