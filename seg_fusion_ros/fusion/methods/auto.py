"""Runs the method, and the experts, that calibration found best for the live set."""

from seg_fusion_ros.fusion.methods.params import AVERAGE, POOLED, Choice, ExpertSet, broadest


def choose(experts: ExpertSet) -> Choice:
    """Without a fit of these experts, it pools them if there is anything to weigh them by."""
    if experts.fit:
        return experts.fit.auto
    has_specialists = len(broadest(experts.members)) < len(experts.members)
    poolable = has_specialists or (len(experts.members) > 1 and any(experts.statistics))
    return Choice(method=POOLED if poolable else AVERAGE, experts=experts.names)
