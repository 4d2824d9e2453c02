"""CVAT's "Segmentation mask 1.1" format: what its writer and its reader agree on."""

import re

import numpy as np

LABELMAP, MASKS = "labelmap.txt", "SegmentationClass"
UNPAINTED = "background"
"""CVAT's name for the pixels that no shape covers."""
UNCHECKED = "unchecked_delete_me"
"""The label of a box in each pre-filled mask. It survives CVAT's round trip, as no hash would."""

_BITS = (np.arange(256)[:, None] >> np.arange(9) & 1).reshape(256, 3, 3)
VOC_COLORS = np.asarray(np.einsum("ibc,b->ic", _BITS, [128, 64, 32]), np.uint8)
"""(256, 3). PASCAL VOC deals an id's bits out to red, green and blue, from the top down."""


def label_for(name: str) -> str:
    """A class's name in CVAT."""
    label = " ".join(re.sub("[:#]", "_", name).split())
    return f"{label}_class" if label.casefold() == UNPAINTED else label
