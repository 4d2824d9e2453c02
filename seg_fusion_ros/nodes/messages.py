"""Builds ROS messages from arrays and records."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from numpy.typing import NDArray
from sensor_msgs.msg import Image
from std_msgs.msg import Header


def header(stamp: int, frame_id: str = "") -> Header:
    message = Header(frame_id=frame_id)
    message.stamp.sec, message.stamp.nanosec = divmod(stamp, 10**9)
    return message


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)


def image(pixels: NDArray[Any], encoding: str, head: Header) -> Image:
    height, width = pixels.shape[:2]
    message = Image(header=head, height=height, width=width, encoding=encoding)
    message.step = pixels.nbytes // height
    # Assigning the array instead would convert it byte by byte, 2000 times slower.
    message.data.frombytes(np.ascontiguousarray(pixels).data.cast("B"))
    return message


def status(name: str, level: int, text: str, values: Mapping[str, str]) -> DiagnosticStatus:
    pairs = [KeyValue(key=key, value=value) for key, value in values.items()]
    return DiagnosticStatus(name=name, level=bytes([level]), message=text, values=pairs)


def values_of(message: DiagnosticStatus) -> dict[str, str]:
    return {pair.key: pair.value for pair in message.values}
