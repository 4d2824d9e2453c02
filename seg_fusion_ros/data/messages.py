"""Builds the messages of a recording, as rosbags holds them."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rosbags.typesys import Stores, get_typestore

from seg_fusion_ros.names import CAMERA_INFO, IMAGE
from seg_fusion_ros.sensors.camera_info import info_fields
from seg_fusion_ros.sensors.decoding import Reading, encode
from seg_fusion_ros.sensors.picture import Intrinsics, Picture, Size

ROS2 = get_typestore(Stores.ROS2_HUMBLE)
"""The types that we use are the same in every later distribution."""


def make(kind: str, *fields: Any, **named: Any) -> Any:
    return ROS2.types[kind](*fields, **named)


def header_message(stamp_ns: int, frame_id: str) -> Any:
    stamp = make("builtin_interfaces/msg/Time", *divmod(stamp_ns, 10**9))
    return make("std_msgs/msg/Header", stamp, frame_id)


def image_message(pixels: NDArray[Any], encoding: str, header: Any) -> Any:
    height, width = pixels.shape[:2]
    data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
    return make(IMAGE, header, height, width, encoding, 0, data.size // height, data)


def info_message(lens: Intrinsics | None, size: Size, header: Any) -> Any:
    whole = make("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    return make(CAMERA_INFO, header, **info_fields(lens, size), binning_x=0, binning_y=0, roi=whole)


def with_picture(message: Any, picture: Picture, reading: Reading) -> Any:
    """A message of the same type and header, with this picture in a lossless form."""
    pixels, encoding = encode(picture, reading)
    if hasattr(message, "min_disparity"):
        depth = pixels if reading.depth_unit_m else pixels / np.float32(1000)
        product = np.float32(abs(message.f * message.t))
        disparity = np.divide(product, depth, out=np.zeros_like(depth), where=depth > 0)
        image = image_message(disparity, "32FC1", message.image.header)
        return replace(message, image=image, min_disparity=0.0)
    if hasattr(message, "format"):
        _, data = cv2.imencode(".tiff", pixels)
        return replace(message, format=f"{encoding}; tiff compressed ", data=data.ravel())
    return image_message(pixels, encoding, message.header)
