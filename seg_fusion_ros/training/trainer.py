"""The optimisation loop."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.metrics import UNKNOWN, confusion, mean_iou
from seg_fusion_ros.training.examples import Examples

_BATCH = 8
_DECODER_RATE = 3e-3
_BACKBONE_RATE = 6e-4
_WEIGHT_DECAY = 0.05
_WARM_UP = 0.05
_VALIDATIONS = 8


@dataclass(frozen=True)
class Progress:
    step: int
    loss: float
    val_miou: float | None


def fit(
    network: nn.Module,
    train: Examples,
    val: Examples,
    steps: int,
    seed: int,
    report: Callable[[Progress], None],
) -> None:
    """Train in place, and leave the network on the CPU with the weights that did best on `val`."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(network)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _rate(step / steps))
    class_weights = torch.tensor(np.log(1.02 + train.frequency) ** -0.5).float().to(device)
    random = np.random.default_rng(seed)
    best_miou, best_state = -1.0, network.state_dict()

    for step in range(1, steps + 1):
        features, labels = (torch.from_numpy(a).to(device) for a in train.batch(_BATCH, random))
        logits = network.train()(features.contiguous(memory_format=torch.channels_last))
        loss = _loss(logits, labels, class_weights)
        if not math.isfinite(loss.item()):
            raise SetupError(f"training diverged at step {step}; try another --seed or --backbone")
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()

        miou = None
        if step == steps or step % max(steps // _VALIDATIONS, 25) == 0:
            miou = _validate(network, val, device)
            if miou > best_miou:
                best_miou, best_state = miou, copy.deepcopy(network.state_dict())
        report(Progress(step, loss.item(), miou))

    network.load_state_dict(best_state)
    network.eval().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def _optimiser(network: nn.Module) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        rate = _BACKBONE_RATE if name.startswith("backbone.") else _DECODER_RATE
        groups.setdefault((rate, _WEIGHT_DECAY * (parameter.ndim > 1)), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": p, "lr": rate, "weight_decay": decay} for (rate, decay), p in groups.items()],
        foreach=True,
    )


def _rate(done: float) -> float:
    return min(0.1 + done / _WARM_UP, 1.0) * (1 + math.cos(math.pi * done)) / 2


def _loss(logits: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """Weighted cross-entropy plus soft IoU, against each class's share of an output cell.

    Shares keep the position of an edge within a cell, without upsampling the logits.
    """
    count, classes, height, width = logits.shape
    rows = torch.arange(labels.shape[1], device=labels.device) * height // labels.shape[1]
    columns = torch.arange(labels.shape[2], device=labels.device) * width // labels.shape[2]
    cells = (rows[:, None] * width + columns).flatten().expand(count, -1)
    ids = torch.where(labels == UNKNOWN, classes, labels.long()).flatten(1)
    pixels = logits.new_zeros(count, (classes + 1) * height * width)
    pixels.scatter_add_(1, ids * height * width + cells, logits.new_ones(ids.shape))
    truth = pixels.view(count, classes + 1, height, width)[:, :classes]

    log_p = logits.log_softmax(1)
    weighted = truth * class_weights[:, None, None]
    cross_entropy = -(weighted * log_p).sum() / weighted.sum().clamp(min=1)
    p = log_p.exp()
    actual = truth.sum((0, 2, 3))
    hits = (p * truth).sum((0, 2, 3))
    union = actual + (p * truth.sum(1, keepdim=True)).sum((0, 2, 3)) - hits
    present = actual > 0
    soft_iou = (hits / union.clamp(min=1))[present].sum() / present.sum().clamp(min=1)
    return cross_entropy + 1 - soft_iou


@torch.no_grad()
def _validate(network: nn.Module, val: Examples, device: torch.device) -> float:
    classes = len(val.frequency)
    counts = np.zeros((classes, classes + 1), np.int64)
    for index in range(len(val)):
        features, labels = val.plain(index)
        logits = network.eval()(torch.from_numpy(features)[None].to(device))
        scores = functional.interpolate(logits, labels.shape, mode="bilinear")[0]
        counts += confusion(labels, scores.max(0).indices.byte().cpu().numpy(), classes)
    return mean_iou(counts)
