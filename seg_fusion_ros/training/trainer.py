"""The optimisation loop, on one process or on several, with its loss and its learning rate."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import torch
from numpy.typing import NDArray
from timm.layers.norm_act import convert_sync_batchnorm
from torch import Tensor, distributed, nn
from torch.nn import functional

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import Input
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.host import Device
from seg_fusion_ros.metrics import UNKNOWN, confusion, mean_iou
from seg_fusion_ros.networks.network import Network
from seg_fusion_ros.training.batches import Example, Examples, TrainingFrames
from seg_fusion_ros.training.output_dir import HistoryEntry, OutputDir, Tensors, TrainState
from seg_fusion_ros.training.recipe import LossSettings, OptimiserSettings, Recipe

_TIMEOUT = timedelta(hours=2)  # The others wait while the first one validates.


@dataclass(frozen=True)
class Distributed:
    """This process among those that train together."""

    rank: int
    size: int
    device: torch.device

    @property
    def is_main(self) -> bool:
        """Only the main process validates, writes and prints."""
        return self.rank == 0

    @property
    def reading_threads(self) -> int:
        cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(max(cores - 1, 1), 12)

    def batch_positions(self, batch: int) -> range:
        """This process's examples of each batch."""
        if batch % self.size:
            raise SetupError(
                f"a batch of {batch} cannot be shared among {self.size} processes; "
                f"pass --batch with a multiple of {self.size}"
            )
        return range(self.rank, batch, self.size)

    def wrap(self, module: nn.Module) -> nn.Module:
        """The module with its gradients averaged over the processes."""
        if self.size == 1:
            return module
        if self.device.type == "cuda":
            module = with_shared_norms(module)
        return nn.parallel.DistributedDataParallel(module)

    def mean(self, value: Tensor) -> float:
        total = value.detach().float().clone()
        if self.size > 1:
            distributed.all_reduce(total)
        return total.item() / self.size


