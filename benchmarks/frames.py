"""Synthetic 640x480 camera messages."""

from dataclasses import replace

from sensor_msgs.msg import Image

from seg_fusion_ros.data.simulator import SimulatedSplit
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.sensors.decoding import ImageFields, encode
from seg_fusion_ros.sensors.picture import Modality, resize_nearest


def camera_messages() -> dict[Modality, Image]:
    frames = {}
    for modality, picture in SimulatedSplit("val").read(0).pictures.items():
        vga = replace(picture, pixels=resize_nearest(picture.pixels, (640, 480)))
        frames[modality] = messages.image(*encode(vga), messages.header(0, "camera"))
    return frames


def flicker(frame: ImageFields) -> None:
    """Change one pixel, as a sensor's noise would. An expert skips a picture that repeats."""
    frame.data[frame.step * (frame.height * 3 // 4) + frame.step // 2] ^= 1
