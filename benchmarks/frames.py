"""Synthetic 640x480 camera messages."""

from dataclasses import replace

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import info_fields
from seg_fusion_ros.sensors.decoding import ImageFields, encode
from seg_fusion_ros.sensors.image import Intrinsics, Modality, resize_nearest


def camera_messages() -> dict[Modality, Image]:
    frames = {}
    for modality, image in SimulatedSplit("val").read(0).images.items():
        vga = replace(image, pixels=resize_nearest(image.pixels, (640, 480)))
        frames[modality] = messages.image(*encode(vga), messages.header(0, "camera"))
    return frames


def announce_lens(node: Node, camera: Camera) -> None:
    """So that the fusion node can make a cloud."""
    lens = info_fields(Intrinsics.centred(0.8, (640, 480)), (640, 480))
    info = CameraInfo(**lens | {"d": [], "header": messages.header(0, "camera")})
    node.create_publisher(CameraInfo, camera.info_topic, qos.LATCHED).publish(info)


def flicker(frame: ImageFields) -> None:
    """Change one pixel, as a sensor's noise would. An expert skips an image that repeats."""
    frame.data[frame.step * (frame.height * 3 // 4) + frame.step // 2] ^= 1
