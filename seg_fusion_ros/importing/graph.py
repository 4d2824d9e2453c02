"""Inspects an ONNX graph, and edits its end so that it gives scores for each class and pixel.

The added steps are written in ONNX's text form. A model that gives a mask for each object, as YOLO
and MaskFormer do, gets steps that merge those masks by class.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx.parser

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.importing.facts import classes_in
from seg_fusion_ros.sensors.image import Size

_CLASS_KEYS = ("classes", "class_names", "names", "labels", "id2label")
_REARRANGING = (
    *("Cast", "Dropout", "Expand", "Flatten", "Identity", "Reshape", "Resize", "Squeeze"),
    *("Transpose", "Unsqueeze", "Upsample"),
)
_DECIDING = ("ArgMax", "TopK", "Greater", "GreaterOrEqual", "Round", "QuantizeLinear")
_FLOAT = onnx.TensorProto.FLOAT
_AXES_AS_INPUT_OPSET = 18


Shapes = Mapping[str, tuple[int, ...]]
"""The shape of each of a graph's outputs."""

_PROTOTYPES = 32  # YOLO's number, unless its author changed it.
_MAX_OBJECTS = 100
_MAX_CHOSEN = 1000  # A longer table lists every anchor.
_OLDEST_OPSET = 11


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph.node)


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key.lower(): entry.value for entry in model.metadata_props}


def own_classes(model: onnx.ModelProto) -> list[str] | None:
    texts = (text for key, text in metadata_of(model).items() if key in _CLASS_KEYS)
    return next(filter(None, map(classes_in, texts)), None)


def producing_node(model: onnx.ModelProto, name: str) -> onnx.NodeProto | None:
    """The last operator that did more to this value than rearrange it."""
    makers: dict[str, onnx.NodeProto] = {
        output: node for node in model.graph.node for output in node.output
    }
    node = makers.pop(name, None)
    while node is not None and node.op_type in (*_REARRANGING, "DequantizeLinear"):
        undone, node = node.op_type == "DequantizeLinear", makers.pop(node.input[0], None)
        if undone and node is not None and node.op_type == "QuantizeLinear":
            node = makers.pop(node.input[0], None)
    return node


def deciding_node(model: onnx.ModelProto, name: str) -> onnx.NodeProto | None:
    """The ArgMax, threshold or rounding that gave this value. Its first input is the scores."""
    node = producing_node(model, name)
    return node if node is not None and node.op_type in _DECIDING else None


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant <value = int64[{len(values)}] {{{', '.join(map(str, values))}}}> ()"


def ending_in(model: onnx.ModelProto, steps: str, **inputs: str) -> onnx.ModelProto:
    """A copy whose one output is the float `y` of these steps, in ONNX's text form.

    `inputs` gives the graph's value for each name that the steps read. They get it as floats.
    """
    taken = {name for node in all_nodes(model.graph.node) for name in (*node.input, *node.output)}
    output = "scores"
    while any(name.startswith(output) for name in taken):
        output += "_"
    casts = [
        onnx.helper.make_node("Cast", [v], [f"{output}/{k}"], to=_FLOAT) for k, v in inputs.items()
    ]
    added = onnx.parser.parse_graph(f"steps () => () {{ {steps} }}").node
    for node in added:
        for names in (node.input, node.output):
            names[:] = [output if name == "y" else f"{output}/{name}" for name in names]

    needed, kept = set(inputs.values()), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(name for inner in all_nodes([node]) for name in inner.input)
            kept.append(node)
    edited = onnx.ModelProto()
    edited.CopyFrom(model)
    del edited.graph.node[:], edited.graph.output[:]
    edited.graph.node.extend([*reversed(kept), *casts, *added])
    edited.graph.output.append(onnx.helper.make_tensor_value_info(output, _FLOAT, None))
    return edited


def with_background(model: onnx.ModelProto, probs: str) -> str:
    """Steps from (1, K, h, w) independent probabilities to a distribution `y` over 1 + K classes.

    The first is the background. It wins where no class reaches one half.
    """
    return f"""
        {_maximum(model, "likeliest", probs, 1)}
        one = Constant <value = float {{1}}> ()
        none = Sub(one, likeliest)
        every = Concat <axis = 1> (none, {probs})
        y = LpNormalization <axis = 1, p = 1> (every)
    """


