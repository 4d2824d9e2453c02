"""Video streams, which are not decoded here: their codec, and how to get pictures from them."""

import re
from collections.abc import Mapping

from seg_fusion_ros.names import without_transport

_CODECS = {
    r"h\.?264|x264|\bavc": "H.264",
    r"h\.?265|x265|hevc": "H.265",
    r"\bav1|svtav1": "AV1",
    "vp8": "VP8",
    "vp9": "VP9",
    "theora": "Theora",
}
_TRANSPORTS = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "ffmpeg",
    "foxglove_msgs/msg/CompressedVideo": "foxglove",
    "theora_image_transport/msg/Packet": "theora",
}


def format_problem(form: str) -> str:
    """Empty unless this is the format of a video stream."""
    codec = next((name for sign, name in _CODECS.items() if re.search(sign, form.lower())), "")
    return codec and (
        f"it is {codec} video, which is not decoded here; use the driver's raw or compressed "
        "topic, or republish it as an Image with the decoder that belongs to its encoder, such as "
        "isaac_ros_h264_decoder or image_transport's republish"
    )


def video_beside(topic: str, kinds: Mapping[str, str]) -> str:
    """The video stream that carries this topic's pictures, with the cure. Empty if none does."""
    same = (other for other in kinds if without_transport(other) == without_transport(topic))
    problems = ((other, type_problem(other, kinds[other])) for other in same)
    return next((f"{other}: {problem}" for other, problem in problems if problem), "")


def type_problem(topic: str, kind: str) -> str:
    """Empty unless this is the message type of a video stream."""
    transport = _TRANSPORTS.get(kind, "")
    return transport and (
        f"it is {transport} video, which is not decoded here; republish it with ros2 run "
        f"image_transport republish --ros-args -p in_transport:={transport} -p out_transport:=raw "
        f"-r in/{transport}:={topic} -r out:={without_transport(topic)}_decoded (on Humble, put "
        f"'{transport} raw' after republish), and use that topic"
    )
