"""The names that the graph's processes agree on."""

import posixpath
import re
from typing import Annotated

from pydantic import AfterValidator

from seg_fusion_ros.errors import SetupError

RELATIVE_NAMESPACE = "seg_fusion"
NAMESPACE = f"/{RELATIVE_NAMESPACE}"
FUSION_NODE = "fusion"
PLAYER_NODE = "player"
HEARTBEATS = "heartbeats"
RELOADS = "calibration_reloads"
GROUND_TRUTH = "/ground_truth/labels"
GROUND_TRUTH_CLASSES = "/ground_truth/classes"
GROUND_TRUTH_NAME = "/ground_truth/name"
TF_STATIC = "/tf_static"
DIAGNOSTICS = "/diagnostics"

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
DISPARITY_IMAGE = "stereo_msgs/msg/DisparityImage"
IMAGE_KINDS = (IMAGE, COMPRESSED_IMAGE, DISPARITY_IMAGE)
CAMERA_INFO, TF_MESSAGE = "sensor_msgs/msg/CameraInfo", "tf2_msgs/msg/TFMessage"
LABEL_INFO, VISION_CLASS = "vision_msgs/msg/LabelInfo", "vision_msgs/msg/VisionClass"

_PART = "[A-Za-z_][A-Za-z0-9_]*"


def robot_namespace_of(namespace: str) -> str:
    """The namespace of a node, less a last part that is our own."""
    return namespace.removesuffix(NAMESPACE) or "/"


def in_namespace(name: str, namespace: str) -> str:
    """As ROS resolves it: a name with a first slash stays as it is."""
    return posixpath.join(rooted(namespace), name)


def body_frame(namespace: str) -> str:
    """The TF frame at the labels' camera that has x ahead and z up."""
    return in_namespace("labels_link", namespace).removeprefix("/")


def expert_node(expert: str) -> str:
    return f"expert_{expert}"


def expert_topic(expert: str, leaf: str) -> str:
    return f"experts/{expert}/{leaf}"


def camera_info_beside(image_topic: str) -> str:
    """Where image_transport and stereo_image_proc put it."""
    folder, slash, leaf = without_transport(image_topic).rpartition("/")
    info = "left/camera_info" if leaf == "disparity" else "camera_info"
    return f"{folder}{slash}{info}"


def without_transport(image_topic: str) -> str:
    return re.sub(
        "(?<=.)/(compressed(Depth)?|zstd|theora|ffmpeg|foxglove|h26[45])$", "", image_topic
    )


def valid_name(name: str) -> str:
    if len(name) > 64 or not re.fullmatch(_PART, name):
        raise ValueError(
            f"{name!r:.80} is not a ROS name; use up to 64 letters, digits and "
            "underscores, not starting with a digit"
        )
    return name


def rooted(topic: str) -> str:
    """A topic as seen from the root namespace, whether or not it was typed with its first slash."""
    return "/" + topic.removeprefix("/")


def absolute_topic(topic: str) -> str:
    topic = rooted(topic)
    if len(topic) > 180 or not re.fullmatch(f"(?:/{_PART})+", topic):
        raise ValueError(f"{topic!r:.80} is not a ROS topic; write it like /camera/image_raw")
    return topic


def absolute_namespace(namespace: str) -> str:
    try:
        return absolute_topic(namespace.rstrip("/")) if namespace.strip("/") else "/"
    except ValueError as error:
        raise SetupError(
            f"namespace: {namespace!r:.80} is not like /robot1; use letters, digits and _"
        ) from error


def valid_topic(topic: str) -> str:
    absolute_topic(topic)
    return topic


Name = Annotated[str, AfterValidator(valid_name)]
Topic = Annotated[str, AfterValidator(absolute_topic)]
RigTopic = Annotated[str, AfterValidator(valid_topic)]
"""Without a first slash it lies in the robot's namespace, which in a recording is the root."""
