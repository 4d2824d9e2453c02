"""Finds the shipped rigs, models and launch files, however the package was installed."""

from functools import cache
from pathlib import Path

from seg_fusion_ros.errors import SetupError

PACKAGE = "seg_fusion_ros"


@cache
def share_folder() -> Path:
    """The checkout, or `share/seg_fusion_ros` under the prefix of a wheel or a colcon install."""
    here = Path(__file__).resolve().parent
    for folder in (here.parent, *(prefix / "share" / PACKAGE for prefix in here.parents)):
        if (folder / "config" / "fusion.rviz").is_file():
            return folder
    raise SetupError(f"no share/{PACKAGE} folder lies above {here}; install the package again")


def rigs_folder() -> Path:
    return share_folder() / "config" / "rigs"


def recipes_folder() -> Path:
    return share_folder() / "config" / "recipes"


def models_folder() -> Path:
    return share_folder() / "models"
