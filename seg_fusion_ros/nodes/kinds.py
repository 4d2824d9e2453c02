"""Message classes by their types' names. Some packages are not in every installation."""

from importlib import import_module
from typing import Any

from seg_fusion_ros.errors import SetupError


def message_class(kind: str) -> Any:
    package, _, name = kind.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except ImportError as error:
        raise SetupError(f"{package} is not installed, so {name} cannot be used") from error
