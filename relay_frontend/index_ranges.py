"""Finds the values that a model's integer inputs may take, so that made-up ones are valid."""

import onnx

# These pass an index along unchanged, as their first input.
_INDEX_MOVERS = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def index_ranges(graph: onnx.GraphProto) -> dict[str, range]:
    """Return the valid values of each tensor that indexes a constant table, as token ids do."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    tables |= {
        node.output[0]: node.attribute[0].t.dims
        for node in graph.node
        if node.op_type == "Constant"
    }
    limits: dict[str, int] = {}
    for node in reversed(graph.node):
        if node.op_type == "Gather" and (dims := tables.get(node.input[0])):
            axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
            index, limit = node.input[1], dims[axis % len(dims)]
        elif node.op_type in _INDEX_MOVERS and node.output[0] in limits:
            index, limit = node.input[0], limits[node.output[0]]
        else:
            continue
        limits[index] = min(limit, limits.get(index, limit))
    return {name: range(limit) for name, limit in limits.items()}
