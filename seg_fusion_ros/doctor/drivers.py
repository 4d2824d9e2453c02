"""Fixes in the words of common drivers, which are told by their topics and frames."""

import re
from typing import Literal

Trouble = Literal[
    "missing", "missing depth", "unaligned", "clock", "lost", "uncalibrated", "unit", "palette"
]

_FIXES: dict[str, dict[Trouble, str]] = {
    "aligned_depth_to|/camera/(color|depth)/|camera_(color|depth)_optical_frame": {
        "missing depth": "RealSense: aligned depth needs align_depth.enable:=true",
        "unaligned": "RealSense: align_depth.enable:=true gives aligned_depth_to_color/image_raw",
        "clock": "RealSense: enable_sync:=true, and global_time_enabled for each sensor",
        "lost": "RealSense: use a USB 3 port, and set color_qos and depth_qos to DEFAULT",
    },
    "zed": {
        "missing": "ZED: from 5.1 on, rgb/image_rect_color is rgb/color/rect/image",
        "unaligned": "ZED: depth/depth_registered is aligned with the left and rgb images",
        "unit": "ZED: depth.openni_depth_mode switches between 32FC1 metres and 16UC1 millimetres",
    },
    "boson": {
        "uncalibrated": "Boson: its CameraInfo is uncalibrated until camera_info_url is set",
        "palette": "Boson: video_mode RAW16 gives counts",
    },
    "usb_cam|default_cam": {
        "clock": "usb_cam: its offset can change with each start, so use stamps: arrival",
        "uncalibrated": "usb_cam: set camera_info_url",
        "lost": "usb_cam: pixel_format mjpeg2rgb needs less USB bandwidth",
    },
}


def with_driver_fix(text: str, trouble: Trouble, *clues: str) -> str:
    fixes = (own.get(trouble) for sign, own in _FIXES.items() if re.search(sign, " ".join(clues)))
    return ". ".join([text, *filter(None, fixes)])
