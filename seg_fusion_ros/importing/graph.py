"""Edits the end of an ONNX graph, so that it gives scores for each class and pixel."""

from collections.abc import Iterator, Sequence

import onnx
import onnx.parser

SCORES = "scores"
_REARRANGING = (
    *("Cast", "Dropout", "Expand", "Flatten", "Identity", "Reshape", "Resize", "Squeeze"),
    *("Transpose", "Unsqueeze", "Upsample"),
)
_DECIDING = ("ArgMax", "TopK", "Greater", "GreaterOrEqual", "Round", "QuantizeLinear")
_AXES_AS_INPUT = 18


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph.node)


def last_step(model: onnx.ModelProto, name: str) -> onnx.NodeProto | None:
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


def decision(model: onnx.ModelProto, name: str) -> onnx.NodeProto | None:
    """The ArgMax, threshold or rounding that gave this value. Its first input is the scores."""
    node = last_step(model, name)
    return node if node is not None and node.op_type in _DECIDING else None


def opset(model: onnx.ModelProto) -> int:
    return max(int(one.version) for one in model.opset_import if one.domain in ("", "ai.onnx"))


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant <value = int64[{len(values)}] {{{', '.join(map(str, values))}}}> ()"


def maximum(model: onnx.ModelProto, result: str, value: str, axis: int) -> str:
    """Along an axis, which it keeps."""
    if opset(model) < _AXES_AS_INPUT:
        return f"{result} = ReduceMax <axes = [{axis}]> ({value})"
    return f"{ints(f'{result}_axes', axis)}\n{result} = ReduceMax({value}, {result}_axes)"


def ending_in(model: onnx.ModelProto, steps: str, **inputs: str) -> onnx.ModelProto:
    """A copy whose one output is the float `y` of these steps, in ONNX's text form.

    `inputs` gives the graph's value for each name that the steps read. They get it as floats.
    """
    taken = {name for node in all_nodes(model.graph.node) for name in (*node.input, *node.output)}
    output = SCORES
    while any(name.startswith(output) for name in taken):
        output += "_"
    casts = [onnx.helper.make_node("Cast", [v], [f"{output}/{k}"], to=1) for k, v in inputs.items()]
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
    edited.graph.output.append(onnx.helper.make_tensor_value_info(output, 1, None))
    return edited


def with_background(model: onnx.ModelProto, chances: str) -> str:
    """Steps from (1, K, h, w) independent probabilities to a distribution `y` over 1 + K classes.

    The first is the background. It wins where no class reaches one half.
    """
    return f"""
        {maximum(model, "likeliest", chances, 1)}
        one = Constant <value = float {{1}}> ()
        none = Sub(one, likeliest)
        every = Concat <axis = 1> (none, {chances})
        y = LpNormalization <axis = 1, p = 1> (every)
    """
