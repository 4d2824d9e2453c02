"""The registry of fusion methods. A new one is a file with a `rule`, and a line in METHODS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seg_fusion_ros.fusion.methods import auto, average, bayes, dirichlet, pooled
from seg_fusion_ros.fusion.methods.params import AUTO, AVERAGE, POOLED, VARIANCE, Choice, ExpertSet
from seg_fusion_ros.fusion.methods.rule import Rule, Statistics

__all__ = ["AUTO", "AVERAGE", "POOLED", "VARIANCE"]

CardRule = Callable[[Sequence[Statistics | None], int], Rule]
"""(one entry per expert, None if uncalibrated; the number of classes) -> their rule."""


@dataclass(frozen=True)
class Method:
    """It has one of `card_rule`, `joint_rule` and `choose`."""

    card_rule: CardRule | None = None
    """For a method that needs only each expert's own statistics."""
    joint_rule: Callable[[ExpertSet], Rule] | None = None
    choose: Callable[[ExpertSet], Choice] | None = None
    """For a method that runs another's rule."""
    needs_calibration: bool = True
    needs_variance: bool = False
    """Whether each cell of a tensor is weighted by the expert's variance there."""
    uses_joint_fit: bool = False
    """Only such a fit knows how far the evidence of experts that share a camera overlaps."""
    scores_likelihoods: bool = False
    """Whether its scores are log-likelihoods, and not log-probabilities of the classes."""


METHODS = {
    AVERAGE: Method(average.rule, needs_calibration=False),
    "bayes": Method(bayes.rule, scores_likelihoods=True),
    "dirichlet": Method(dirichlet.rule, scores_likelihoods=True),
    VARIANCE: Method(choose=average.choose, needs_calibration=False, needs_variance=True),
    POOLED: Method(joint_rule=pooled.joint_rule, uses_joint_fit=True),
    AUTO: Method(choose=auto.choose, uses_joint_fit=True),
}
CARD_RULES = {name: method.card_rule for name, method in METHODS.items() if method.card_rule}
FITTED_METHODS = tuple(name for name, method in METHODS.items() if not method.choose)
"""Calibration fits a temperature for each, and `auto` chooses among them."""


def known_method(name: str) -> str:
    """The registry's spelling of `name`. Raises ValueError with the choices."""
    if (folded := name.strip().lower()) not in METHODS:
        raise ValueError(f"{name!r:.60} is not a method; choose one of {', '.join(METHODS)}")
    return folded
