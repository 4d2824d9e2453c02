"""Fusion methods. One that needs only the cards is a file with a `rule`, and a line in METHODS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seg_fusion_ros.fusion.methods import average, bayes, dirichlet
from seg_fusion_ros.fusion.methods.rule import Rule, Statistics


@dataclass(frozen=True)
class Method:
    rule: Callable[[Sequence[Statistics | None], int], Rule]
    """(one entry per expert, None if uncalibrated; number of classes) -> their rule."""
    calibrated: bool = True


AUTO, POOLED, AVERAGE, VARIANCE = "auto", "pooled", "average", "variance"
SUPPLY_VARIANCE = (
    "supplies variance; that takes one which samples dropout, as seg-fusion train --network fcn "
    "makes. Add one, or choose another method"
)

METHODS = {
    AVERAGE: Method(average.rule, calibrated=False),
    "bayes": Method(bayes.rule),
    "dirichlet": Method(dirichlet.rule),
}
METHOD_NAMES = (*METHODS, VARIANCE, POOLED, AUTO)
"""The last two also read the rig's joint calibration. `variance` weights the average's rule."""


def known_method(name: str) -> str:
    """The registry's spelling of `name`. Raises ValueError with the choices."""
    if (folded := name.strip().lower()) not in METHOD_NAMES:
        raise ValueError(f"{name!r:.60} is not a method; choose one of {', '.join(METHOD_NAMES)}")
    return folded
