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
from seg_fusion_ros.experts.tensor import PROBABILITY, Tensor, from_probabilities, has_evidence
from seg_fusion_ros.fusion.job import Job
from seg_fusion_ros.fusion.joint import subsets_of
from seg_fusion_ros.fusion.methods import (
    AUTO,
    AVERAGE,
    METHOD_NAMES,
    SUPPLY_VARIANCE,
    VARIANCE,
)
from seg_fusion_ros.fusion.methods.partial import at_its_word
from seg_fusion_ros.fusion.rules import RuleSet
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
    """`variance` takes part if an expert can supply it."""
    if clash := set(experts) & set(METHOD_NAMES):
        raise SetupError(f"the expert '{clash.pop()}' has a method's name; rename it in the rig")
    everyone = tuple(experts)
    found = [Variant(name, "expert", Setup(AUTO, (name,)), _at_its_word) for name in experts]
    sampled = any(rig.card_of(name).dropout for name in experts)
    if not sampled and VARIANCE in (spec.strip().lower() for spec in own_methods):
        raise SetupError(f"--method {VARIANCE}: none of these experts {SUPPLY_VARIANCE}")
    methods = [name for name in METHOD_NAMES if sampled or name != VARIANCE]
    found += [Variant(name, "method", Setup(name, everyone)) for name in methods]
    for spec in dict.fromkeys(own_methods):
        if spec.strip().lower() not in METHOD_NAMES:
            found.append(Variant(spec, "method", Setup(AVERAGE, everyone), _OwnMethod(spec)))
    for subset in subsets_of(len(experts))[:-1]:
        names = tuple(experts[index] for index in subset)
        found.append(Variant(subset_name(names), "subset", Setup(AUTO, names)))
    return found


def subset_name(experts: Sequence[str]) -> str:
    return f"{AUTO} with {'+'.join(experts)}"


def _at_its_word(job: Job) -> Job:
    """The one tensor's own labels and softmax."""
    limits = job.recipe.limits[0]
    rule = at_its_word(limits or ClassMapping.whole(job.answers[0].tensor.shape[2]))
    return replace(job, recipe=RuleSet(AVERAGE, AVERAGE, "", lambda _: rule, (limits,)))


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
        tensors = [
            _in_proportion(tensor, mapping) if mapping else tensor
            for tensor, mapping in zip(job.tensors(), job.recipe.limits, strict=True)
        ]
        evidence = [has_evidence(tensor)[:, :, None] for tensor in tensors]
        arguments = {
            answer.expert: PROBABILITY.take(tensor) * valid
            for answer, tensor, valid in zip(job.answers, tensors, evidence, strict=True)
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
        answers, done = (
            (replace(job.answers[0], tensor=tensor),),
            replace(job.registration, pairs=(None,)),
        )
        recipe = replace(job.recipe, limits=(None,))
        return _at_its_word(replace(job, answers=answers, registration=done, recipe=recipe))

    def _error(self, cause: str) -> SetupError:
        return SetupError(f"--method {self._spec}: {cause}")


def _in_proportion(tensor: Tensor, mapping: ClassMapping) -> Tensor:
    """A distribution in which the classes that the expert cannot tell apart are level."""
    p = PROBABILITY[mapping.levelled(tensor)]
    return from_probabilities(p * (has_evidence(tensor) / p.sum(axis=-1))[..., None])


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if frame.filename.startswith("<") else f" ({frame.filename}, line {frame.lineno})"
    return f"{type(error).__name__}: {error}{place}"
