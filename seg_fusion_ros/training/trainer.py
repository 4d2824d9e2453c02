"""The optimisation loop."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import Input
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.metrics import confusion, mean_iou
from seg_fusion_ros.networks.network import Network
from seg_fusion_ros.training.checkpoint import Checkpoint, Step, TrainState
from seg_fusion_ros.training.examples import Example, Examples
from seg_fusion_ros.training.frames import TrainingFrames
from seg_fusion_ros.training.loss import SegmentationLoss
from seg_fusion_ros.training.optimisation import make_optimiser, rate_at
from seg_fusion_ros.training.recipe import Recipe
from seg_fusion_ros.training.team import Distributed


class _Supervised(nn.Module):
    """DistributedDataParallel follows only what passes through `forward`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *features: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.supervised(*features)


class Trainer:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        specs: Sequence[Input],
        team: Distributed,
        ledger: TrainState,
    ) -> None:
        self.ledger = ledger
        self.best: dict[str, Tensor] = {}
        """The weights that did best on `val`. Only the leader has them."""
        self.precision = _precision(recipe, team.device)
        self._recipe, self._specs, self._team = recipe, specs, team
        self._network = network
        network.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._shared = team.share(_Supervised(network))
        self._optimiser = make_optimiser(network, recipe.optimiser)
        self._scaler = torch.GradScaler(team.device.type, enabled=self.precision == torch.float16)

    def fit(
        self, train: TrainingFrames, val: TrainingFrames | None, pool: Executor
    ) -> Iterator[Step]:
        """Takes the steps that the ledger lacks. The run can be saved after each.

        Without `val`, the last weights count as the best.
        """
        recipe, history = self._recipe, self.ledger.history
        examples = Examples(train, self._specs, recipe)
        loss = SegmentationLoss(recipe.loss, train.frequency)
        count = recipe.validations
        validate_at = {math.ceil(examples.steps * part / count) for part in range(1, count + 1)}
        origin_s = time.monotonic() - (history[-1].seconds if history else 0.0)
        for batch in examples.batches(len(history), self._team.places(recipe.batch), pool):
            rate, step = rate_at(len(history), recipe, len(train)), len(history) + 1
            total, own = self._learn(batch, loss, rate, step)
            miou = self._validate(val) if val and step in validate_at and self._team.leads else None
            seconds = round(time.monotonic() - origin_s, 2)
            history.append(
                Step(step=step, rate=rate, loss=total, own_loss=own, seconds=seconds, val_miou=miou)
            )
            if self.ledger.best is history[-1] or (not val and step == examples.steps):
                weights = self._network.state_dict()
                self.best = {key: value.to("cpu", copy=True) for key, value in weights.items()}
            yield history[-1]

    def save(self, checkpoint: Checkpoint) -> None:
        self.ledger.scaler = self._scaler.state_dict()
        moments = {
            f"{number}.{key}": value
            for number, state in self._optimiser.state_dict()["state"].items()
            for key, value in state.items()
        }
        groups = {"network": self._network.state_dict(), "optimiser": moments, "best": self.best}
        checkpoint.write(self.ledger, groups)

    def restore(self, checkpoint: Checkpoint) -> None:
        self._network.load_state_dict(checkpoint.group("network"))
        self.best = checkpoint.group("best")
        state: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
        parameters = [one for group in self._optimiser.param_groups for one in group["params"]]
        for name, value in checkpoint.group("optimiser").items():
            number, _, key = name.partition(".")
            # In the parameter's memory format, which the file does not keep.
            like = torch.empty_like(parameters[int(number)]) if value.ndim else value
            state[int(number)][key] = like.copy_(value)
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
        if self.ledger.scaler:
            self._scaler.load_state_dict(self.ledger.scaler)

    def _learn(
        self, batch: Example, loss: SegmentationLoss, rate: float, step: int
    ) -> tuple[float, float]:
        """One step. Returns the whole loss, and the network's own part of it."""
        team = self._team
        # Dropout then draws the same, whether or not the run was interrupted.
        torch.manual_seed(hash((self._recipe.seed, step, team.rank)) % 2**32)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["share"]
        features = [torch.from_numpy(array).to(team.device) for array in batch.features]
        features = [one.contiguous(memory_format=torch.channels_last) for one in features]
        with torch.autocast(team.device.type, self.precision, self.precision != torch.float32):
            logits, own = self._shared.train()(*features)
        total = loss(logits, torch.from_numpy(batch.labels).to(team.device)) + own
        self._optimiser.zero_grad()
        self._scaler.scale(total).backward()
        if not math.isfinite(mean := team.mean(total)):
            raise SetupError(
                f"training diverged at step {step}; lower the rate, as with "
                f"--set optimiser.rate={self._recipe.optimiser.rate / 10:g} --force"
            )
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return mean, team.mean(own)

    @torch.no_grad()
    def _validate(self, val: TrainingFrames) -> float:
        """In float32, as the export will run."""
        classes = val.pixels.shape[1]
        counts = np.zeros((classes, classes + 1), np.int64)
        for frame in (val[index] for index in range(len(val))):
            inputs = map(preprocess, frame.images, self._specs)
            features = [
                torch.from_numpy(one.features)[None].to(self._team.device) for one in inputs
            ]
            logits = self._network.eval()(*features)
            scores = functional.interpolate(logits, frame.labels.shape, mode="bilinear")[0]
            counts += confusion(frame.labels, scores.max(0).indices.byte().cpu().numpy(), classes)
        return mean_iou(counts)


def _precision(recipe: Recipe, device: torch.device) -> torch.dtype:
    """Half precision is slower than float32 on most CPUs."""
    name: str = recipe.precision
    if name == "auto" and device.type == "cuda":
        name = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    dtype: torch.dtype = getattr(torch, "float32" if name == "auto" else name)
    return dtype
