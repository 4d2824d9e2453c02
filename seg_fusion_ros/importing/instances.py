"""Models that give a mask for each object. Their masks are merged into scores for each class."""

import re
from collections.abc import Mapping
from typing import Any

import onnx

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.importing.graph import ending_in, ints, maximum, opset, with_background
from seg_fusion_ros.importing.onnx_file import metadata_of, own_classes
from seg_fusion_ros.sensors.image import Size

Shapes = Mapping[str, tuple[int, ...]]
"""Of a graph's outputs, by name."""

_PROTOTYPES = 32  # YOLO's number, unless its author changed it.
_MOST_OBJECTS = 100
_MOST_CHOSEN = 1000  # A longer table lists every anchor.
_OLDEST_OPSET = 11


def has_instances(outputs: Mapping[str, list[Any]], metadata: Mapping[str, str]) -> bool:
    """By the declared shapes. Some models give boxes beside true class scores, and have none."""
    maps = [shape for shape in outputs.values() if len(shape) == 4]
    tables = [shape for shape in outputs.values() if len(shape) == 3]
    names = " ".join(outputs).lower()
    if metadata.get("task") == "segment" or "masks_queries" in names:
        return True
    if re.search("box|dets", names) and re.search("mask|proto", names):
        return True
    one_of_each = len(maps) == len(tables) == 1
    return one_of_each and maps[0][1] == _PROTOTYPES and tables[0][1:] != maps[0][2:]


def merged(
    model: onnx.ModelProto, shapes: Shapes, classes: int, size: Size, place: str
) -> tuple[onnx.ModelProto, bool]:
    """A graph that gives a distribution, and whether it has a background before the classes."""
    if (own := own_classes(model)) and len(own) != classes:
        raise FileError(f"{place}: is an instance model of {len(own)} classes; name that many")
    maps = [name for name, shape in shapes.items() if len(shape) == 4 and shape[0] == 1]
    tables = [name for name, shape in shapes.items() if len(shape) == 3 and shape[0] == 1]
    if len(maps) == 1 and opset(model) >= _OLDEST_OPSET:
        masks = shapes[maps[0]]
        for table in tables:
            if len(shapes) == 2 and shapes[table][1:] == (masks[1], classes + 1):
                return ending_in(model, _votes(masks, classes), table=table, masks=maps[0]), False
            if objects := _objects(model, shapes[table], masks[1], classes):
                steps = objects + _painting(model, masks, classes, size)
                return ending_in(model, steps, table=table, masks=maps[0]), True
    listing = " and ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:5])
    raise FileError(
        f"{place}: is an instance model, whose masks are objects or prototypes and not classes. It "
        f"gives {listing}, which is not the form of YOLO or MaskFormer for {classes} classes in "
        f"opset {_OLDEST_OPSET} or later; check --classes, or use a semantic segmentation model"
    )


def _columns(name: str, table: str, start: int, end: int) -> str:
    return f"""
        {ints(f"{name}_start", start)} {ints(f"{name}_end", end)} {ints(f"{name}_axis", 1)}
        {name} = Slice({table}, {name}_start, {name}_end, {name}_axis)
    """


def _floats(name: str, values: list[float]) -> str:
    return f"{name} = Constant <value = float[{len(values)}] {{{', '.join(map(str, values))}}}> ()"


def _objects(model: onnx.ModelProto, shape: tuple[int, ...], prototypes: int, classes: int) -> str:
    """Steps to the likeliest objects' `chances` of each class, `corners` and mask `weights`.

    Empty if the table has none of YOLO's forms.
    """
    by_column = shape[1] == 4 + classes + prototypes and shape[2] > shape[1]
    count, width = shape[:0:-1] if by_column else shape[1:]
    # With one class, the two forms by row are equally wide. Only Ultralytics' later one has a task.
    later = "task" in metadata_of(model)
    with_objectness = width == 5 + classes + prototypes and not (later and classes == 1)
    if by_column:
        chances = _columns("all_chances", "rows", 4, 4 + classes)
    elif with_objectness:
        chances = _columns("object", "rows", 4, 5) + _columns("given", "rows", 5, 5 + classes)
        chances += "all_chances = Mul(object, given)"
    elif width == 6 + prototypes and count <= _MOST_CHOSEN:  # A confidence, then a class id.
        chances = f"""
            {_columns("confidence", "rows", 4, 5)} {_columns("id", "rows", 5, 6)}
            {_floats("ids", list(range(classes)))}
            same = Equal(id, ids)
            chosen = Cast <to = 1> (same)
            all_chances = Mul(confidence, chosen)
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
        {ints("most", min(count, _MOST_OBJECTS))}
        rows = Reshape(by_row, table_shape)
        {chances}
        {maximum(model, "best_chance", "all_chances", 1)}
        ranking = Reshape(best_chance, flat)
        sureness, kept = TopK(ranking, most)
        objects = Gather(rows, kept)
        chances = Gather(all_chances, kept)
        {corners}
        {_columns("weights", "objects", width - prototypes, width)}
    """


def _painting(model: onnx.ModelProto, masks: tuple[int, ...], classes: int, size: Size) -> str:
    """Each cell takes the chances of the object that claims it most, times that object's mask."""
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
        sureness_column = Reshape(sureness, one_each)
        claims = Mul(cropped, sureness_column)
        owner = ArgMax <axis = 0> (claims)
        cover = GatherElements <axis = 0> (cropped, owner)
        by_class = Transpose(chances)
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
        {_columns("chances", "with_none", 0, classes)}
        by_class = Transpose(chances)
        logits = Reshape(masks, by_query)
        cover = Sigmoid(logits)
        votes = MatMul(by_class, cover)
        {_floats("least", [1e-9])}
        positive = Add(votes, least)
        maps = Reshape(positive, map_shape)
        y = LpNormalization <axis = 1, p = 1> (maps)
    """