class SegmentationLoss:
    """Weighted cross-entropy (Zhang et al. 2021, equation 13) over its weights, plus soft IoU."""

    def __init__(self, settings: LossSettings, frequency: NDArray[np.float64]) -> None:
        self._soft_iou = settings.soft_iou
        self._weights = torch.tensor(np.log(1.02 + frequency) ** -settings.class_weight_power)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(N, K, h, w) and (N, H, W)."""
        log_p = logits.float().log_softmax(1)
        truth = _pixels_by_cell(labels, log_p)
        weighted = truth * self._weights.to(log_p)[:, None, None]
        loss = -(weighted * log_p).sum() / weighted.sum().clamp(min=1e-6)
        if self._soft_iou:
            loss = loss + self._soft_iou * (1 - _soft_iou(log_p.exp(), truth))
        return loss


class Trainer:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        specs: Sequence[Input],
        processes: Distributed,
        state: TrainState,
    ) -> None:
        self.state = state
        self.best: dict[str, Tensor] = {}
        """The weights that did best on `val`. Only the main process has them."""
        self.precision = _precision(recipe, processes.device)
        self._recipe, self.specs, self.processes = recipe, specs, processes
        self._network = network
        network.to(processes.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._wrapped = processes.wrap(_Supervised(network))
        self._optimiser = _make_optimiser(network, recipe.optimiser)
        self._scaler = torch.GradScaler(
            processes.device.type, enabled=self.precision == torch.float16
        )

    def fit(
        self, train: TrainingFrames, val: TrainingFrames | None, pool: Executor
    ) -> Iterator[HistoryEntry]:
        """Takes the steps that the history lacks. The run can be saved after each.

        Without `val`, the last weights count as the best.
        """
        recipe, history = self._recipe, self.state.history
        examples = Examples(train, self.specs, recipe)
        loss = SegmentationLoss(recipe.loss, train.frequency)
        count = recipe.validations
        validate_at = {math.ceil(examples.steps * part / count) for part in range(1, count + 1)}
        origin_s = time.monotonic() - (history[-1].seconds if history else 0.0)
        for batch in examples.batches(
            len(history), self.processes.batch_positions(recipe.batch), pool
        ):
            rate, step = rate_at(len(history), recipe, len(train)), len(history) + 1
            total, own = self._train_step(batch, loss, rate, step)
            miou = None
            if val and step in validate_at and self.processes.is_main:
                miou = self._validate(val)
            seconds = round(time.monotonic() - origin_s, 2)
            history.append(
                HistoryEntry(
                    step=step, rate=rate, loss=total, own_loss=own, seconds=seconds, val_miou=miou
                )
            )
            if self.state.best is history[-1] or (not val and step == examples.steps):
                weights = self._network.state_dict()
                self.best = {key: value.to("cpu", copy=True) for key, value in weights.items()}
            yield history[-1]

    def save(self, output: OutputDir) -> None:
        self.state.scaler = self._scaler.state_dict()
        tensors = {f"network/{key}": value for key, value in self._network.state_dict().items()}
        tensors |= {f"best/{key}": value for key, value in self.best.items()}
        for number, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}.{key}": value for key, value in moments.items()}
        output.write_checkpoint(self.state, tensors)

    def restore(self, tensors: Tensors) -> None:
        """From the tensors that `save` stored."""
        groups: defaultdict[str, Tensors] = defaultdict(dict)
        for name, value in tensors.items():
            group, _, key = name.partition("/")
            groups[group][key] = value.clone()
        self._network.load_state_dict(groups["network"])
        self.best = groups["best"]
        moments: defaultdict[int, Tensors] = defaultdict(dict)
        parameters = [one for group in self._optimiser.param_groups for one in group["params"]]
        for name, value in groups["optimiser"].items():
            number, _, key = name.partition(".")
            # In the parameter's memory format, which the file does not keep.
            like = torch.empty_like(parameters[int(number)]) if value.ndim else value
            moments[int(number)][key] = like.copy_(value)
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        if self.state.scaler:
            self._scaler.load_state_dict(self.state.scaler)

    def _train_step(
        self, batch: Example, loss: SegmentationLoss, rate: float, step: int
    ) -> tuple[float, float]:
        """One step. Returns the whole loss, and the network's own part of it."""
        processes = self.processes
        # Dropout then draws the same, whether or not the run was interrupted.
        torch.manual_seed(hash((self._recipe.seed, step, processes.rank)) % 2**32)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["share"]
        features = [torch.from_numpy(array).to(processes.device) for array in batch.features]
        features = [one.contiguous(memory_format=torch.channels_last) for one in features]
        with torch.autocast(processes.device.type, self.precision, self.precision != torch.float32):
            logits, own = self._wrapped.train()(*features)
        total = loss(logits, torch.from_numpy(batch.labels).to(processes.device)) + own
        self._optimiser.zero_grad()
        self._scaler.scale(total).backward()
        if not math.isfinite(mean := processes.mean(total)):
            raise SetupError(
                f"training diverged at step {step}; lower the rate, as with "
                f"--set optimiser.rate={self._recipe.optimiser.rate / 10:g} --force"
            )
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return mean, processes.mean(own)

    @torch.no_grad()
    def _validate(self, val: TrainingFrames) -> float:
        """In float32, as the export will run."""
        classes = val.pixels.shape[1]
        counts = np.zeros((classes, classes + 1), np.int64)
        for frame in (val[index] for index in range(len(val))):
            inputs = map(preprocess, frame.images, self.specs)
            features = [
                torch.from_numpy(one.features)[None].to(self.processes.device) for one in inputs
            ]
            logits = self._network.eval()(*features)
            scores = functional.interpolate(logits, frame.labels.shape, mode="bilinear")[0]
            counts += confusion(frame.labels, scores.max(0).indices.byte().cpu().numpy(), classes)
        return mean_iou(counts)