def has_instances(outputs: Mapping[str, list[Any]], metadata: Mapping[str, str]) -> bool:
    """Judges by the declared shapes. Boxes alone do not tell: they may come beside class scores."""
    maps = [shape for shape in outputs.values() if len(shape) == 4]
    tables = [shape for shape in outputs.values() if len(shape) == 3]
    names = " ".join(outputs).lower()
    if metadata.get("task") == "segment" or "masks_queries" in names:
        return True
    if re.search("box|dets", names) and re.search("mask|proto", names):
        return True
    one_of_each = len(maps) == len(tables) == 1
    return one_of_each and maps[0][1] == _PROTOTYPES and tables[0][1:] != maps[0][2:]


def merge_instances(
    model: onnx.ModelProto, shapes: Shapes, classes: int, size: Size, place: str
) -> tuple[onnx.ModelProto, bool]:
    """A graph that gives a distribution, and whether it has a background before the classes."""
    if (own := own_classes(model)) and len(own) != classes:
        raise FileError(f"{place}: is an instance model of {len(own)} classes; name that many")
    maps = [name for name, shape in shapes.items() if len(shape) == 4 and shape[0] == 1]
    tables = [name for name, shape in shapes.items() if len(shape) == 3 and shape[0] == 1]
    if len(maps) == 1 and _opset(model) >= _OLDEST_OPSET:
        masks = shapes[maps[0]]
        for table in tables:
            if len(shapes) == 2 and shapes[table][1:] == (masks[1], classes + 1):
                return ending_in(model, _votes(masks, classes), table=table, masks=maps[0]), False
            if objects := _objects(model, shapes[table], masks[1], classes):
                steps = objects + _class_maps(model, masks, classes, size)
                return ending_in(model, steps, table=table, masks=maps[0]), True
    listing = " and ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:5])
    raise FileError(
        f"{place}: is an instance model, whose masks are objects or prototypes and not classes. It "
        f"gives {listing}, which is not the form of YOLO or MaskFormer for {classes} classes in "
        f"opset {_OLDEST_OPSET} or later; check --classes, or use a semantic segmentation model"
    )


def _opset(model: onnx.ModelProto) -> int:
    return max(int(one.version) for one in model.opset_import if one.domain in ("", "ai.onnx"))


def _maximum(model: onnx.ModelProto, result: str, value: str, axis: int) -> str:
    """A step that takes the maximum along an axis, and keeps that axis."""
    if _opset(model) < _AXES_AS_INPUT_OPSET:
        return f"{result} = ReduceMax <axes = [{axis}]> ({value})"
    return f"{ints(f'{result}_axes', axis)}\n{result} = ReduceMax({value}, {result}_axes)"


def _columns(name: str, table: str, start: int, end: int) -> str:
    return f"""
        {ints(f"{name}_start", start)} {ints(f"{name}_end", end)} {ints(f"{name}_axis", 1)}
        {name} = Slice({table}, {name}_start, {name}_end, {name}_axis)
    """


def _floats(name: str, values: list[float]) -> str:
    return f"{name} = Constant <value = float[{len(values)}] {{{', '.join(map(str, values))}}}> ()"


