"""Fusion in torch, for CUDA. It runs on the CPU too, which is how it is tested without a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT, Tensor
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence
from seg_fusion_ros.fusion.methods.rule import Factors, Feature, Rule, Rules, members_of
from seg_fusion_ros.fusion.sampling import nearest_cells
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size


class TorchKernel:
    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self.device = f"cuda ({torch.cuda.get_device_name()})" if device == "cuda" else device

    @torch.inference_mode()
    def fuse(
        self, tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
    ) -> LabelsAndConfidence:
        stack = torch.from_numpy(np.stack(tensors)).to(self._device)
        scale = None if factors is None else torch.from_numpy(factors).to(self._device)
        bits = 1 << torch.arange(len(stack), device=self._device)
        subsets = ((stack.amax(dim=3) > 0) * bits[:, None, None]).sum(dim=0)
        log_p, p = torch.zeros((2, *stack.shape[1:]), device=self._device)
        for subset in torch.bincount(subsets.flatten())[1:].nonzero().flatten().add(1).tolist():
            members, chosen = members_of(subset), subsets == subset
            rule = rules(members)
            own = [1.0 if scale is None else scale[i][chosen][:, None] for i in members]
            log_p[chosen] = fused = self._apply(rule, [stack[i][chosen] for i in members], own)
            if rule.confidence_bias is not None:
                fused = fused + fused.new_tensor(rule.confidence_bias)
            p[chosen] = fused.softmax(dim=1)
        pixels = self._upsample(log_p.permute(2, 0, 1), p.permute(2, 0, 1), subsets > 0, size)
        labels, confidence = pixels.cpu().numpy()
        return labels, confidence

    def _apply(
        self, rule: Rule, outputs: list[torch.Tensor], factors: Sequence[torch.Tensor | float]
    ) -> torch.Tensor:
        """(cells, K) log-probabilities from one (cells, K) output per expert."""
        tables = torch.as_tensor(rule.weights, dtype=torch.float32, device=self._device)
        total = torch.as_tensor(rule.bias, dtype=torch.float32, device=self._device)
        mixed = torch.zeros_like(total)
        for output, feature, weights, factor in zip(
            outputs, rule.features, tables, factors, strict=True
        ):
            log_p = output.float() / -STEPS_PER_NAT
            if feature == Feature.VOTE:
                total = total + weights[log_p.argmax(dim=1)]
            elif feature == Feature.LOG_PROBABILITY:
                total = total + log_p @ weights
            else:
                mixed = mixed + factor * (log_p.exp() @ weights)
        total = total + mixed.log() if rule.mixture else total
        return (total / rule.temperature).log_softmax(dim=1)

    def _upsample(
        self, log_p: torch.Tensor, p: torch.Tensor, valid: torch.Tensor, size: Size
    ) -> torch.Tensor:
        """(2, H, W) labels and confidence from two (K, h, w), which are zero where not valid."""

        def stretch(planes: torch.Tensor) -> torch.Tensor:
            stretched: torch.Tensor = functional.interpolate(
                planes[None], size[::-1], mode="bilinear"
            )
            return stretched[0]

        labels = stretch(log_p).argmax(dim=0, keepdim=True)
        support = stretch(valid[None].float()).clamp(min=1e-9)
        confidence = (255 * stretch(p).gather(0, labels) / support).round()
        rows = torch.as_tensor(nearest_cells(valid.shape[0], size[1]), device=self._device)
        columns = torch.as_tensor(nearest_cells(valid.shape[1], size[0]), device=self._device)
        known = valid[rows][:, columns]
        return torch.cat([labels.where(known, UNKNOWN).byte(), confidence.where(known, 0).byte()])
