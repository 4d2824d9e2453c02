"""The processes that train together: one, or those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from timm.layers.norm_act import convert_sync_batchnorm
from torch import Tensor, distributed, nn

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.host import Device

_PATIENCE = timedelta(hours=2)  # The others wait while the first one validates.


@dataclass(frozen=True)
class Distributed:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """Only the leader validates, writes and prints."""
        return self.rank == 0

    @property
    def reading_threads(self) -> int:
        cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(max(cores - 1, 1), 12)

    def places(self, batch: int) -> range:
        """This process's examples of each batch."""
        if batch % self.size:
            raise SetupError(
                f"a batch of {batch} cannot be shared among {self.size} processes; "
                f"pass --batch with a multiple of {self.size}"
            )
        return range(self.rank, batch, self.size)

    def share(self, module: nn.Module) -> nn.Module:
        """The module with its gradients averaged over the team."""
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


def with_shared_norms(module: nn.Module) -> nn.Module:
    """Batch norms that span the GPUs. torch's own conversion drops the activations in timm's."""
    converted: nn.Module = convert_sync_batchnorm(module)  # type: ignore[no-untyped-call]
    return converted


@contextmanager
def joined(wanted: Device) -> Iterator[Distributed]:
    team = Distributed(
        int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)), _device(wanted)
    )
    if team.size == 1:
        yield team
        return
    backend = "nccl" if team.device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield team
    finally:
        distributed.destroy_process_group()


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
