"""A recipe's optimiser, and its rate at each step."""

import math

import torch
from torch import Tensor, nn

from seg_fusion_ros.training.recipe import Optimiser, Recipe


def make_optimiser(network: nn.Module, how: Optimiser) -> torch.optim.Optimizer:
    """Each group's `share` is its part of the rate. Biases and norms do not decay."""
    kinds: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            share = how.backbone_share if name.startswith("backbone.") else 1.0
            kinds.setdefault((share, how.weight_decay * (parameter.ndim > 1)), []).append(parameter)
    groups = [{"params": p, "share": s, "weight_decay": decay} for (s, decay), p in kinds.items()]
    if how.kind == "sgd":
        return torch.optim.SGD(groups, how.rate, how.momentum, foreach=True)
    if how.kind == "rmsprop":
        return torch.optim.RMSprop(groups, how.rate, how.momentum, foreach=True)
    return torch.optim.AdamW(groups, how.rate, (how.momentum, 0.999), foreach=True)


def rate_at(step: int, recipe: Recipe, frames: int) -> float:
    """For the step after `step` finished ones."""
    schedule, done = recipe.schedule, step / recipe.steps_for(frames)
    rate = recipe.optimiser.rate * (
        min(0.1 + done / schedule.warm_up, 1) if schedule.warm_up else 1
    )
    if schedule.kind == "exponential":
        return rate * schedule.decay ** (step * recipe.batch // frames)
    return rate * (1 + math.cos(math.pi * done)) / 2
