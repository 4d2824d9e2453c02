"""The names that the graph's processes agree on."""

import re
from typing import Annotated

from pydantic import AfterValidator

PACKAGE = "seg_fusion_ros"
NAMESPACE = "/seg_fusion"
FUSION_NODE = "fusion"
PLAYER_NODE = "player"
HEARTBEATS = "heartbeats"
RELOADS = "calibration_reloads"
GROUND_TRUTH = "/ground_truth/labels"
GROUND_TRUTH_CLASSES = "/ground_truth/classes"
GROUND_TRUTH_NAME = "/ground_truth/name"
TF_STATIC = "/tf_static"

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
DISPARITY_IMAGE = "stereo_msgs/msg/DisparityImage"
PICTURE_KINDS = (IMAGE, COMPRESSED_IMAGE, DISPARITY_IMAGE)
CAMERA_INFO, TF_MESSAGE = "sensor_msgs/msg/CameraInfo", "tf2_msgs/msg/TFMessage"
LABEL_INFO, VISION_CLASS = "vision_msgs/msg/LabelInfo", "vision_msgs/msg/VisionClass"

_PART = "[A-Za-z_][A-Za-z0-9_]*"


def expert_node(expert: str) -> str:
    return f"expert_{expert}"


def expert_topic(expert: str, leaf: str) -> str:
    return f"experts/{expert}/{leaf}"


def camera_info_beside(image_topic: str) -> str:
    """Where image_transport and stereo_image_proc put it."""
    folder, _, leaf = without_transport(image_topic).rpartition("/")
    return f"{folder}/{'left/' * (leaf == 'disparity')}camera_info"


def without_transport(image_topic: str) -> str:
    return re.sub("(?<=.)/compressed(Depth)?$", "", image_topic)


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


Name = Annotated[str, AfterValidator(valid_name)]
Topic = Annotated[str, AfterValidator(absolute_topic)]
