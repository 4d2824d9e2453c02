"""Synthetic 640x480 camera messages."""

from dataclasses import replace

from sensor_msgs.msg import Image

from seg_fusion_ros.data.simulator import SimulatedSplit
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.sensors.decoding import encode
from seg_fusion_ros.sensors.picture import Modality, resize_nearest


def camera_messages() -> dict[Modality, Image]:
    frames = {}
    for modality, picture in SimulatedSplit("val").read(0).pictures.items():
        vga = replace(picture, pixels=resize_nearest(picture.pixels, (640, 480)))
        frames[modality] = messages.image(*encode(vga), messages.header(0, "camera"))
    return frames
