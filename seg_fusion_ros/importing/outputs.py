"""Turns whatever a graph gives into one map of scores for each class, by running a sample."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.classes import is_catch_all
from seg_fusion_ros.experts.runtime import BYTES, INPUT_TYPES, as_input, open_session
from seg_fusion_ros.importing.facts import SIGMOID_LOGITS, Facts
from seg_fusion_ros.importing.graph import (
    deciding_node,
    ending_in,
    has_instances,
    ints,
    merge_instances,
    metadata_of,
    producing_node,
    with_background,
)
from seg_fusion_ros.importing.model_files import CONFIG, GRAPH, describe_tensors
from seg_fusion_ros.sensors.image import Size

BACKGROUND = "background"
_FLOATS = INPUT_TYPES.keys() - {BYTES}
_NO_CLASS_LOGIT, _NO_CLASS_SHARE = -3.0, 0.1
_NO_SCORES = "fusing needs scores for each class and pixel; export the model with its logits"


class _ScoreLayout(NamedTuple):
    order: str
    classes: int
    height: int
    width: int


def learn_output_name(model: onnx.ModelProto, session: Any, place: str, facts: Facts) -> None:
    outputs, metadata = session.get_outputs(), metadata_of(model)
    shapes: dict[str, list[Any]] = {o.name: o.shape if o.type in _FLOATS else [] for o in outputs}
    if has_instances(shapes, metadata):
        facts.learn(GRAPH, model="instances, merged by class")
        return
    if metadata.get("task") in ("detect", "classify", "pose", "obb", "depth"):
        raise FileError(f"{place}: its task is '{metadata['task']}'; use a segmentation model")
    class_ids = [o.name for o in outputs if deciding_node(model, o.name)]
    floats = [o for o in outputs if o.type in _FLOATS and o.name not in class_ids]
    maps = [o.name for o in floats if len(o.shape) in (0, 4)]
    usable = [*maps, *class_ids, *(o.name for o in floats if o.name not in maps)]
    if not usable:
        raise FileError(f"{place}: gives {describe_tensors(outputs)}, but {_NO_SCORES}")
    # One channel beside class ids is their confidence, so the ids rank before such a map.
    multi_channel = [o.name for o in floats if o.name in maps and 1 not in o.shape[1:]]
    best = multi_channel or class_ids or maps or usable
    usual = best if len(best) == 1 else [name for name in best if name in ("out", "logits")]
    if len(usual) == 1:
        facts.learn(GRAPH, output_name=usual[0])
    name = facts.need("output_name", f"--output-name {' or '.join(best)}")
    if name is not None and name not in usable:
        raise FileError(
            f"--output-name: {place} has no scores '{name}'; choose {' or '.join(best)}"
        )


class OutputAdapter:
    """Edits `model` until a node can read it, and adds to `facts` how to read it."""

    def __init__(
        self, model: onnx.ModelProto, features: NDArray[np.float32], place: str, facts: Facts
    ) -> None:
        """`features` is a (C, H, W) input."""
        self.model, self._place, self._facts = model, place, facts
        nchw = facts.values["layout"] == "nchw"
        self._batch = features[None] if nchw else np.moveaxis(features, 0, -1)[None]
        self._size: Size = features.shape[2], features.shape[1]
        self.output_name: str = facts.values.get("output_name", "")
        if "model" in facts.values:  # `learn_output_name` found instances.
            self._merge_instances()
        activation, decided_by = self._undo_decision()
        scores = self._scores()
        self.width = scores.shape[2]
        """The width of its scores."""
        self._interpret(scores, activation, decided_by)

    def _run(self, names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        session = open_session(self.model.SerializeToString(), self._place)
        entry, names = session.get_inputs()[0], names or [o.name for o in session.get_outputs()]
        try:
            outputs = session.run(names, {entry.name: as_input(self._batch, entry.type)})
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            raise FileError(
                f"{self._place}: fails on an input of {self._batch.shape}: {brief(error)}"
            ) from error
        return {name: np.asarray(output) for name, output in zip(names, outputs, strict=True)}

    def _edit(self, model: onnx.ModelProto) -> None:
        self.model, self.output_name = model, model.graph.output[0].name

    def _merge_instances(self) -> None:
        shapes = {name: output.shape for name, output in self._run().items()}
        count = len(self._facts.values["classes"])
        model, has_background = merge_instances(self.model, shapes, count, self._size, self._place)
        self._edit(model)
        self._facts.enforce("merging its instances", "output", "probabilities")
        if has_background:
            self._add_background_class(count)

    def _undo_decision(self) -> tuple[str, str]:
        """Returns the operator that made the scores, and any that made class ids of them."""
        name, decided_by = self.output_name, ""
        while decided := deciding_node(
            self.model, name
        ):  # The graph has loaded, so it has no cycle.
            name, decided_by = decided.input[0], decided_by or decided.op_type
        step = producing_node(self.model, name)
        if decided_by:
            self._edit(ending_in(self.model, "y = Identity(x)", x=name))
            self._facts.learn(GRAPH, scores=f"taken from before its {decided_by}")
        return step.op_type if step else "", decided_by

    def _scores(self) -> NDArray[np.float32]:
        """The sample's (K, h, w) scores. A flat output is reshaped in the graph too."""
        place, facts = self._place, self._facts
        (output,) = self._run([self.output_name]).values()
        if not np.isfinite(output).all():
            raise FileError(
                f"{place}: gives NaN or infinity for the sample; check the export and --std"
            )
        names, aspect = facts.values["classes"], self._size[0] / self._size[1]
        layouts = _layouts_of(output.shape, aspect, facts.values["layout"] == "nhwc")
        if not layouts:
            raise FileError(f"{place}: gives the shape {output.shape}, but {_NO_SCORES}")
        if layouts[0].classes == 1 and output.max() > 1 and (output == np.rint(output)).all():
            raise FileError(f"{place}: gives class ids from no ArgMax at its end, but {_NO_SCORES}")
        # The model may lack a channel for the catch-all, and one channel may serve two classes.
        counts = [len(names), len(names) - any(map(is_catch_all, names))]
        if len(names) == 2:
            counts.append(1)
        fitting = [one for count in counts for one in layouts if one.classes == count]
        if not fitting:
            raise self._class_count_error(layouts[0].classes, output.shape)
        layout, count, height, width = fitting[0]
        shape = (1, count, height, width) if layout == "nchw" else (1, height, width, count)
        if output.shape != shape:
            steps = f"{ints('sides', *shape)} y = Reshape(x, sides)"
            self._edit(ending_in(self.model, steps, x=self.output_name))
        facts.learn("the sample", output_layout=layout)
        scores = np.asarray(output.reshape(shape)[0], np.float32)
        return scores if layout == "nchw" else np.moveaxis(scores, -1, 0)

    def _class_count_error(self, count: int, shape: tuple[int, ...], more: str = "") -> FileError:
        return FileError(
            f"{self._place}: gives {count} classes in the shape {shape}, but "
            f"{self._facts.origins['classes']} names {len(self._facts.values['classes'])}; give "
            f"one name for each with --classes{more}"
        )

    def _interpret(self, scores: NDArray[np.float32], activation: str, decided_by: str) -> None:
        """Finds out whether they are logits or probabilities, and adds any missing background."""
        facts, names = self._facts, self._facts.values["classes"]
        is_sigmoid = activation in ("Sigmoid", "HardSigmoid") or decided_by.startswith("Greater")
        is_exclusive = activation == "Softmax" or decided_by in ("ArgMax", "TopK")
        is_bounded = scores.min() >= 0 and scores.max() <= 1.001
        sums_to_1 = is_bounded and not is_sigmoid and np.allclose(scores.sum(axis=0), 1, atol=0.02)
        lacks_catch_all = len(scores) < len(names) or not any(map(is_catch_all, names))
        may_need_background = lacks_catch_all and len(scores) > 1 and not is_exclusive

        if not is_bounded and facts.values.get("output") == "probabilities":
            raise FileError(
                f"--output: {self._place} gives values outside 0 to 1, so they are logits"
            )
        if is_sigmoid:
            facts.learn(GRAPH, output="probabilities" if is_bounded else SIGMOID_LOGITS)
        elif is_bounded and (sums_to_1 or len(scores) == 1 or activation == "Softmax"):
            facts.learn("the sample", output="probabilities")
        elif is_bounded:
            question = "its scores are 0 to 1, but do not sum to 1"
            facts.need("output", f"--output logits or probabilities: {question}")
        elif may_need_background and self._shows_no_class(scores):
            facts.need(
                "output",
                f"--output logits if it was trained with a softmax, or {SIGMOID_LOGITS} if with "
                "one sigmoid per class: in parts of the sample, all its scores are far below 0",
            )
        else:
            facts.learn("the sample", output="logits")
        facts.raise_if_missing(self._place)

        kind = facts.values["output"]
        are_independent = kind == SIGMOID_LOGITS or (kind == "probabilities" and not sums_to_1)
        if may_need_background and are_independent:
            self._derive_background(kind, len(scores))
        elif len(names) == 1:
            self._add_background_class(1)
        elif 1 < len(scores) < len(names):
            fix = (
                "" if is_bounded else f", or with one sigmoid per class, --output {SIGMOID_LOGITS}"
            )
            raise self._class_count_error(len(scores), (1, *scores.shape), fix)
        if facts.values["output"] == SIGMOID_LOGITS:
            facts.values["output"] = "logits"

    def _shows_no_class(self, logits: NDArray[np.float32]) -> bool:
        """Hugging Face's models for semantic segmentation all have a softmax."""
        nothing = (logits.max(axis=0) < _NO_CLASS_LOGIT).mean() > _NO_CLASS_SHARE
        return bool(nothing) and self._facts.origins["classes"] != CONFIG

    def _derive_background(self, kind: str, count: int) -> None:
        values = self._facts.values
        order = [0, 1, 2, 3] if values["output_layout"] == "nchw" else [0, 3, 1, 2]
        steps = f"""
            planes = Transpose <perm = {order}> (x)
            probs = {"Sigmoid" if kind == SIGMOID_LOGITS else "Identity"}(planes)
            {with_background(self.model, "probs")}
        """
        self._edit(ending_in(self.model, steps, x=self.output_name))
        values.update(output="probabilities", output_layout="nchw")
        self._facts.learn(self._facts.origins["output"], model="one sigmoid per class")
        self._add_background_class(count)

    def _add_background_class(self, count: int) -> None:
        """Puts it before the model's `count` classes. An extra catch-all name becomes its name."""
        names = list(self._facts.values["classes"])
        unused = BACKGROUND if BACKGROUND not in map(str.casefold, names) else "void"
        name = next(filter(is_catch_all, names)) if len(names) > count else unused
        self._facts.values["classes"] = [name, *(one for one in names if one != name)]
        self._facts.learn("the classes, where none reaches 0.5", background=name)


def _layouts_of(shape: tuple[int, ...], aspect: float, channels_last: bool) -> list[_ScoreLayout]:
    """The ways to read an output of this shape, the likeliest first."""
    sides = list(shape)
    while len(sides) > 3 and 1 in sides:
        sides.remove(1)
    sides = [1] * (3 - len(sides)) + sides
    if len(sides) > 3 or math.prod(sides) < 4:
        return []
    a, b, c = sides
    found = [_ScoreLayout("nchw", a, b, c), _ScoreLayout("nhwc", c, a, b)]
    if channels_last:
        found.reverse()
    if 1 in sides:  # The pixels may lie in one row, as Keras models have them.
        first, second = ([side for side in sides if side > 1] + [1])[:2]
        for order, count, cells in (("nhwc", second, first), ("nchw", first, second)):
            height = max(round(math.sqrt(cells / aspect)), 1)
            if cells % height == 0 and count > 1:
                found.append(_ScoreLayout(order, count, height, cells // height))
    # The classes lie along the axis that leaves the image's shape to the other two.
    found = [one for one in found if min(one.height, one.width) > 1]
    return [one for one in found if 0.75 < one.width / one.height / aspect < 1.33] or found[:2]