def with_shared_norms(module: nn.Module) -> nn.Module:
    """Batch norms that span the GPUs. torch's own conversion drops the activations in timm's."""
    converted: nn.Module = convert_sync_batchnorm(module)  # type: ignore[no-untyped-call]
    return converted


@contextmanager
def join_processes(device: Device) -> Iterator[Distributed]:
    """Joins the others that torchrun started, if there are any."""
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    processes = Distributed(rank, size, _device(device))
    with ExitStack() as stack:
        if size > 1:
            backend = "nccl" if processes.device.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=_TIMEOUT)
            stack.callback(distributed.destroy_process_group)
        yield processes


class _Supervised(nn.Module):
    """DistributedDataParallel follows only what passes through `forward`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *features: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.supervised(*features)


def rate_at(step: int, recipe: Recipe, frames: int) -> float:
    """The learning rate after `step` finished steps."""
    schedule, done = recipe.schedule, step / recipe.steps_for(frames)
    rate = recipe.optimiser.rate
    if schedule.warm_up:
        rate *= min(0.1 + done / schedule.warm_up, 1)
    if schedule.kind == "exponential":
        return rate * schedule.decay ** (step * recipe.batch // frames)
    return rate * (1 + math.cos(math.pi * done)) / 2


def _device(wanted: Device) -> torch.device:
    gpus, number = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
    if wanted == "cpu" or (wanted == "auto" and not gpus):
        return torch.device("cpu")
    if number >= gpus:
        raise SetupError(
            f"training needs {number + 1} GPUs here, and torch finds {gpus}; "
            "start fewer processes, or pass --device cpu"
        )
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def _precision(recipe: Recipe, device: torch.device) -> torch.dtype:
    """Half precision is slower than float32 on most CPUs."""
    name: str = recipe.precision
    if name == "auto" and device.type == "cuda":
        name = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    dtype: torch.dtype = getattr(torch, "float32" if name == "auto" else name)
    return dtype


def _pixels_by_cell(labels: Tensor, like: Tensor) -> Tensor:
    """(N, K, h, w) counts. They keep an edge's place in a cell, without upsampling the logits."""
    count, classes, height, width = like.shape
    rows = torch.arange(labels.shape[1], device=labels.device) * height // labels.shape[1]
    columns = torch.arange(labels.shape[2], device=labels.device) * width // labels.shape[2]
    cells = (rows[:, None] * width + columns).flatten().expand(count, -1)
    ids = torch.where(labels == UNKNOWN, classes, labels.long()).flatten(1)
    pixels = like.new_zeros(count, (classes + 1) * height * width)
    pixels.scatter_add_(1, ids * height * width + cells, like.new_ones(ids.shape))
    return pixels.view(count, classes + 1, height, width)[:, :classes]


def _soft_iou(p: Tensor, truth: Tensor) -> Tensor:
    actual = truth.sum((0, 2, 3))
    hits = (p * truth).sum((0, 2, 3))
    union = actual + (p * truth.sum(1, keepdim=True)).sum((0, 2, 3)) - hits
    present = actual > 0
    return (hits / union.clamp(min=1))[present].sum() / present.sum().clamp(min=1)


def _make_optimiser(network: nn.Module, settings: OptimiserSettings) -> torch.optim.Optimizer:
    """Each group's `share` is its part of the rate. Biases and norms do not decay."""
    kinds: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            share = settings.backbone_share if name.startswith("backbone.") else 1.0
            kinds.setdefault((share, settings.weight_decay * (parameter.ndim > 1)), []).append(
                parameter
            )
    groups = [{"params": p, "share": s, "weight_decay": decay} for (s, decay), p in kinds.items()]
    if settings.kind == "sgd":
        return torch.optim.SGD(groups, settings.rate, settings.momentum, foreach=True)
    if settings.kind == "rmsprop":
        return torch.optim.RMSprop(groups, settings.rate, settings.momentum, foreach=True)
    return torch.optim.AdamW(groups, settings.rate, (settings.momentum, 0.999), foreach=True)