def _objects(model: onnx.ModelProto, shape: tuple[int, ...], prototypes: int, classes: int) -> str:
    """Steps to the likeliest objects' `probs` of each class, `corners` and mask `weights`.

    Empty if the table has none of YOLO's forms.
    """
    by_column = shape[1] == 4 + classes + prototypes and shape[2] > shape[1]
    count, width = shape[:0:-1] if by_column else shape[1:]
    # With one class, the two forms by row are equally wide. Only Ultralytics' later one has a task.
    later = "task" in metadata_of(model)
    with_objectness = width == 5 + classes + prototypes and not (later and classes == 1)
    if by_column:
        probs = _columns("all_probs", "rows", 4, 4 + classes)
    elif with_objectness:
        probs = _columns("object", "rows", 4, 5) + _columns("given", "rows", 5, 5 + classes)
        probs += "all_probs = Mul(object, given)"
    elif width == 6 + prototypes and count <= _MAX_CHOSEN:  # A confidence, then a class id.
        probs = f"""
            {_columns("confidence", "rows", 4, 5)} {_columns("id", "rows", 5, 6)}
            {_floats("ids", list(range(classes)))}
            same = Equal(id, ids)
            chosen = Cast <to = 1> (same)
            all_probs = Mul(confidence, chosen)
        """
    else:
        return ""
    corners = _columns("corners", "objects", 0, 4)
    if by_column or with_objectness:
        corners = f"""
            {_columns("centre", "objects", 0, 2)} {_columns("extent", "objects", 2, 4)}
            {_floats("half", [0.5])}
            reach = Mul(extent, half)
            first = Sub(centre, reach)
            last = Add(centre, reach)
            corners = Concat <axis = 1> (first, last)
        """
    return f"""
        by_row = Transpose <perm = {[0, 2, 1] if by_column else [0, 1, 2]}> (table)
        {ints("table_shape", count, width)} {ints("flat", -1)}
        {ints("most", min(count, _MAX_OBJECTS))}
        rows = Reshape(by_row, table_shape)
        {probs}
        {_maximum(model, "best_prob", "all_probs", 1)}
        ranking = Reshape(best_prob, flat)
        top_probs, kept = TopK(ranking, most)
        objects = Gather(rows, kept)
        probs = Gather(all_probs, kept)
        {corners}
        {_columns("weights", "objects", width - prototypes, width)}
    """


def _class_maps(model: onnx.ModelProto, masks: tuple[int, ...], classes: int, size: Size) -> str:
    """Each cell takes the probs of the object that claims it most, times that object's mask."""
    height, width = masks[2:]
    xs = [(x + 0.5) * size[0] / width for x in range(width)]
    ys = [(y + 0.5) * size[1] / height for y in range(height)]
    sides = ("left", "top", "right", "bottom")
    return f"""
        {"".join(_columns(side, "corners", at, at + 1) for at, side in enumerate(sides))}
        {_floats("xs", xs)} {_floats("ys", ys)}
        past_left = Greater(xs, left)
        before_right = Less(xs, right)
        past_top = Greater(ys, top)
        before_bottom = Less(ys, bottom)
        across = And(past_left, before_right)
        down = And(past_top, before_bottom)
        {ints("as_row", -1, 1, width)} {ints("as_column", -1, height, 1)}
        row = Reshape(across, as_row)
        column = Reshape(down, as_column)
        boxes = And(row, column)
        {ints("by_cell", -1, height * width)} {ints("one_each", -1, 1)}
        flat_boxes = Reshape(boxes, by_cell)
        inside = Cast <to = 1> (flat_boxes)
        basis = Reshape(masks, by_cell)
        logits = MatMul(weights, basis)
        whole = Sigmoid(logits)
        cropped = Mul(whole, inside)
        top_column = Reshape(top_probs, one_each)
        claims = Mul(cropped, top_column)
        owner = ArgMax <axis = 0> (claims)
        cover = GatherElements <axis = 0> (cropped, owner)
        by_class = Transpose(probs)
        owners = Reshape(owner, flat)
        owned = Gather <axis = 1> (by_class, owners)
        painted = Mul(owned, cover)
        {ints("map_shape", 1, classes, height, width)}
        maps = Reshape(painted, map_shape)
        {with_background(model, "maps")}
    """


def _votes(masks: tuple[int, ...], classes: int) -> str:
    """Each query votes for its class over its mask. Its last class is none."""
    _, queries, height, width = masks
    return f"""
        {ints("by_query", queries, -1)} {ints("map_shape", 1, classes, height, width)}
        rows = Reshape(table, by_query)
        with_none = Softmax <axis = 1> (rows)
        {_columns("probs", "with_none", 0, classes)}
        by_class = Transpose(probs)
        logits = Reshape(masks, by_query)
        cover = Sigmoid(logits)
        votes = MatMul(by_class, cover)
        {_floats("least", [1e-9])}
        positive = Add(votes, least)
        maps = Reshape(positive, map_shape)
        y = LpNormalization <axis = 1, p = 1> (maps)
    """
