"""What an evaluation compares: each expert, each method, and `auto` with experts missing."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.evaluation.replay import Setup
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.tensor import PROBABILITY, from_probabilities, has_evidence
from seg_fusion_ros.fusion.job import Job
from seg_fusion_ros.fusion.joint import subsets_of
from seg_fusion_ros.fusion.methods import AUTO, AVERAGE, METHODS
from seg_fusion_ros.fusion.partial import as_distribution, own_softmax
from seg_fusion_ros.fusion.variance import supply_problem
from seg_fusion_ros.rig import Rig


@dataclass(frozen=True)
class Variant:
    name: str
    kind: Literal["expert", "method", "subset"]
    setup: Setup
    """The fusion node whose frames it takes."""
    adapt: Callable[[Job], Job] | None = None
    """Replaces that node's way of fusing them."""


def variants(rig: Rig, experts: Sequence[str], own_methods: Sequence[str] = ()) -> list[Variant]:
    """Each method takes part that these experts can serve."""
    if clash := set(experts) & set(METHODS):
        raise SetupError(f"the expert '{clash.pop()}' has a method's name; rename it in the rig")
    everyone, cards = tuple(experts), [rig.card_of(name) for name in experts]
    found = [Variant(name, "expert", Setup(AUTO, (name,)), _own_softmax) for name in experts]
    methods = [name for name in METHODS if not supply_problem(name, cards)]
    found += [Variant(name, "method", Setup(name, everyone)) for name in methods]
    for spec in dict.fromkeys(own_methods):
        if (name := spec.strip().lower()) not in METHODS:
            found.append(Variant(spec, "method", Setup(AVERAGE, everyone), _OwnMethod(spec)))
        elif problem := supply_problem(name, cards):
            raise SetupError(f"--method {name}: none of these experts {problem}")
    for subset in subsets_of(len(experts))[:-1]:
        names = tuple(experts[index] for index in subset)
        found.append(Variant(subset_name(names), "subset", Setup(AUTO, names)))
    return found


def subset_name(experts: Sequence[str]) -> str:
    return f"{AUTO} with {'+'.join(experts)}"


def _own_softmax(job: Job) -> Job:
    return replace(job, rule_set=own_softmax(job.rule_set.mappings[0]))


class _OwnMethod:
    """A user's function from {expert: (h, w, K) probabilities} to (h, w, K) probabilities."""

    def __init__(self, spec: str) -> None:
        self._spec = spec
        module, _, function = spec.rpartition(":")
        if not module or not function:
            raise self._error("write it as module:function or file.py:function")
        sys.path.append(str(Path.cwd()))
        try:
            if module.endswith(".py"):
                names = runpy.run_path(module)
            else:
                names = vars(importlib.import_module(module))
        except Exception as error:
            raise self._error(f"cannot be imported: {_describe(error)}") from error
        if not callable(names.get(function)):
            raise self._error(f"{module} has no function '{function}'")
        self._function: Callable[..., Any] = names[function]

    def __call__(self, job: Job) -> Job:
        tensors = list(map(as_distribution, job.tensors(), job.rule_set.mappings))
        evidence = [has_evidence(tensor)[:, :, None] for tensor in tensors]
        arguments = {
            name: PROBABILITY.take(tensor) * valid
            for name, tensor, valid in zip(job.experts, tensors, evidence, strict=True)
        }
        try:
            fused = np.asarray(self._function(arguments), np.float64)
        except Exception as error:
            raise self._error(f"raised {_describe(error)}") from error
        if fused.shape != tensors[0].shape:
            raise self._error(f"returned shape {fused.shape}, not {tensors[0].shape}")
        fused = np.where(np.any(evidence, axis=0), fused, 0)
        if not (np.isfinite(fused).all() and fused.min() >= 0):
            raise self._error("returned NaN, infinity or a negative value; return probabilities")
        tensor = from_probabilities(fused / np.maximum(fused.sum(axis=2, keepdims=True), 1e-300))
        return replace(
            job,
            inputs=(replace(job.inputs[0], tensor=tensor),),
            registration=replace(job.registration, pairs=(None,)),
            rule_set=own_softmax(ClassMapping.whole(tensor.shape[2])),
        )

    def _error(self, cause: str) -> SetupError:
        return SetupError(f"--method {self._spec}: {cause}")


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if frame.filename.startswith("<") else f" ({frame.filename}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{place}"
