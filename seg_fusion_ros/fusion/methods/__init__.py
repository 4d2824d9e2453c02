"""Fusion methods. A new one is a file with a `rule` function, and a line in METHODS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seg_fusion_ros.fusion.methods import average, bayes, dirichlet
from seg_fusion_ros.fusion.rule import Rule
from seg_fusion_ros.fusion.statistics import Statistics


@dataclass(frozen=True)
class Method:
    rule: Callable[[Sequence[Statistics | None], int], Rule]
    """(one entry per expert, None if uncalibrated; number of classes) -> their rule."""
    calibrated: bool = True


METHODS = {
    "average": Method(average.rule, calibrated=False),
    "bayes": Method(bayes.rule),
    "dirichlet": Method(dirichlet.rule),
}
DEFAULT_METHOD = "dirichlet"


def known_method(name: str) -> str:
    """The registry's spelling of `name`. Raises ValueError with the choices."""
    if (folded := name.strip().lower()) not in METHODS:
        raise ValueError(f"{name!r:.60} is not a method; choose one of {', '.join(METHODS)}")
    return folded
