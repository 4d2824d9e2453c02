"""Builds ROS messages from arrays and records, and finds their classes."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from numpy.typing import NDArray
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header

from seg_fusion_ros.errors import SetupError

_END_NS = 2**31 * 10**9 - 1


def header(stamp: int, frame_id: str = "") -> Header:
    message = Header(frame_id=frame_id)
    message.stamp.sec, message.stamp.nanosec = divmod(min(max(stamp, -_END_NS), _END_NS), 10**9)
    return message


def image(pixels: NDArray[Any], encoding: str, head: Header) -> Image:
    height, width = pixels.shape[:2]
    message = Image(header=head, height=height, width=width, encoding=encoding)
    message.step = pixels.nbytes // height
    # Assigning the array instead would convert it byte by byte, 2000 times slower.
    message.data.frombytes(np.ascontiguousarray(pixels).data.cast("B"))
    return message


def cloud(points: NDArray[np.void], head: Header) -> PointCloud2:
    """Of (H, W) records, whose fields are bytes or 32-bit floats."""
    (height, width), kinds = points.shape, {"u": PointField.UINT8, "f": PointField.FLOAT32}
    message = PointCloud2(header=head, height=height, width=width, is_dense=False)
    message.fields = [
        PointField(name=name, offset=offset, datatype=kinds[kind.kind], count=1)
        for name, (kind, offset, *_) in (points.dtype.fields or {}).items()
    ]
    message.point_step, message.row_step = points.itemsize, points.itemsize * width
    message.data.frombytes(points.view(np.uint8).data.cast("B"))
    return message


def status(name: str, level: int, text: str, values: Mapping[str, str]) -> DiagnosticStatus:
    pairs = [KeyValue(key=key, value=value) for key, value in values.items()]
    return DiagnosticStatus(name=name, level=bytes([level]), message=text, values=pairs)


def values_of(message: DiagnosticStatus) -> dict[str, str]:
    return {pair.key: pair.value for pair in message.values}


def message_class(kind: str) -> Any:
    package, _, name = kind.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except ImportError as error:
        raise SetupError(f"{package} is not installed, so {name} cannot be used") from error
