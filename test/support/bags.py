"""Bags of the three bands, with whatever is odd about a real robot's."""

from dataclasses import replace

import numpy as np

from seg_fusion_ros.names import COMPRESSED_IMAGE, DISPARITY_IMAGE, GROUND_TRUTH
from seg_fusion_ros.recording.bags import write_bag
from seg_fusion_ros.recording.messages import (
    Recorded,
    header_message,
    image_message,
    info_message,
    make,
)
from seg_fusion_ros.sensors.image import Intrinsics
from support.builders import bands

START_NS = 1_700_000_000 * 10**9
LENS = Intrinsics.centred(1.0, (64, 48))
ENCODINGS = {"rgb": "rgb8", "depth": "16UC1", "thermal": "mono16", "labels": "mono8"}


def recorded(topic, message, time_ns=START_NS):
    return Recorded(time_ns, topic, message.__msgtype__, message)


def stream(
    name,
    frames=20,
    pixels=lambda p: p,
    form=None,
    topic=None,
    frame_id="camera",
    clock=lambda at: at,
    lens=LENS,
):
    """At 10 Hz. `pixels` changes each image, `form` packs it, and `clock` changes its stamp."""
    topic = topic or (GROUND_TRUTH if name == "labels" else f"/{name}/image")
    for index in range(frames):
        time_ns, values = START_NS + index * 10**8, bands()[name]
        if name != "labels":
            values[24, 20] += index % 7
        header, values = header_message(clock(time_ns), frame_id), pixels(values)
        if name != "labels":
            yield recorded(f"/{name}/camera_info", info_message(lens, (64, 48), header), time_ns)
        message = (
            as_message(form(values), header)
            if form
            else image_message(values, ENCODINGS[name], header)
        )
        yield recorded(topic, message, time_ns)


def as_message(fields, header):
    if hasattr(fields, "image"):
        window = make("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
        image = as_message(fields.image, header)
        return make(DISPARITY_IMAGE, header, image, fields.f, fields.t, window, 0.0, 64.0, 0.1)
    data = np.frombuffer(fields.data, np.uint8)
    if hasattr(fields, "format"):
        return make(COMPRESSED_IMAGE, header, fields.format, data)
    return replace(image_message(data[None], "", header), **vars(fields) | {"data": data})


def bag_of(path, *streams):
    write_bag(path, sorted((one for own in streams for one in own), key=lambda one: one.time_ns))
    return path


def scene(index, shift=0):
    """Bands that move from frame to frame, over a texture that no other frame has."""
    made = bands(shift + 4 * index)
    for name in ("rgb", "depth", "thermal"):
        made[name][20 + index // 7 % 8, 20] += 1 + index % 7
    return made


def drive(path, frames=20, cameras=("rgb", "depth"), change=lambda index, name, pixels: pixels):
    """A bag of `scene`s at 10 Hz, without labels."""

    def changing(name):
        images = (change(index, name, scene(index)[name]) for index in range(frames))
        return stream(name, frames, lambda _: next(images))

    return bag_of(path, *map(changing, cameras))
